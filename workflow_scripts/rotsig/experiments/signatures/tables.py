"""The signature experiment's tables. Means and tests exclude angle 0 and failed probes."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rotsig.controls import CONTROLS
from rotsig.experiments.signatures.health import find_failed_probes, mask_failed_probes
from rotsig.report.results import ResultsView
from rotsig.report.tables import get_cell_columns
from rotsig.statistics.angle_grid import is_nonzero_angle, select_complete_angles
from rotsig.statistics.best_angle import estimate_best_gain
from rotsig.statistics.fingerprint import compute_fingerprints, evaluate_published_classifier
from rotsig.statistics.harmonics import compute_harmonics
from rotsig.statistics.noise import ALPHA, IntervalEstimate
from rotsig.statistics.patterns import (
    classify_control_effect,
    estimate_quarter_turn_dip,
    estimate_surviving_fraction,
)
from rotsig.statistics.responses import build_verdict_table, compute_response_statistics
from rotsig.store.curves import Curve


def build_signature_tables(results: ResultsView) -> dict[str, pd.DataFrame]:
    curves = results.curves("signatures")
    builders = {
        "responses": build_responses_table,
        "harmonics": build_harmonics_table,
        "controls": build_controls_table,
    }
    return {name: build_table(curves) for name, build_table in builders.items()}


def build_responses_table(curves: Sequence[Curve]) -> pd.DataFrame:
    """Return one row per curve, with its angle dependence, period, controls and best angle."""
    return build_verdict_table([_build_response_row(mask_failed_probes(curve)) for curve in curves])


def _build_response_row(curve: Curve) -> dict[str, object]:
    """Return the row of the responses table for `curve`, whose failed probes are already masked."""
    accuracy = curve["accuracy"]
    row: dict[str, object] = {
        **get_cell_columns(curve),
        **compute_response_statistics(curve.angle, accuracy),
    }
    row["seeds"] = len(curve.seed)
    row["gaps"] = len({gap[:2] for gap in curve.provenance.gaps})
    row["dead_probes"] = int(np.sum(find_failed_probes(curve).get("accuracy", 0)))
    for control in _list_controls([curve]):
        angles, main_values, control_values = select_complete_angles(
            curve.angle, accuracy, curve[f"accuracy_{control}"]
        )
        control_statistics = compute_response_statistics(angles, control_values)
        row |= {f"{name}_{control}": control_statistics[name] for name in ("mean", "p_value")}
        row |= estimate_surviving_fraction(angles, main_values, control_values).to_columns(
            f"survives_{control}"
        )
    return row | (_compute_best_angle_columns(curve) if curve.has_metrics("class_accuracy") else {})


def _compute_best_angle_columns(curve: Curve) -> dict[str, float]:
    """Return the angle with the highest class accuracy, and its gains over three baselines.

    The baselines are the mean over angles (`best_gain`), no rotation (`gain_over_none`) and no
    pretraining (`gain_over_start`).
    """
    angles, values = select_complete_angles(curve.angle, curve["class_accuracy"])
    if not len(angles):
        return {}
    best_index = int(values.mean(axis=0).argmax())
    gain, low, high = estimate_best_gain(values - values.mean(axis=1, keepdims=True), best_index)
    row = {
        "best_angle": angles[best_index],
        "best_value": values[:, best_index].mean(),
        "best_gain": gain,
    }
    start_accuracy = curve.metrics.get("class_accuracy_start", curve["class_accuracy"] * np.nan)
    baselines = {
        "none": curve["class_accuracy"][:, ~is_nonzero_angle(curve.angle)][:, :1],
        "start": start_accuracy[:, np.isin(curve.angle, angles)],
    }
    row |= {"best_low": low, "best_high": high}
    for name, baseline in baselines.items():
        has_baseline = baseline.size and np.isfinite(baseline).all()
        estimate = (
            estimate_best_gain(values - baseline, best_index)
            if has_baseline
            else IntervalEstimate(np.nan)
        )
        row |= estimate.to_columns(f"gain_over_{name}")
    return row


def build_harmonics_table(curves: Sequence[Curve]) -> pd.DataFrame:
    """Return one row per curve and harmonic of the pair accuracy."""
    rows = []
    for curve in map(mask_failed_probes, curves):
        if spectrum := compute_harmonics(*select_complete_angles(curve.angle, curve["accuracy"])):
            cell_names = get_cell_columns(curve).values()
            rows += [
                (*cell_names, *harmonic)
                for harmonic in zip(
                    spectrum.period, spectrum.amplitude, spectrum.p_value, strict=True
                )
            ]
    return pd.DataFrame(
        rows, columns=[*get_cell_columns(curves[0]), "period", "amplitude", "p_value"]
    )


def build_controls_table(curves: Sequence[Curve]) -> pd.DataFrame:
    """Return one row per dataset and control, for the mean of the curves that have that control.

    Datasets differ too much to be averaged together. Columns that start with `main_` describe the
    paper's probe on the same curves.
    """
    rows = []
    for dataset in dict.fromkeys(curve.provenance.dataset for curve in curves):
        dataset_curves = [
            mask_failed_probes(curve) for curve in curves if curve.provenance.dataset == dataset
        ]
        for control in _list_controls(dataset_curves):
            controlled_curves = [
                curve for curve in dataset_curves if control in _list_controls([curve])
            ]
            seeds, angles = merge_curve_axes(controlled_curves)
            pairs = [
                [
                    curve.reindex_metric(metric, seeds, angles)
                    for metric in ("accuracy", f"accuracy_{control}")
                ]
                for curve in controlled_curves
            ]
            comparison = _compare_with_control(
                *select_complete_angles(angles, *_average_curve_pairs(np.array(pairs)))
            )
            rows.append(
                {"dataset": dataset, "control": control, "curves": len(controlled_curves)}
                | comparison
            )
    return pd.DataFrame(rows, columns=None if rows else ["dataset", "control", "curves"])


def _average_curve_pairs(pairs: NDArray) -> NDArray:
    """Average (curves, 2, seeds, angles) pairs of main and control values over the first axis.

    Each curve is centered first, so that its gaps do not shift the average at those angles.
    """
    is_gap = np.broadcast_to(np.isnan(pairs).any(axis=1, keepdims=True), pairs.shape)
    masked_pairs = np.ma.masked_array(pairs, is_gap)
    means = masked_pairs.mean(axis=3, keepdims=True)
    return ((masked_pairs - means).mean(axis=0) + means.mean(axis=0)).filled(np.nan)


def _compare_with_control(
    angles: NDArray, main_values: NDArray, control_values: NDArray
) -> dict[str, object]:
    """Return the statistics columns of the controls table, from two (seeds, angles) arrays."""
    main_statistics, control_statistics = (
        compute_response_statistics(angles, main_values),
        compute_response_statistics(angles, control_values),
    )
    responds = main_statistics["p_value"] <= ALPHA
    surviving_fraction = (
        estimate_surviving_fraction(angles, main_values, control_values)
        if responds or len(main_values) == 1
        else IntervalEstimate(np.nan)
    )
    row: dict[str, object] = {
        "verdict": classify_control_effect(surviving_fraction),
        **surviving_fraction.to_columns("survives"),
    }
    for prefix, values, statistics in [
        ("", control_values, control_statistics),
        ("main_", main_values, main_statistics),
    ]:
        row |= {prefix + name: statistics[name] for name in ("mean", "range", "p_value")}
        row |= estimate_quarter_turn_dip(angles, values).to_columns(f"{prefix}dip")
    return row


def _list_controls(curves: Sequence[Curve]) -> list[str]:
    """Return the names of the controls that at least one of `curves` has."""
    return [
        name for name in CONTROLS if any(f"accuracy_{name}" in curve.metrics for curve in curves)
    ]


def merge_curve_axes(curves: Sequence[Curve]) -> tuple[NDArray, NDArray]:
    """Return the sorted unions of the seeds and of the angles, which vary in imported curves."""
    seeds, angles = [curve.seed for curve in curves], [curve.angle for curve in curves]
    return np.unique(np.concatenate(seeds)), np.unique(np.concatenate(angles))


def build_fingerprint_tables(results: ResultsView) -> dict[str, pd.DataFrame]:
    """Arrange pair accuracy in a dataset-by-model grid, and run both fingerprint classifiers."""
    curves = [mask_failed_probes(curve) for curve in results.curves("signatures")]
    datasets = list(dict.fromkeys(curve.provenance.dataset for curve in curves))
    encoder_by_model = {curve.model_name: curve.provenance.encoder for curve in curves}
    seeds, angles = merge_curve_axes(curves)
    grid = np.full((len(seeds), len(datasets), len(encoder_by_model), len(angles)), np.nan)
    for curve in curves:
        index = (
            datasets.index(curve.provenance.dataset),
            list(encoder_by_model).index(curve.model_name),
        )
        grid[:, *index] = curve.reindex_metric("accuracy", seeds, angles)
    grid = grid[..., is_nonzero_angle(angles)]
    fingerprints = compute_fingerprints(
        grid, datasets, list(encoder_by_model), list(encoder_by_model.values())
    )
    return {
        "fingerprint": fingerprints.scores,
        "fingerprint_predictions": fingerprints.predictions,
        "fingerprint_as_printed": evaluate_published_classifier(
            grid, datasets, list(encoder_by_model)
        ),
    }
