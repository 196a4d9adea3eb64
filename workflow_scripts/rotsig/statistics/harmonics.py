"""The harmonics of a curve, each tested against the variance between seeds."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from rotsig.statistics.angle_grid import (
    get_dominant_step,
    get_evenly_spaced_indices,
    is_full_circle,
)
from rotsig.statistics.noise import ALPHA

MAX_HARMONIC = 60
MIN_HARMONIC_ANGLE_COUNT = 5


@dataclass(frozen=True)
class HarmonicSpectrum:
    """The period in degrees, amplitude and p-value of each harmonic.

    `p_value` is Bonferroni-corrected for the number of harmonics, and is NaN with one seed.
    `dominant_index` is the strongest significant harmonic, or the strongest of all if none is
    significant.
    """

    period: NDArray[np.float64]
    amplitude: NDArray[np.float64]
    p_value: NDArray[np.float64]
    dominant_index: int


def compute_harmonics(angles: NDArray, values: NDArray) -> HarmonicSpectrum | None:
    """Compute and test the harmonics of (seeds, angles) `values` that have no gaps.

    Each seed gives a cosine and a sine coefficient per harmonic. Their mean is tested against the
    between-seed variance, pooled over that harmonic and its two neighbors. The power of noise that
    is smooth across angles decreases with the harmonic, so the first harmonic is not pooled.

    Returns:
        None if `angles` do not cover the full circle, or fewer than `MIN_HARMONIC_ANGLE_COUNT` of
        them are evenly spaced.
    """
    if (
        not is_full_circle(angles)
        or len(indices := get_evenly_spaced_indices(angles)) < MIN_HARMONIC_ANGLE_COUNT
    ):
        return None
    seed_count, (basis, to_fourier) = len(values), _build_basis(tuple(angles[indices]))
    coefficients = basis @ values[:, indices].T  # (harmonics, 2, seeds)
    means, term_counts = coefficients.mean(axis=2), basis.any(axis=2).sum(axis=1)
    power, p_values = (means**2).sum(axis=1), np.full(len(basis), np.nan)
    if seed_count > 1:
        orders = np.arange(len(basis))
        is_pooled = np.abs(orders[:, None] - orders) <= orders[:, None].clip(max=1)
        variances = coefficients.var(axis=2, ddof=1).sum(axis=1)
        pooled_counts = is_pooled @ term_counts
        # Each missing angle, such as 0, leaks smooth noise equally into all harmonics. Pooling
        # neighbors that share this leakage underestimates the noise, so it gets a lower bound.
        missing_ratio = max(360 / get_dominant_step(angles[indices]) / len(indices) - 1, 0)
        noise_variances = np.maximum(
            is_pooled @ variances / pooled_counts,
            missing_ratio * variances.sum() / term_counts.sum(),
        )
        uncorrected_p_values = stats.f.sf(
            seed_count * power / term_counts / (noise_variances + 1e-20),
            term_counts,
            pooled_counts * (seed_count - 1),
        )
        p_values = np.minimum(1, uncorrected_p_values * len(basis))
    return HarmonicSpectrum(
        period=360 / np.arange(1, len(basis) + 1),
        amplitude=np.linalg.norm(to_fourier @ means[:, :, None], axis=(1, 2)),
        p_value=p_values,
        dominant_index=int(np.lexsort([power, p_values <= ALPHA])[-1]),
    )


@lru_cache(maxsize=4)
def _build_basis(angles: tuple[float, ...]) -> tuple[NDArray, NDArray]:
    """Build two orthonormal, zero-mean basis vectors per harmonic on the grid `angles`.

    A vector that nearly vanishes on the grid, as the sine does at two samples per period, is zero.

    Returns:
        The (harmonics, 2, angles) basis, and the (harmonics, 2, 2) matrices that convert its
        coefficients to cosine and sine coefficients.
    """
    degrees = np.array(angles)
    harmonic_count = min(MAX_HARMONIC, int(180 / get_dominant_step(degrees) + 1e-6))
    phases = np.radians(np.arange(1, harmonic_count + 1)[:, None] * degrees)
    sinusoids = np.stack([np.cos(phases), np.sin(phases)], axis=1)
    left_vectors, singular_values, basis = np.linalg.svd(
        sinusoids - sinusoids.mean(axis=2, keepdims=True), full_matrices=False
    )
    is_resolved = singular_values > 0.2 * singular_values[:, :1]
    return (
        basis * is_resolved[:, :, None],
        left_vectors / np.where(is_resolved, singular_values, np.inf)[:, None],
    )
