"""The health check that compares each policy's encoder with a constant prediction."""

from collections.abc import Iterator

from rotsig.report.health import HealthCheck, HealthProblem
from rotsig.store.curves import Curve

_NOT_ABOVE_BASELINE = HealthProblem(
    "no better than guessing",
    "An encoder did no better than a guess that ignores the image in {}, so the policies "
    "cannot be compared on it.",
)


def check_health(curve: Curve) -> Iterator[HealthCheck]:
    """Yield a check per task metric, which fails where the score is at most the baseline's."""
    for metric in ("class_accuracy", "dice"):
        if curve.has_metrics(metric):
            scores, baseline_scores = curve[metric], curve[f"{metric}_guess"]
            yield HealthCheck(
                _NOT_ABOVE_BASELINE, metric, scores, baseline_scores, scores <= baseline_scores
            )
