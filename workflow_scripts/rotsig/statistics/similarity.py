"""Pairwise similarities between the curves of a grid."""

from itertools import permutations

import numpy as np
from numpy.typing import NDArray

SIMILARITY_NAMES = ("cosine", "l2", "correlation", "level")


def compute_similarities(curves: NDArray[np.float64]) -> dict[str, NDArray[np.float64]]:
    """Compute each of `SIMILARITY_NAMES` between all (seeds, rows, columns, angles) `curves`.

    The curves of one dataset and seed share their test images, and therefore their noise. With
    several seeds, only curves of different seeds are compared, and the results are averaged.

    Returns:
        A (rows, columns, rows, columns) array per name. Distances are negated.
    """
    seed_count, row_count, column_count, angle_count = curves.shape
    flattened = curves.reshape(seed_count, row_count * column_count, angle_count)
    per_seed_pair = [
        _compute_pairwise_similarities(flattened[first_seed], flattened[second_seed])
        for first_seed, second_seed in list(permutations(range(seed_count), 2)) or [(0, 0)]
    ]
    return {
        name: np.mean([similarities[name] for similarities in per_seed_pair], axis=0).reshape(
            row_count, column_count, row_count, column_count
        )
        for name in SIMILARITY_NAMES
    }


def _compute_pairwise_similarities(
    x: NDArray[np.float64], y: NDArray[np.float64]
) -> dict[str, NDArray[np.float64]]:
    """Compare each row of `x` with each row of `y`, both (curves, angles).

    Each pair is compared at the angles where both are finite, so gaps are never imputed.
    """
    x_mask, y_mask = np.isfinite(x).astype(float), np.isfinite(y).astype(float)
    x, y = np.where(x_mask, x, 0), np.where(y_mask, y, 0)
    counts = x_mask @ y_mask.T
    xy, xx, yy = x @ y.T / counts, x**2 @ y_mask.T / counts, x_mask @ (y**2).T / counts
    x_mean, y_mean = x @ y_mask.T / counts, x_mask @ y.T / counts
    # A constant curve's variance is only rounding error, which must not yield a correlation.
    x_variance, y_variance = (
        np.where(mean_square - mean**2 > 1e-12 * mean_square, mean_square - mean**2, 0)
        for mean_square, mean in [(xx, x_mean), (yy, y_mean)]
    )
    return {
        "cosine": _divide_or_zero(xy, np.sqrt(xx * yy)),
        "l2": -np.sqrt((xx + yy - 2 * xy).clip(0) * x.shape[1]),
        "correlation": _divide_or_zero(xy - x_mean * y_mean, np.sqrt(x_variance * y_variance)),
        "level": -np.abs(x_mean - y_mean),
    }


def _divide_or_zero(
    numerator: NDArray[np.float64], denominator: NDArray[np.float64]
) -> NDArray[np.float64]:
    """Divide elementwise, with a result of 0 where `denominator` is not positive."""
    return np.divide(numerator, denominator, out=np.zeros_like(numerator), where=denominator > 0)
