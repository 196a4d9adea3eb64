"""VICReg (Bardes, Ponce and LeCun 2022)."""

from __future__ import annotations

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from rotsig.lazy import functional, nn, torch
from rotsig.methods.base import MethodSettings, PretrainingMethod, build_hidden_layer
from rotsig.settings.fields import Real

if TYPE_CHECKING:
    from torch import Tensor

EXPANDER_DIM = 512
LossWeight = Annotated[Real, Field(ge=0)]


class VICRegSettings(MethodSettings):
    """The weights of VICReg's three loss terms."""

    invariance: LossWeight = 25.0
    variance: LossWeight = 25.0
    covariance: LossWeight = 1.0


def compute_vicreg_loss(embeddings: Tensor, settings: VICRegSettings) -> Tensor:
    """Return VICReg's loss (eq. 6) for the (2, batch_size, dim) embeddings of two views.

    Each term is a mean, as in the authors' code.
    """
    _, batch_size, dim = embeddings.shape
    centered = embeddings - embeddings.mean(dim=1, keepdim=True)
    variances = centered.square().sum(dim=1) / (batch_size - 1)
    # The covariance matrix has the same Frobenius norm as the much smaller Gram matrix.
    squared_norm = (centered @ centered.mT / (batch_size - 1)).square().sum()
    return (
        settings.invariance * functional.mse_loss(*embeddings)
        + settings.variance * (1 - (variances + 1e-4).sqrt()).relu().mean()
        + settings.covariance * (squared_norm - variances.square().sum()) / dim
    )


class VICReg(PretrainingMethod):
    """VICReg, with a three-layer expander as its head."""

    settings: VICRegSettings
    name, title, settings_type = "vicreg", "VICReg", VICRegSettings
    reference = (
        "Bardes, Ponce and LeCun (2022). VICReg: Variance-Invariance-Covariance Regularization for "
        "Self-Supervised Learning."
    )

    def build_head(self) -> nn.Module:
        output_layer = nn.Linear(EXPANDER_DIM, EXPANDER_DIM, bias=False)
        return nn.Sequential(
            *build_hidden_layer(self.feature_dim, EXPANDER_DIM),
            *build_hidden_layer(EXPANDER_DIM, EXPANDER_DIM),
            output_layer,
        )

    def compute_loss(self, upright: Tensor, rotated: Tensor, indices: Tensor) -> Tensor:
        embeddings = self.network(torch.cat([upright, rotated])).unflatten(0, (2, -1))
        return compute_vicreg_loss(embeddings, self.settings)
