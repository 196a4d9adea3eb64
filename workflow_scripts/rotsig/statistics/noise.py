"""Confidence intervals and significance tests based on the variance between seeds.

A curve's `values` are (seeds, angles) arrays without gaps, as `select_complete_angles` returns.
"""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from rotsig.statistics.angle_grid import get_evenly_spaced_indices

ALPHA = 0.05
# The fraction of ALPHA spent on effects that only the densely sampled ranges of a grid show.
_DENSE_ALPHA_FRACTION = 0.1
_MIN_EVEN_ANGLE_COUNT = 7


class IntervalEstimate(NamedTuple):
    """A value and its 95% confidence interval. The bounds are NaN with one seed."""

    value: float
    low: float = np.nan
    high: float = np.nan

    @classmethod
    def from_margin(cls, value: float, margin: float) -> "IntervalEstimate":
        return cls(value, value - margin, value + margin)

    def to_columns(self, name: str) -> dict[str, float]:
        """Return the table columns `<name>`, `<name>_low` and `<name>_high`."""
        return {name: self.value, f"{name}_low": self.low, f"{name}_high": self.high}


def estimate_mean_over_seeds(values: NDArray) -> IntervalEstimate:
    """Return the mean of `values`, one per seed, with Student's t interval."""
    if len(values) < 2:
        return IntervalEstimate(values[0] if len(values) else np.nan)
    return IntervalEstimate.from_margin(
        values.mean(), compute_t_critical_value(len(values) - 1) * stats.sem(values)
    )


def compute_t_critical_value(degrees_of_freedom: float, comparison_count: int = 1) -> float:
    """Return the two-sided critical t at `ALPHA`, Bonferroni-corrected for `comparison_count`."""
    return stats.t.isf(ALPHA / (2 * comparison_count), degrees_of_freedom)


@dataclass(frozen=True)
class VarianceComponents:
    """The variance of a curve that is due to the angle, to the seed and to residual noise.

    `degrees_of_freedom` is the effective number of independent angles in the noise, and `p_value`
    tests the effect of the angle.
    """

    angle: float
    seed: float
    residual: float
    degrees_of_freedom: float
    p_value: float

    @property
    def angle_fraction(self) -> float:
        """The fraction of the total variance that is due to the angle."""
        total = self.angle + self.seed + self.residual
        return self.angle / total if total else 0.0


def decompose_variance(values: NDArray) -> VarianceComponents | None:
    """Run a two-way ANOVA on (seeds, angles) `values`. Return None with one seed or one angle.

    A seed's noise is correlated across angles, so the F test has fewer degrees of freedom than
    there are angles. They are estimated from the residuals' power spectrum (Satterthwaite's
    approximation).
    """
    seed_count, angle_count = values.shape
    if seed_count < 2 or angle_count < 2:
        return None
    angle_means, seed_means = values.mean(axis=0), values.mean(axis=1, keepdims=True)
    residuals = values - angle_means - seed_means + values.mean()
    residual_variance = _drop_rounding_error(
        (residuals**2).sum() / ((seed_count - 1) * (angle_count - 1))
    )
    angle_mean_square = _drop_rounding_error(seed_count * angle_means.var(ddof=1))
    seed_mean_square = angle_count * seed_means.var(ddof=1)
    if residual_variance:
        power = (np.abs(np.fft.fft(residuals)) ** 2).sum(axis=0)
        dof = power.sum() ** 2 / (power**2).sum()
        p_value = stats.f.sf(angle_mean_square / residual_variance, dof, dof * (seed_count - 1))
    else:
        dof, p_value = angle_count - 1, float(not angle_mean_square)
    angle_variance = (angle_mean_square - residual_variance) / seed_count
    seed_variance = (seed_mean_square - residual_variance) / angle_count
    return VarianceComponents(
        max(angle_variance, 0), max(seed_variance, 0), residual_variance, dof, p_value
    )


def _drop_rounding_error(mean_square: float) -> float:
    """Return `mean_square`, or 0 if it is small enough to be floating-point rounding error."""
    return mean_square if mean_square > 1e-24 else 0.0


def compute_response_p_value(angles: NDArray, values: NDArray) -> float:
    """Return the p-value for an effect of the angle on `values`; NaN with one seed or one angle.

    On an uneven grid, the evenly spaced subset and the full grid are both tested, with a weighted
    Bonferroni correction.
    """
    if not (full_anova := decompose_variance(values)):
        return np.nan
    if not _MIN_EVEN_ANGLE_COUNT <= len(indices := get_evenly_spaced_indices(angles)) < len(angles):
        return full_anova.p_value
    even_anova = decompose_variance(values[:, indices]) or full_anova
    return min(
        1,
        even_anova.p_value / (1 - _DENSE_ALPHA_FRACTION),
        full_anova.p_value / _DENSE_ALPHA_FRACTION,
    )


def estimate_contrast_variance(weights: NDArray, values: NDArray) -> tuple[float, float]:
    """Return the variance of `weights @ values.mean(axis=0)`, and its degrees of freedom.

    `weights` must sum to 0, and `values` must have at least two seeds. Two seeds give only one
    difference, so the noise at each frequency of `weights` is pooled with that at the adjacent
    frequencies. The contrast's sample variance over seeds is used instead if it is greater.
    """
    seed_count, angle_count = values.shape
    residuals = values - values.mean(axis=0)
    noise_spectrum = (np.abs(np.fft.fft(residuals)[:, 1:]) ** 2).sum(axis=0) / (
        angle_count * (seed_count - 1)
    )
    weight_spectrum = _smooth_spectrum(np.abs(np.fft.fft(weights)[1:]) ** 2 / angle_count)
    contributions = weight_spectrum * _smooth_spectrum(noise_spectrum) + 1e-100
    dof = (seed_count - 1) * contributions.sum() ** 2 / (contributions**2).sum()
    variance = max(weight_spectrum @ noise_spectrum, (residuals @ weights).var(ddof=1))
    return variance / seed_count, dof


def _smooth_spectrum(spectrum: NDArray) -> NDArray:
    """Return the three-bin moving average of `spectrum`."""
    return np.convolve(np.pad(spectrum, 1, mode="edge"), np.full(3, 1 / 3), mode="valid")


def is_within_chance(accuracy: NDArray, chance: NDArray, image_count: NDArray) -> NDArray[np.bool_]:
    """Return whether `accuracy` is not significantly above `chance` (one-sided binomial test)."""
    return stats.binom.sf(np.floor(accuracy * image_count + 1e-4) - 1, image_count, chance) > ALPHA
