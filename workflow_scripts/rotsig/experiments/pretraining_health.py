"""Health checks that compare an encoder before and after pretraining, on held-out images."""

from collections.abc import Iterator

import numpy as np
from numpy.typing import NDArray

from rotsig.report.health import HealthCheck, HealthProblem, build_missing_baseline_check
from rotsig.statistics.angle_grid import is_nonzero_angle
from rotsig.store.curves import Curve

CLASS_ACCURACY_TOLERANCE = 0.03
SATURATED_MATCHING_SCORE = 0.99  # At this score, pretraining has nothing left to improve.

_MATCHING_DEGRADED = HealthProblem(
    "worse matching",
    "Pretraining left the encoder worse in {}: on average, it matches a test image to its rotation "
    "less well than before. Results from those curves may describe a damaged encoder.",
    rank=0,
)
_CLASS_ACCURACY_DEGRADED = HealthProblem(
    "lower class accuracy",
    f"Pretraining lowered class accuracy in {{}}, by more than "
    f"{100 * CLASS_ACCURACY_TOLERANCE:.0f} points on average.",
    rank=1,
)
_MATCHING_NOT_IMPROVED = HealthProblem(
    "did not learn",
    "Pretraining did not always learn in {}: at some points it left the matching of held-out "
    "images no better than before.",
    rank=2,
)
# Both mappings list their metrics in order of preference.
_MATCHING_METRIC_TITLES = {
    "match_auc": "how often a matching pair looks more alike than another",
    "retrieval": "the share of rotated test images that find their original",
}
_CLASS_METRIC_TITLES = {
    "linear_accuracy": "linear class accuracy",
    "class_accuracy": "nearest-neighbour class accuracy",
}


def check_pretraining_health(curve: Curve) -> Iterator[HealthCheck]:
    """Yield checks that pretraining improved matching and did not reduce class accuracy.

    A curve that was stored without a matching baseline gets a missing-baseline check instead of the
    first.
    """
    if matching := _find_metric_with_baseline(curve, *_MATCHING_METRIC_TITLES):
        metric, value, baseline = matching
        failed = (value <= baseline) & (value < SATURATED_MATCHING_SCORE)
        is_degraded = failed.any() and np.nanmean(value - baseline) < 0
        problem = _MATCHING_DEGRADED if is_degraded else _MATCHING_NOT_IMPROVED
        yield HealthCheck(problem, *matching, failed, _MATCHING_METRIC_TITLES[metric])
    elif curve.has_metrics("loss") and "retrieval_start" not in curve.metrics:
        yield build_missing_baseline_check(curve, "loss")
    if classification := _find_metric_with_baseline(curve, *_CLASS_METRIC_TITLES):
        metric, value, baseline = classification
        # Compare the mean over the curve: the class accuracy of a single run is too noisy.
        failed = np.isfinite(value) & (np.nanmean(value - baseline) < -CLASS_ACCURACY_TOLERANCE)
        yield HealthCheck(
            _CLASS_ACCURACY_DEGRADED, *classification, failed, _CLASS_METRIC_TITLES[metric]
        )


def _find_metric_with_baseline(curve: Curve, *metrics: str) -> tuple[str, NDArray, NDArray] | None:
    """Return (name, value, baseline) for the first of `metrics` with a stored `<name>_start`.

    `value` is NaN at angle 0 and where the baseline is NaN. Return None if no metric has a
    baseline, or if no finite value remains.
    """
    for metric in metrics:
        if curve.has_metrics(metric, f"{metric}_start"):
            baseline = curve[f"{metric}_start"]
            value = np.where(
                is_nonzero_angle(curve.angle) & np.isfinite(baseline), curve[metric], np.nan
            )
            return (metric, value, baseline) if np.isfinite(value).any() else None
    return None
