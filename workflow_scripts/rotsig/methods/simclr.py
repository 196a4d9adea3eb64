"""SimCLR (Chen et al. 2020)."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rotsig.lazy import functional, nn, torch
from rotsig.methods.base import (
    PROJECTION_DIM,
    MethodSettings,
    PretrainingMethod,
    build_hidden_layer,
)
from rotsig.settings.fields import PositiveReal

if TYPE_CHECKING:
    from torch import Tensor


def compute_nt_xent_loss(projections: Tensor, temperature: float) -> Tensor:
    """Return SimCLR's loss (Chen et al. 2020, eq. 1).

    Args:
        projections: (2 * batch_size, dim); row i and row i + batch_size are a positive pair.
        temperature: Divisor of the cosine similarities.
    """
    embeddings = functional.normalize(projections, dim=1)
    logits = (embeddings @ embeddings.T / temperature).fill_diagonal_(-torch.inf)
    positive_indices = torch.arange(len(logits), device=logits.device).roll(len(logits) // 2)
    return functional.cross_entropy(logits, positive_indices)


class SimCLRSettings(MethodSettings):
    temperature: PositiveReal = 0.2


class SimCLR(PretrainingMethod):
    """SimCLR, with the upright and rotated views of an image as the positive pair."""

    settings: SimCLRSettings
    name, title, settings_type = "simclr", "SimCLR", SimCLRSettings
    reference = (
        "Chen, Kornblith, Norouzi and Hinton (2020). A Simple Framework for Contrastive Learning "
        "of Visual Representations."
    )
    max_auto_learning_rate = 3e-4

    def build_head(self) -> nn.Module:
        return nn.Sequential(
            *build_hidden_layer(self.feature_dim, self.feature_dim),
            nn.Linear(self.feature_dim, PROJECTION_DIM, bias=False),
            nn.BatchNorm1d(PROJECTION_DIM),
        )

    def compute_loss(self, upright: Tensor, rotated: Tensor, indices: Tensor) -> Tensor:
        projections = self.network(torch.cat([upright, rotated]))
        return compute_nt_xent_loss(projections, self.settings.temperature)
