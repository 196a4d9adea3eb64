"""Selection of the angles of a curve that a statistic may use. Angles are in degrees."""

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rotsig.settings.angles import ANGLE_DECIMALS

_MAX_STEP_DEGREES = 90


def is_nonzero_angle(angles: NDArray) -> NDArray[np.bool_]:
    """Return a mask of the `angles` that are not multiples of 360.

    At 0 and 360 both views are the same image, so no statistical test may use those angles.
    """
    return angles % 360 != 0


def select_complete_angles(angles: NDArray, *values: NDArray) -> tuple[NDArray, ...]:
    """Keep the nonzero `angles` at which every (seeds, angles) array is finite for every seed.

    Returns:
        Those angles, followed by the matching columns of each array in `values`.
    """
    mask = np.isfinite(np.stack(values)).all(axis=(0, 1)) & is_nonzero_angle(angles)
    return angles[mask], *(array[:, mask] for array in values)


def is_full_circle(angles: NDArray) -> bool:
    """Return whether the sorted nonzero `angles`, with 0 and 360, are at most 90 degrees apart."""
    return bool(np.diff(angles, prepend=0, append=360).max() <= _MAX_STEP_DEGREES)


def get_dominant_step(angles: NDArray) -> float:
    """Return the median step between the sorted `angles`, weighting each step by its length."""
    steps = np.sort(np.diff(angles))
    return float(steps[np.searchsorted(steps.cumsum(), steps.sum() / 2)])


def get_evenly_spaced_indices(angles: NDArray) -> NDArray[np.intp]:
    """Return the indices that subsample the sorted nonzero `angles` to one per dominant step.

    This keeps a densely sampled range from outweighing the rest of the circle. If `angles` do not
    cover the full circle, all indices are returned.
    """
    if not is_full_circle(angles):
        return np.arange(len(angles))
    step = get_dominant_step(angles)
    anchor = angles[np.abs(np.diff(angles) - step).argmin()]
    # 0 and 360 are prepended so that no adjacent angle takes their slots, and dropped on return.
    slots = (np.r_[0, 360, angles] - anchor) / step
    nearest_first = np.argsort(np.abs(slots - slots.round()).round(6), kind="stable")
    indices = nearest_first[np.unique(slots.round()[nearest_first], return_index=True)[1]]
    return indices[indices > 1] - 2


def to_curve_grid(curves: ArrayLike, angles: ArrayLike | None) -> tuple[NDArray, NDArray]:
    """Validate user-supplied `curves` and reshape them to (seeds, datasets, models, angles).

    Returns:
        The grid and its angles, sorted modulo 360 and without 0. If `angles` is None, the whole
        last axis is kept and the returned angles are NaN.

    Raises:
        ValueError: If a shape is invalid, or an angle is not finite or is repeated.
    """
    grid = np.asarray(curves, dtype=float)
    if grid.ndim not in {3, 4} or not grid.size:
        raise ValueError(
            f"curves has shape {grid.shape}. Expected (datasets, models, angles), or "
            "(seeds, datasets, models, angles)."
        )
    grid, angle_count = grid.reshape(-1, *grid.shape[-3:]), grid.shape[-1]
    if angles is None:
        return grid, np.full(angle_count, np.nan)
    degrees = np.asarray(angles, dtype=float)
    if degrees.shape != (angle_count,) or not np.isfinite(degrees).all():
        raise ValueError(
            f"angles must be {angle_count} numbers, all finite, to match the last axis of curves. "
            f"Got shape {degrees.shape}."
        )
    degrees = (degrees % 360).round(ANGLE_DECIMALS)
    indices = np.flatnonzero(is_nonzero_angle(degrees))
    indices = indices[degrees[indices].argsort()]
    if len(duplicates := degrees[indices][1:][np.diff(degrees[indices]) == 0]):
        raise ValueError(f"angles has {duplicates[0]:g} twice (modulo 360). Remove the duplicate.")
    return grid[..., indices], degrees[indices]
