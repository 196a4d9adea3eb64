"""MoCo v2 (He et al. 2020; Chen et al. 2020), adapted to small datasets and a single device."""

from __future__ import annotations

from collections.abc import Iterable
from copy import deepcopy
from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from rotsig.lazy import functional, nn, torch
from rotsig.methods.base import PROJECTION_DIM, MethodSettings, PretrainingMethod, update_ema
from rotsig.settings.fields import Integer, PositiveReal, Real

if TYPE_CHECKING:
    from torch import Tensor

SUB_BATCH_SIZE = 32  # Images per GPU in the published recipe.
EMPTY_SLOT = -1


def compute_info_nce_loss(
    queries: Tensor, keys: Tensor, queue: Tensor, exclusion_mask: Tensor, temperature: float
) -> Tensor:
    """Return the InfoNCE loss (He et al. 2020, eq. 1).

    Args:
        queries: Unit vectors, as (batch, dim).
        keys: Each query's positive, as (batch, dim) unit vectors.
        queue: The negatives, as (slots, dim) unit vectors.
        exclusion_mask: (batch, slots); True where a slot is not a negative for that query.
        temperature: Divisor of the cosine similarities.
    """
    positive = (queries * keys).sum(dim=1, keepdim=True)
    negatives = (queries @ queue.T).masked_fill(exclusion_mask, -torch.inf)
    logits = torch.cat([positive, negatives], dim=1) / temperature
    return -logits.log_softmax(dim=1)[:, 0].mean()


class MoCoSettings(MethodSettings):
    weight_decay: Annotated[Real, Field(ge=0)] = 1e-4
    temperature: PositiveReal = 0.2
    momentum: Annotated[Real, Field(ge=0, le=1)] = 0.9
    queue: Annotated[Integer, Field(ge=4)] = 65536


class MoCo(PretrainingMethod):
    """MoCo v2. `network` computes the queries, and its moving average `key_network` the keys."""

    settings: MoCoSettings
    name, title, settings_type = "moco_v2", "MoCo v2", MoCoSettings
    reference = (
        "Chen, Fan, Girshick and He (2020). Improved Baselines with Momentum Contrastive Learning."
    )
    gradient_view_count = 1
    decays_norms_and_biases = True

    def __init__(
        self,
        encoder: nn.Module,
        feature_dim: int,
        settings: MoCoSettings,
        batch_size: int,
        image_count: int,
    ) -> None:
        from rotsig.models.batch_norm import split_batch_norm

        super().__init__(encoder, feature_dim, settings, batch_size, image_count)
        self.split_count = max(2, batch_size // SUB_BATCH_SIZE)
        split_batch_norm(encoder, self.split_count)
        self.key_network = deepcopy(self.network).requires_grad_(False)
        # The queue has the same shape for every data split; `queue_length` slots are in use.
        slot_count = min(max(settings.queue, batch_size), image_count)
        self.queue = torch.zeros(slot_count, PROJECTION_DIM, device=self.device)
        self.queue_image_indices = torch.full((slot_count,), EMPTY_SLOT, device=self.device)
        self.queue_cursor = torch.tensor(0, device=self.device)
        self.queue_length = torch.tensor(slot_count, device=self.device)

    def build_head(self) -> nn.Module:
        dim = self.feature_dim
        return nn.Sequential(nn.Linear(dim, dim), nn.ReLU(), nn.Linear(dim, PROJECTION_DIM))

    def reset_state(
        self, batches: Iterable[tuple[Tensor, Tensor, Tensor]], image_count: int
    ) -> None:
        """Reinitialize the head and `key_network`, and fill the queue with keys from `batches`."""
        super().reset_state(batches, image_count)
        self.key_network.load_state_dict(self.network.state_dict())
        self.queue.zero_()
        self.queue_image_indices.fill_(EMPTY_SLOT)
        self.queue_cursor.zero_()
        empty_slot_count = min(len(self.queue), image_count)
        self.queue_length.fill_(empty_slot_count)
        for upright, rotated, indices in batches:
            self._enqueue_keys(self._compute_keys(self._mix_views(rotated, upright)), indices)
            empty_slot_count -= len(indices)
            if empty_slot_count <= 0:
                break

    def compute_loss(self, upright: Tensor, rotated: Tensor, indices: Tensor) -> Tensor:
        queries = functional.normalize(self.network(self._mix_views(upright, rotated)), dim=1)
        with torch.no_grad():
            update_ema(self.key_network, self.network, self.settings.momentum)
            keys = self._compute_keys(self._mix_views(rotated, upright))
        # At a fixed angle, a queued key of the same image is almost identical to the positive.
        is_same_image = self.queue_image_indices == indices[:, None]
        exclusion_mask = is_same_image | (self.queue_image_indices == EMPTY_SLOT)
        loss = compute_info_nce_loss(
            queries, keys, self.queue.clone(), exclusion_mask, self.settings.temperature
        )
        self._enqueue_keys(keys, indices)
        return loss

    def _mix_views(self, first_view: Tensor, second_view: Tensor) -> Tensor:
        """Return `first_view` with half of each sub-batch replaced by `second_view`.

        The query and key encoders therefore both receive rotated images.
        """
        positions = torch.arange(len(first_view), device=first_view.device)
        swap_mask = positions // self.split_count % 2 == 1
        return torch.where(swap_mask[:, None, None, None], second_view, first_view)

    def _compute_keys(self, images: Tensor) -> Tensor:
        """Return the unit-norm keys of `images`, in the same order, using shuffled batch norm.

        Batches are already in random order, so assigning images to sub-batches round-robin is a
        shuffle.
        """
        sub_batch_indices = torch.arange(len(images), device=images.device) % self.split_count
        permutation = sub_batch_indices.argsort(stable=True)
        shuffled_keys = functional.normalize(self.key_network(images[permutation]), dim=1)
        return shuffled_keys[permutation.argsort()]

    def _enqueue_keys(self, keys: Tensor, image_indices: Tensor) -> None:
        """Overwrite the oldest slots of the circular queue with `keys`."""
        offsets = torch.arange(len(image_indices), device=image_indices.device)
        slots = (self.queue_cursor + offsets) % self.queue_length
        self.queue.index_copy_(0, slots, keys)
        self.queue_image_indices.index_copy_(0, slots, image_indices)
        self.queue_cursor += len(image_indices)
