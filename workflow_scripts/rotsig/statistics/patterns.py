"""The size of a curve's pattern over angles, and the fraction of it that a control preserves.

Functions take (seeds, angles) values without gaps, as `select_complete_angles` returns.
"""

import numpy as np
from numpy.typing import NDArray

from rotsig.statistics.angle_grid import get_evenly_spaced_indices
from rotsig.statistics.noise import (
    IntervalEstimate,
    compute_t_critical_value,
    estimate_contrast_variance,
)

# A control "removes" a pattern if it preserves less than this fraction of it, and "keeps" the
# pattern if it loses less than this fraction.
NEGLIGIBLE_FRACTION = 0.25


def estimate_surviving_fraction(
    angles: NDArray, main_values: NDArray, control_values: NDArray
) -> IntervalEstimate:
    """Estimate the slope of `control_values` regressed on `main_values` across angles.

    The slope is 1 if the control preserves the whole pattern and 0 if it removes it. It is NaN if
    `main_values` has no pattern.
    """
    if len(angles) < 2:
        return IntervalEstimate(np.nan)
    indices = get_evenly_spaced_indices(angles)
    main_values, control_values = (
        values[:, indices] - values[:, indices].mean(axis=1, keepdims=True)
        for values in (main_values, control_values)
    )
    if not (pattern_power := _compute_cross_seed_product(main_values, main_values)) > 0:
        return IntervalEstimate(np.nan)
    fraction = _compute_cross_seed_product(main_values, control_values) / pattern_power
    if len(main_values) < 2:
        return IntervalEstimate(fraction)
    residuals = control_values - fraction * main_values
    variance_terms = [
        estimate_contrast_variance(weights.mean(axis=0), values)
        for weights, values in [(main_values, residuals), (residuals, main_values)]
    ]
    margin = np.sqrt(
        sum(variance * compute_t_critical_value(dof) ** 2 for variance, dof in variance_terms)
    )
    return IntervalEstimate.from_margin(fraction, margin / pattern_power)


def _compute_cross_seed_product(first: NDArray, second: NDArray) -> float:
    """Return the inner product of two curves, averaged over pairs of different seeds.

    This excludes the noise that the curves share within a seed. With one seed it is included.
    """
    products = first @ second.T
    return float(products[~np.eye(len(first), dtype=bool) | (len(first) == 1)].mean())


def classify_control_effect(surviving_fraction: IntervalEstimate) -> str:
    """Return the verdict on what a control does to a pattern.

    It depends only on the interval, because a point estimate cannot show that a pattern is absent.
    """
    _, low, high = surviving_fraction
    if low > -NEGLIGIBLE_FRACTION and high < NEGLIGIBLE_FRACTION:
        return "removes"
    if low > 1 - NEGLIGIBLE_FRACTION:
        return "keeps"
    if high < 0:
        return "reverses"
    return "weakens" if high < 1 else "cannot tell"


def estimate_quarter_turn_dip(angles: NDArray, values: NDArray) -> IntervalEstimate:
    """Estimate the mean of `values` at other angles minus the mean at 90, 180 and 270 degrees."""
    indices = get_evenly_spaced_indices(angles)
    is_quarter_turn, values = angles[indices] % 90 == 0, values[:, indices]
    if is_quarter_turn.all() or not is_quarter_turn.any():
        return IntervalEstimate(np.nan)
    weights = np.where(is_quarter_turn, -1 / is_quarter_turn.sum(), 1 / (~is_quarter_turn).sum())
    dip = weights @ values.mean(axis=0)
    if len(values) < 2:
        return IntervalEstimate(dip)
    variance, dof = estimate_contrast_variance(weights, values)
    return IntervalEstimate.from_margin(dip, compute_t_critical_value(dof) * np.sqrt(variance))
