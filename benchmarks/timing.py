"""The timing of a benchmark case, and its format as a Markdown table row."""

import time
from collections.abc import Callable
from dataclasses import dataclass

TABLE_HEADER = (
    "| Case | Plain, s | rotsig, s | Ratio | Share of fastest kernel | Peak MB |\n"
    + "|---" * 6
    + "|"
)


@dataclass(frozen=True)
class CaseTiming:
    """The seconds that the plain loop and rotsig take for one case.

    Attributes:
        peak_megabytes: The peak memory of rotsig's job.
        flop_count: The floating-point operations that the case requires, if they were counted.
        notes: Lines to print below the row.
    """

    title: str
    plain_seconds: float
    rotsig_seconds: float
    peak_megabytes: float
    flop_count: float | None = None
    notes: tuple[str, ...] = ()

    def format_row(self, peak_flop_rate: float) -> str:
        """Return a row under `TABLE_HEADER`. `peak_flop_rate` is the fastest kernel's FLOP/s."""
        utilization = ""
        if self.flop_count:
            utilization = f"{self.flop_count / peak_flop_rate / self.rotsig_seconds:.0%}"
        ratio = self.plain_seconds / self.rotsig_seconds
        timings = f"{self.plain_seconds:.2f} | {self.rotsig_seconds:.2f} | {ratio:.2f}"
        return f"| {self.title} | {timings} | {utilization} | {self.peak_megabytes:.0f} |"


def measure_seconds(function: Callable[[], object]) -> float:
    """Call `function`, and return the elapsed wall-clock seconds."""
    start_time = time.perf_counter()
    function()
    return time.perf_counter() - start_time
