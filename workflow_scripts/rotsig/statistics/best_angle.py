"""The gain of a curve's best angle over a baseline, corrected for selecting that angle."""

import numpy as np
from numpy.typing import NDArray

from rotsig.statistics.noise import (
    IntervalEstimate,
    compute_t_critical_value,
    decompose_variance,
    estimate_mean_over_seeds,
)


def estimate_best_gain(gains: NDArray, best_index: int) -> IntervalEstimate:
    """Estimate the mean of column `best_index` of `gains`, with a simultaneous interval.

    The interval holds for all angles at once, so it is valid for an angle selected as the best. It
    combines two margins: that of the mean gain over all angles, and that of one angle's deviation
    from this mean.

    Args:
        gains: (seeds, angles); each score minus the baseline of the same seed.
        best_index: Index of the selected angle.
    """
    seed_count, angle_count = gains.shape
    mean_gain, deviation_margin = estimate_mean_over_seeds(gains.mean(axis=1)), 0.0
    if components := decompose_variance(gains):
        critical_value = compute_t_critical_value(
            components.degrees_of_freedom * (seed_count - 1), comparison_count=angle_count
        )
        deviation_margin = critical_value * np.sqrt(
            components.residual * (1 - 1 / angle_count) / seed_count
        )
    return IntervalEstimate.from_margin(
        gains[:, best_index].mean(), np.hypot(mean_gain.high - mean_gain.value, deviation_margin)
    )
