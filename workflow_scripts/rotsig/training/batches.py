"""Seeded shuffling of indices into batches."""

from collections.abc import Iterator

import torch
from torch import Tensor

from rotsig.profiling import StepBudget


def sample_epoch_batches(sample_count: int, batch_size: int, rng: torch.Generator) -> Tensor:
    """Return one epoch's shuffled (steps, batch_size) indices below `sample_count`.

    The last incomplete batch is dropped, so that every step has the same shape. `batch_size` is
    limited to `sample_count`.
    """
    batch_size = min(batch_size, sample_count)
    permutation = torch.randperm(sample_count, generator=rng)
    return permutation[: sample_count - sample_count % batch_size].view(-1, batch_size)


def iterate_batches(
    indices: Tensor, batch_size: int, epochs: int, rng: torch.Generator, budget: StepBudget
) -> Iterator[Tensor]:
    """Yield shuffled batches of `indices`, on their device, for `epochs` epochs within `budget`."""
    for _ in budget.iterate(range(epochs)):
        yield from budget.iterate(indices[sample_epoch_batches(len(indices), batch_size, rng)])
