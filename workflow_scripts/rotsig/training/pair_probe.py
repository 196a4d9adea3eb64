"""The pair probe, which classifies whether the second image is a rotation of the first."""

from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits

from rotsig.acceleration import FixedInputTrainer
from rotsig.errors import DivergenceError
from rotsig.models.heads import build_probe_network
from rotsig.profiling import UNLIMITED, StepBudget
from rotsig.settings.shared import SGDConfig
from rotsig.training.batches import iterate_batches
from rotsig.training.optimizers import FusedSGD
from rotsig.transforms.pairs import Pairs

_INFERENCE_BATCH_SIZE = 4096


def sample_pairs(
    indices: Tensor, negatives_per_image: int, image_count: int, rng: torch.Generator
) -> Pairs:
    """Sample one positive and `negatives_per_image` negative pairs for each of `indices`.

    A positive is an image and its rotation; a negative is two different upright images of
    `indices`. The feature table holds `image_count` upright images, then the same images rotated.
    """
    negative_indices = torch.cat(
        [_sample_derangement(indices, rng) for _ in range(negatives_per_image)]
    )
    first_indices = indices.repeat(1 + negatives_per_image)
    second_indices = torch.cat([indices + image_count, negative_indices])
    labels = (torch.arange(len(second_indices)) < len(indices)).float()
    return Pairs(torch.stack([first_indices, second_indices], dim=1), labels)


def _sample_derangement(indices: Tensor, rng: torch.Generator) -> Tensor:
    """Return a random permutation of `indices` without a fixed point.

    Each index occurs exactly once, so that an image's identity does not predict a pair's label.
    """
    cycle = torch.randperm(len(indices), generator=rng)
    return indices[cycle.roll(1)][cycle.argsort()]


class PairProbe:
    """A binary MLP classifier of pairs. `input_dim` is the size of a pair's joined features."""

    def __init__(self, settings: SGDConfig, input_dim: int, device: torch.device) -> None:
        self.settings, self.input_dim, self.device = settings, input_dim, device
        self.network = build_probe_network(input_dim).to(device)
        self.trainer = FixedInputTrainer(self.network, self._build_step)

    def fit(
        self, features: Tensor, pairs: Pairs, seed: int, budget: StepBudget = UNLIMITED
    ) -> None:
        """Reinitialize the network from `seed`, and train it on `pairs` of rows of `features`."""
        torch.manual_seed(seed)
        self.network.load_state_dict(build_probe_network(self.input_dim).state_dict())
        rng, settings = torch.Generator().manual_seed(seed), self.settings
        feature_indices, labels = (
            pairs.feature_indices.to(self.device),
            pairs.labels.to(self.device),
        )
        pair_indices = torch.arange(len(feature_indices), device=self.device)
        batches = iterate_batches(pair_indices, settings.batch_size, settings.epochs, rng, budget)
        self.trainer.fit(
            lambda batch: _gather_pair_features(features, feature_indices[batch]), labels, batches
        )

    def _build_step(self, network: nn.Module) -> tuple[FusedSGD, Callable[..., Tensor]]:
        """Return a new optimizer for `network`, and its `step(inputs, labels)` function."""
        optimizer = FusedSGD([], list(network.parameters()), weight_decay=0)
        optimizer.learning_rate.fill_(self.settings.learning_rate)
        return optimizer, partial(_train_step, network, optimizer)

    @torch.no_grad()
    def compute_balanced_accuracy(self, features: Tensor, pairs: Pairs) -> float:
        """Return the mean of the accuracies on positive and on negative `pairs`.

        Raises DivergenceError if a logit is not finite.
        """
        batches = pairs.feature_indices.to(self.device).split(_INFERENCE_BATCH_SIZE)
        logits = torch.cat(
            [self.network(_gather_pair_features(features, batch)) for batch in batches]
        ).cpu()
        if not logits.isfinite().all():
            raise DivergenceError("the probe diverged")
        is_positive, predictions = pairs.labels == 1, logits.squeeze(1) > 0
        sensitivity = predictions[is_positive].double().mean()
        specificity = (~predictions[~is_positive]).double().mean()
        return (sensitivity + specificity).item() / 2


def _train_step(network: nn.Module, optimizer: FusedSGD, inputs: Tensor, labels: Tensor) -> Tensor:
    loss = binary_cross_entropy_with_logits(network(inputs).squeeze(1), labels)
    optimizer.backward_and_step(loss)
    return loss.detach()


def _gather_pair_features(features: Tensor, feature_indices: Tensor) -> Tensor:
    """Concatenate the rows of `features` for each pair in (pairs, members) `feature_indices`."""
    return features.index_select(0, feature_indices.flatten()).view(len(feature_indices), -1)
