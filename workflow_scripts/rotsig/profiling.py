"""Step budgets: running a real measurement with truncated loops, to estimate its full duration.

A training call takes a `StepBudget`, and passes it each loop whose iterations cost about the same.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from statistics import median
from typing import TYPE_CHECKING, Protocol

if TYPE_CHECKING:
    from torch import Tensor

_WARM_LOOP_LIMIT_SECONDS = 0.25  # a loop that has warmed up is truncated after this time
_COLD_LOOP_LIMIT_SECONDS = 3  # a slower loop is truncated even during warmup


class SizedIterable[T](Protocol):
    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[T]: ...


class StepBudget:
    """A limit on loop iterations. This base class is stateless, and runs every loop in full."""

    def iterate[T](self, items: SizedIterable[T], until: Callable[[], bool] = bool) -> Iterator[T]:
        """Yield `items`. `until` is an early-stopping condition, tested before each item."""
        for item in items:
            if until():
                return
            yield item

    def limit_batch_size(self, batch_size: int) -> int:
        """Return the number of images to process at a time, at most `batch_size`."""
        return batch_size

    def map_batches(
        self, compute: Callable[[Tensor], Tensor], indices: Tensor, batch_size: int
    ) -> list[Tensor]:
        """Return `compute(batch)`, which has a row per index, for each batch of `indices`.

        A batch that the budget skips gets the first batch's rows.
        """
        batches = indices.split(self.limit_batch_size(batch_size))
        results = [compute(batch) for batch in self.iterate(batches)]
        return results + [results[0][: len(batch)] for batch in batches[len(results) :]]


UNLIMITED = StepBudget()


@dataclass(eq=False)
class ProfilingRun(StepBudget):
    """A budget that times a few iterations of each loop, and extrapolates to its full length.

    Attributes:
        synchronize: Blocks until the device is idle.
        warmup_iterations: The number of the first iteration that runs at steady-state speed.
        max_batch_size: The limit on batch sizes, or None for no limit.
        skipped_seconds: The correction that extrapolates truncated loops to their full length.
        memory_estimates: A MemoryEstimate (acceleration/cuda/memory.py) for each trained model.
    """

    synchronize: Callable[[], object]
    warmup_iterations: int
    max_batch_size: int | None
    skipped_seconds: float = 0.0
    memory_estimates: list[tuple[float, float]] = field(default_factory=list)

    def get_extrapolated_time(self) -> float:
        """Return a clock reading in seconds, as if every loop had run in full at steady state."""
        self.synchronize()
        return time.perf_counter() + self.skipped_seconds

    def iterate[T](self, items: SizedIterable[T], until: Callable[[], bool] = bool) -> Iterator[T]:
        """Yield the first few `items`. `until` is ignored: a loop is timed at its full length."""
        start_time, durations = time.perf_counter(), list[float]()
        for item in items:
            iteration_start = self.get_extrapolated_time()
            yield item
            durations.append(self.get_extrapolated_time() - iteration_start)
            is_warm = len(durations) >= self.warmup_iterations
            limit_seconds = _WARM_LOOP_LIMIT_SECONDS if is_warm else _COLD_LOOP_LIMIT_SECONDS
            if time.perf_counter() - start_time > limit_seconds:
                break
        if len(durations) < len(items):
            warm_duration = median(durations[self.warmup_iterations - 1 :] or durations)
            self.skipped_seconds += warm_duration * len(items) - sum(durations)

    def limit_batch_size(self, batch_size: int) -> int:
        return min(batch_size, self.max_batch_size or batch_size)
