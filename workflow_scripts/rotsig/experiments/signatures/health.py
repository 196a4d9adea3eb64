"""Health checks of whether each pretraining run and each pair probe learned."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from rotsig.controls import CONTROLS
from rotsig.experiments.pretraining_health import check_pretraining_health
from rotsig.report.health import HealthCheck, HealthProblem
from rotsig.store.curves import Curve

MIN_PROBE_TRAIN_ACCURACY = 0.6
_FAILED_PROBE = HealthProblem(
    "dead probe",
    f"The pair classifier did not learn in {{}}: it scored under {MIN_PROBE_TRAIN_ACCURACY} "
    "on its own training pairs. Those accuracies are left out of every mean, test and figure.",
)


def check_health(curve: Curve) -> Iterator[HealthCheck]:
    """Yield the pretraining health checks, then one check per pair probe."""
    yield from check_pretraining_health(curve)
    for metric, failed in find_failed_probes(curve).items():
        train_accuracy = curve[name := f"probe_train_{metric}"]
        yield HealthCheck(
            _FAILED_PROBE,
            name,
            train_accuracy,
            np.full_like(train_accuracy, MIN_PROBE_TRAIN_ACCURACY),
            failed,
        )


def find_failed_probes(curve: Curve) -> dict[str, NDArray[np.bool_]]:
    """Map each accuracy metric to a (seeds, angles) mask of the probes that failed to train.

    A probe fails if its training accuracy is below `MIN_PROBE_TRAIN_ACCURACY`. Controls that allow
    chance accuracy are omitted.
    """
    exempt_metrics = {
        f"accuracy_{name}" for name, control in CONTROLS.items() if control.allows_chance_accuracy
    }
    return {
        metric: curve[f"probe_train_{metric}"] < MIN_PROBE_TRAIN_ACCURACY
        for metric in curve.metrics
        if f"probe_train_{metric}" in curve.metrics and metric not in exempt_metrics
    }


def mask_failed_probes(curve: Curve) -> Curve:
    """Return a copy of `curve` with NaN for the accuracy of each probe that failed to train."""
    masks = find_failed_probes(curve)
    masked_metrics = {
        metric: np.where(failed, np.nan, curve[metric]) for metric, failed in masks.items()
    }
    return replace(curve, metrics=curve.metrics | masked_metrics)
