"""Per-curve statistics: whether a curve depends on the angle, and its dominant period."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray
from scipy.stats import false_discovery_control

from rotsig.statistics.angle_grid import (
    get_evenly_spaced_indices,
    select_complete_angles,
    to_curve_grid,
)
from rotsig.statistics.harmonics import compute_harmonics
from rotsig.statistics.noise import ALPHA, compute_response_p_value, decompose_variance

_COLUMNS = ["mean", "range", "angle_share", "p_value", "period", "amplitude", "period_p_value"]


def responses(curves: ArrayLike, angles: ArrayLike) -> pd.DataFrame:
    """Test each curve for dependence on the angle and for periodicity.

    Args:
        curves: (seeds, datasets, models, angles). NaN marks a gap.
        angles: The angles in degrees. 0 and 360 are excluded, because both views are then the
            same image.

    Returns:
        One row per curve. `responds` and `periodic` control the false discovery rate over all
        curves at 5%. One seed gives no estimate of the noise, so the p-values are then NaN.
    """
    grid, sorted_angles = to_curve_grid(curves, angles)
    rows = [
        {"dataset": dataset_index, "model": model_index}
        | compute_response_statistics(sorted_angles, grid[:, dataset_index, model_index])
        for dataset_index, model_index in np.ndindex(grid.shape[1:3])
    ]
    return build_verdict_table(rows)


def compute_response_statistics(angles: NDArray, values: NDArray) -> dict[str, float]:
    """Return the mean, range, angle effect and dominant harmonic of (seeds, angles) `values`.

    Angle 0 and angles with gaps are excluded. A statistic that cannot be computed is NaN.
    """
    row = dict.fromkeys(_COLUMNS, np.nan)
    angles, values = select_complete_angles(angles, values)
    if not len(angles):
        return row
    evenly_spaced_values = values[:, get_evenly_spaced_indices(angles)]
    row |= {"mean": evenly_spaced_values.mean(), "range": np.ptp(values.mean(axis=0))}
    if components := decompose_variance(evenly_spaced_values):
        row |= {
            "angle_share": components.angle_fraction,
            "p_value": compute_response_p_value(angles, values),
        }
    if spectrum := compute_harmonics(angles, values):
        row["period"], row["amplitude"], row["period_p_value"] = (
            array[spectrum.dominant_index]
            for array in (spectrum.period, spectrum.amplitude, spectrum.p_value)
        )
    return row


def build_verdict_table(rows: Sequence[Mapping[str, object]]) -> pd.DataFrame:
    """Tabulate per-curve statistics, adding the boolean columns `responds` and `periodic`.

    Each of the two controls the false discovery rate over `rows` at `ALPHA`.
    """
    table = pd.DataFrame(rows)
    for verdict_column, p_value_column in [("responds", "p_value"), ("periodic", "period_p_value")]:
        table[verdict_column] = false_discovery_control(table[p_value_column].fillna(1)) <= ALPHA
    return table
