"""BYOL (Grill et al. 2020)."""

from __future__ import annotations

from collections.abc import Iterable
from copy import deepcopy
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from rotsig.lazy import functional, nn, torch
from rotsig.methods.base import MethodSettings, PretrainingMethod, build_hidden_layer, update_ema
from rotsig.settings.fields import Real

if TYPE_CHECKING:
    from torch import Tensor

BYOL_HIDDEN_DIM, BYOL_PROJECTION_DIM = 1024, 256


def compute_byol_loss(predictions: Tensor, targets: Tensor) -> Tensor:
    """Return BYOL's loss (eq. 2), averaged over both orders of the two views.

    `predictions` and `targets` are (2, batch, dim), with the view on the first axis.
    """
    return 2 - 2 * functional.cosine_similarity(predictions, targets.flip(0), dim=2).mean()


class BYOLSettings(MethodSettings):
    momentum: Annotated[Real, Field(ge=0, le=1)] = 0.9


class BYOL(PretrainingMethod):
    """BYOL with a residual, zero-initialized predictor.

    With a randomly initialized predictor, a run of tens of steps does not improve image matching.
    `network` is the online encoder, projector and predictor. `online_network` and its moving
    average, `target_network`, omit the predictor.
    """

    settings: BYOLSettings
    name, title, settings_type = "byol", "BYOL", BYOLSettings
    reference = (
        "Grill et al. (2020). Bootstrap Your Own Latent: A New Approach to Self-Supervised "
        "Learning."
    )

    def __init__(
        self,
        encoder: nn.Module,
        feature_dim: int,
        settings: BYOLSettings,
        batch_size: int,
        image_count: int,
    ) -> None:
        super().__init__(encoder, feature_dim, settings, batch_size, image_count)
        self.online_network = nn.Sequential(encoder, next(self.network[1].children()))
        self.target_network = deepcopy(self.online_network).requires_grad_(False)

    def build_head(self) -> nn.Module:
        def build_mlp(input_dim: int) -> nn.Sequential:
            return nn.Sequential(
                *build_hidden_layer(input_dim, BYOL_HIDDEN_DIM),
                nn.Linear(BYOL_HIDDEN_DIM, BYOL_PROJECTION_DIM),
            )

        predictor = build_mlp(BYOL_PROJECTION_DIM)
        for parameter in predictor[-1].parameters():
            nn.init.zeros_(parameter)
        return nn.Sequential(build_mlp(self.feature_dim), predictor)

    def reset_state(
        self, batches: Iterable[tuple[Tensor, Tensor, Tensor]], image_count: int
    ) -> None:
        super().reset_state(batches, image_count)
        self.target_network.load_state_dict(self.online_network.state_dict())

    def compute_loss(self, upright: Tensor, rotated: Tensor, indices: Tensor) -> Tensor:
        views = torch.cat([upright, rotated])
        with torch.no_grad():
            update_ema(self.target_network, self.online_network, self.settings.momentum)
            targets = torch.stack(_compute_projections(self.target_network, views))
        _, predictor = self.network[1].children()
        projections = _compute_projections(self.online_network, views)
        predictions = [projection + predictor(projection) for projection in projections]
        return compute_byol_loss(torch.stack(predictions), targets)


def _compute_projections(network: nn.Sequential, views: Tensor) -> list[Tensor]:
    """Encode the concatenated upright and rotated `views`, and project each half separately.

    If the projector normalized both halves together, rotation would be the main difference between
    projections. That is easy to predict, so the encoder would learn to separate the two views
    instead of matching them.
    """
    encoder, projector = network
    return [projector(features) for features in encoder(views).chunk(2)]
