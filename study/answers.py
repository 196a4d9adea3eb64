"""The tables that answer the questions of presets/study.yaml, computed from the curves alone.

An `arm` is a key of `RUN_CONFIGS`. `python -m study.answers PATH...` writes the table that each
file name denotes.
"""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

import rotsig
from rotsig.experiments.signatures.health import mask_failed_probes
from rotsig.results.study_results import StudyResults, load_curves, run_health_checks
from rotsig.statistics.angle_grid import is_nonzero_angle, select_complete_angles
from rotsig.statistics.noise import (
    IntervalEstimate,
    compute_response_p_value,
    estimate_mean_over_seeds,
)
from rotsig.statistics.patterns import estimate_quarter_turn_dip
from rotsig.store.curves import Curve
from study.runs import RUN_CONFIGS

RowIterator = Iterator[dict[str, Any]]
ANSWERS_DIRECTORY = Path("results/study/answers")
NEGLIGIBLE_DIP = 0.03
CONTROL_METRICS = [
    "accuracy_rotated_negatives",
    "accuracy_second_only",
    "accuracy_disc",
    "accuracy_start",
]
SIGNATURE_METRICS = ["accuracy", "accuracy_rotated_negatives", "match_auc", "match_auc_start"]
ARM_CONTRASTS = [
    *((f"batch-{suffix}", f"frozen-{suffix}") for suffix in ("32", "96", "384", "32-64px")),
    *(
        (f"{batch_norm}-{suffix}", f"{batch_norm}-32")
        for suffix in ("384", "32-64px")
        for batch_norm in ("frozen", "batch")
    ),
    ("sgd-32", "batch-32"),
]


@cache
def load_results(arm: str = "main") -> StudyResults:
    """Load the results of `arm`, with curves sorted by path regardless of any stored tables."""
    study_directory, curves = load_curves(Path("results", RUN_CONFIGS[arm]["name"]))
    return StudyResults(study_directory, {path: curves[path] for path in sorted(curves)})


@cache
def load_signatures(arm: str = "main") -> dict[str, list[Curve]]:
    """Return the signature curves of `arm` by dataset, with failed probes masked."""
    curves = [mask_failed_probes(curve) for curve in load_results(arm).curves("signatures")]
    return {
        name: [curve for curve in curves if curve.provenance.dataset == name]
        for name in RUN_CONFIGS[arm]["signatures"]["datasets"]
    }


def average_over_models(curves: list[Curve], metric: str) -> NDArray:
    """Return the (seeds, angles) mean of `metric` over one dataset's `curves`, ignoring NaN."""
    return np.nanmean([curve[metric] for curve in curves], axis=0)


def _compute_seed_means(curves: list[Curve], metric: str) -> NDArray:
    """Return the mean of `metric` over `curves` and nonzero angles, with one value per seed."""
    return np.nanmean(
        average_over_models(curves, metric)[:, is_nonzero_angle(curves[0].angle)], axis=1
    )


def _estimate_dip(curves: list[Curve], values: NDArray) -> IntervalEstimate:
    """Estimate the quarter-turn dip of (seeds, angles) `values` at the angles of `curves`."""
    return estimate_quarter_turn_dip(*select_complete_angles(curves[0].angle, values))


def _classify_dip(dip: IntervalEstimate) -> str:
    """Return the verdict on whether the interval of `dip` shows a dip, no dip, or a peak."""
    if dip.low > 0:
        return "there"
    if dip.low > -NEGLIGIBLE_DIP and dip.high < NEGLIGIBLE_DIP:
        return "absent"
    return "reversed" if dip.high < 0 else "cannot tell"


def generate_dip_rows() -> RowIterator:
    """Yield the quarter-turn dip of each arm, dataset and metric.

    `change` is the dip minus that of the paper's probe. The arm "main" is the grid of signatures.
    """
    for arm in RUN_CONFIGS:
        for (dataset, curves), metric in product(
            load_signatures(arm).items(), dict.fromkeys([*SIGNATURE_METRICS, *CONTROL_METRICS])
        ):
            if curves[0].has_metrics(metric):
                values = average_over_models(curves, metric)
                dip, change = (
                    _estimate_dip(curves, array)
                    for array in (values, values - average_over_models(curves, "accuracy"))
                )
                row = {"arm": arm, "dataset": dataset, "metric": metric}
                row |= {
                    "mean": _compute_seed_means(curves, metric).mean(),
                    "verdict": _classify_dip(dip),
                }
                yield row | dip.to_columns("dip") | change.to_columns("change")


def generate_contrast_rows() -> RowIterator:
    """Yield the dip of the paper's probe in one arm minus its dip in another, per dataset."""
    for arm, reference_arm in ARM_CONTRASTS:
        for dataset, curves in load_signatures(arm).items():
            difference = average_over_models(curves, "accuracy") - average_over_models(
                load_signatures(reference_arm)[dataset], "accuracy"
            )
            row = {"arm": arm, "against": reference_arm, "dataset": dataset}
            yield row | _estimate_dip(curves, difference).to_columns("deeper")


def generate_learning_rows() -> RowIterator:
    """Yield the effect of pretraining on held-out match AUC and on class accuracy."""
    for arm in RUN_CONFIGS:
        for (dataset, curves), metric in product(
            load_signatures(arm).items(), ["match_auc", "linear_accuracy"]
        ):
            if curves[0].has_metrics(metric):
                pretrained, start = (
                    _compute_seed_means(curves, name) for name in (metric, f"{metric}_start")
                )
                row = {"arm": arm, "dataset": dataset, "metric": metric}
                row |= {"start": start.mean(), "mean": pretrained.mean()}
                yield row | estimate_mean_over_seeds(pretrained - start).to_columns("gain")


def generate_health_rows() -> RowIterator:
    """Yield the number of curves and training runs with each problem, per arm and experiment."""
    for arm in RUN_CONFIGS:
        for (experiment, problem), rows in (
            load_results(arm).table("health").groupby(["experiment", "problem"])
        ):
            row = {"arm": arm, "experiment": experiment, "problem": problem}
            yield row | {"curves": len(rows), "trainings": rows.failed.sum()}


def _stack_curves(grid: Iterable[list[Curve]], metric: str) -> NDArray:
    """Stack `metric` of a dataset-by-model `grid` into (seeds, datasets, models, angles)."""
    return np.array([[curve[metric] for curve in row] for row in grid]).transpose(2, 0, 1, 3)


def generate_fingerprint_rows() -> RowIterator:
    """Yield the fingerprint scores of each signature metric in the main run."""
    full_grid = list(load_signatures().values())
    for metric in SIGNATURE_METRICS:
        # Before pretraining, an encoder's two methods are identical, so keep one of them.
        grid = [row[::2] for row in full_grid] if metric.endswith("_start") else full_grid
        values = _stack_curves(grid, metric)
        encoders = [curve.provenance.encoder for curve in grid[0]]
        scores = rotsig.identify(values, encoders=encoders, angles=grid[0][0].angle)
        yield from scores.drop(columns="note").assign(metric=metric).to_dict("records")


def generate_response_rows() -> RowIterator:
    """Yield how many of each dataset's curves depend on the angle, and their most common period."""
    grid = load_signatures()
    for metric in SIGNATURE_METRICS:
        values = _stack_curves(grid.values(), metric)
        statistics = rotsig.responses(values, load_results().curves("signatures")[0].angle)
        for dataset, (_, rows) in zip(grid, statistics.groupby("dataset"), strict=True):
            period_counts = rows.period[rows.periodic].value_counts()
            period, count = next(iter(period_counts.items()), (np.nan, 0))
            row = {"dataset": dataset, "metric": metric, "curves": len(rows)}
            yield row | {"respond": rows.responds.sum(), "period": period, "with_period": count}


def generate_segmentation_rows() -> RowIterator:
    """Yield each Dice metric's gain over the ImageNet encoder, p-value and HoG correlation."""
    shortcut_table = load_results().table("shortcut").set_index(["dataset", "readout"])
    hog_curves = {curve.provenance.dataset: curve for curve in load_results().curves("hog")}
    for curve, metric in product(load_results().curves("segmentation"), ["dice", "saliency_dice"]):
        dataset, (angles, values) = (
            curve.provenance.dataset,
            select_complete_angles(curve.angle, curve[metric]),
        )
        shortcut_row = shortcut_table.loc[dataset, metric]
        row = {
            "dataset": dataset,
            "metric": metric,
            **shortcut_row[["mean", "imagenet", "mean_mask"]],
        }
        gain = _compute_seed_means([curve], metric) - _compute_seed_means(
            [curve], f"{metric}_imagenet"
        )
        row |= estimate_mean_over_seeds(gain).to_columns("gain") | {
            "p_value": compute_response_p_value(angles, values)
        }
        row |= IntervalEstimate(
            shortcut_row.correlation, shortcut_row.low, shortcut_row.high
        ).to_columns("correlation")
        if metric == "saliency_dice":  # The ImageNet encoder's U-Net Dice is constant over angles.
            _, *saliency_curves = select_complete_angles(
                curve.angle, curve[metric], curve[f"{metric}_imagenet"]
            )
            mean_curves = (array.mean(axis=0) for array in saliency_curves)
            row["like_imagenet"] = np.corrcoef(*mean_curves)[0, 1]
        yield row | {"hog": _compute_seed_means([hog_curves[dataset]], "accuracy").mean()}


def generate_pretext_rows() -> RowIterator:
    """Yield each pretext task's class accuracy and its gain over the untrained trunk.

    `learned` is the number of seeds in which the task's own score was better than chance.
    """
    curves = [
        (arm, curve)
        for arm in reversed(RUN_CONFIGS)
        for curve in load_results(arm).curves("pretexts")
    ]
    untrained_curves = {
        curve.provenance.dataset: curve
        for _, curve in curves
        if curve.provenance.method == "random"
    }
    for arm, curve in curves:
        dataset, pretext_settings = curve.provenance.dataset, RUN_CONFIGS[arm]["pretexts"]
        accuracy, untrained_accuracy = (
            source["accuracy_256"][:, 0] for source in (curve, untrained_curves[dataset])
        )
        row: dict[str, Any] = {"dataset": dataset, "task": curve.provenance.method, "arm": arm}
        row |= {"epochs": pretext_settings["epochs"], "accuracy": accuracy.mean()}
        row |= estimate_mean_over_seeds(accuracy - untrained_accuracy).to_columns("gain")
        for check in run_health_checks(curve):
            row |= {"score": check.value.mean(), "chance": check.baseline.mean()}
            row |= {"learned": (~check.failed).sum()}
        yield row


def generate_advice_rows() -> RowIterator:
    """Yield the rows of the main run's advice table."""
    yield from load_results().table("advice").to_dict("records")


def generate_scale_rows() -> RowIterator:
    """Yield the number of images, angles, gaps and points of each curve of each arm."""
    for arm in RUN_CONFIGS:
        for curve in load_results(arm).all_curves:
            provenance = curve.provenance
            row = {"arm": arm, "experiment": provenance.experiment, "dataset": provenance.dataset}
            sizes = {
                "images": provenance.data.images,
                "angles": curve.angle.size,
                "gaps": len(provenance.gaps),
            }
            yield {
                **row,
                "model": curve.model_name,
                **sizes,
                "points": curve.angle.size * curve.seed.size,
            }


ROW_GENERATORS: Mapping[str, Callable[[], RowIterator]] = {
    "dips": generate_dip_rows,
    "contrasts": generate_contrast_rows,
    "learning": generate_learning_rows,
    "health": generate_health_rows,
    "fingerprints": generate_fingerprint_rows,
    "responses": generate_response_rows,
    "segmentation": generate_segmentation_rows,
    "pretexts": generate_pretext_rows,
    "advice": generate_advice_rows,
    "scale": generate_scale_rows,
}

if __name__ == "__main__":
    for path in map(Path, sys.argv[1:]):
        pd.DataFrame(ROW_GENERATORS[path.stem]()).to_csv(path, index=False, float_format="%.6g")
