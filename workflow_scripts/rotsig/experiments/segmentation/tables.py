"""The table that compares each Dice curve with its baselines and its dataset's HoG curve."""

from itertools import product

import numpy as np
import pandas as pd

from rotsig.report.results import ResultsView
from rotsig.report.tables import get_cell_columns
from rotsig.statistics.angle_grid import is_nonzero_angle
from rotsig.statistics.shortcut import compare_dice_with_hog
from rotsig.store.curves import Curve

DICE_METRIC_NAMES = ("dice", "saliency_dice")


def build_shortcut_table(results: ResultsView) -> dict[str, pd.DataFrame]:
    """Return {"shortcut": table}, with one row per segmentation curve and Dice metric.

    A row has the mean Dice, its baselines, and its correlation with HoG accuracy at shared angles.
    """
    hog_curves = {curve.provenance.dataset: curve for curve in results.curves("hog")}
    rows = []
    for curve, metric in product(results.curves("segmentation"), DICE_METRIC_NAMES):
        row: dict[str, object] = {
            "readout": metric,
            "mean": _compute_mean(curve, metric),
            "imagenet": _compute_mean(curve, f"{metric}_imagenet"),
            "mean_mask": _compute_mean(curve, "dice_mean_mask"),
            "correlation": np.nan,
            "low": np.nan,
            "high": np.nan,
            "verdict": "cannot tell",
            "reason": "there is no HoG curve of this data set",
        }
        if hog_curve := hog_curves.get(curve.provenance.dataset):
            angles, dice_indices, hog_indices = np.intersect1d(
                curve.angle, hog_curve.angle, return_indices=True
            )
            row |= compare_dice_with_hog(
                angles, curve[metric][:, dice_indices], hog_curve["accuracy"][:, hog_indices]
            )
        rows.append(get_cell_columns(curve) | row)
    return {"shortcut": pd.DataFrame(rows)}


def _compute_mean(curve: Curve, metric: str) -> float:
    """Return the mean of `metric` over seeds and nonzero angles, or NaN if it has no values."""
    values = curve[metric][:, is_nonzero_angle(curve.angle)]
    return float(np.nanmean(values)) if np.isfinite(values).any() else np.nan
