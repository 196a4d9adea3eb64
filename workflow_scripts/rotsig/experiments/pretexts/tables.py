"""The tables of paper B's supplement, computed from stored curves.

Standard results are those of trunks trained without a variant and evaluated on their own dataset.
"""

from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from scipy import stats

from rotsig.experiments.pretexts.settings import (
    FEATURE_WIDTHS,
    PCA_COMPONENT_COUNTS,
    PRETEXT_SPECS,
    TRAINING_VARIANTS,
)
from rotsig.report.results import ResultsView
from rotsig.store.curves import Curve

BASELINE_TASKS = [name for name, spec in PRETEXT_SPECS.items() if spec.is_baseline]
# The t-test groups datasets by whether the first principal component explains this much variance.
FIRST_COMPONENT_THRESHOLD = 0.5
PREDICTORS = ("variance_1", "validation_variance_1", "pretext_score")
_MAIN_COLUMNS = [
    "dataset",
    "task",
    "seed",
    "features",
    "accuracy",
    "pretext_score",
    "normalised_accuracy",
]
_EXTRA_PROBE_METRICS = ["accuracy_few_labels", "shuffled_train_accuracy", "shuffled_test_accuracy"]
_VARIANCE_METRICS = [
    *(f"variance_{count}" for count in PCA_COMPONENT_COUNTS),
    "validation_variance_1",
]


def build_evaluation_table(curves: Sequence[Curve]) -> pd.DataFrame:
    """Return the metrics of `curves`, with a row per curve, seed and feature width.

    The trunk was trained on the dataset in column `source` and evaluated on that in `dataset`.
    """
    rows = []
    for curve in curves:
        provenance = curve.provenance
        dataset_columns = {
            "dataset": provenance.partner or provenance.dataset,
            "source": provenance.dataset,
        }
        for (seed_index, seed), width in product(enumerate(curve.seed), FEATURE_WIDTHS):
            values = {name: metric[seed_index, 0] for name, metric in curve.metrics.items()}
            row = dataset_columns | {
                "task": provenance.method,
                "variant": provenance.variant,
                "seed": seed,
                "features": width,
            }
            row |= {name: values.get(name, np.nan) for name in ("pretext_score", "epochs")}
            per_width_metrics = ["accuracy", *_EXTRA_PROBE_METRICS, *_VARIANCE_METRICS]
            rows.append(
                row | {name: values.get(f"{name}_{width}", np.nan) for name in per_width_metrics}
            )
    table = pd.DataFrame(rows)
    join_keys = ["dataset", "seed", "features"]
    supervised_rows = _select_standard_results(table).query("task == 'supervised' and accuracy > 0")
    supervised_accuracy = table[join_keys].merge(supervised_rows, how="left", on=join_keys).accuracy
    table["normalised_accuracy"] = table.accuracy / supervised_accuracy
    return table


def _select_standard_results(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows of the evaluation `table` that are neither variants nor transfers."""
    return table[(table.variant == "") & (table.source == table.dataset)]


def build_pretext_tables(results: ResultsView) -> dict[str, pd.DataFrame]:
    """Return all of the experiment's output tables by name."""
    table = build_evaluation_table(results.curves("pretexts"))
    standard_results = _select_standard_results(table)
    transfer_results = table[(table.variant == "") & (table.source != table.dataset)]
    return {
        "pretexts": standard_results[
            [*_MAIN_COLUMNS, *_EXTRA_PROBE_METRICS, "epochs", "variance_1", "validation_variance_1"]
        ],
        "pretexts_ranking": _build_ranking_table(standard_results),
        "pretexts_variance": _build_variance_table(standard_results),
        "pretexts_correlations": build_correlations_table(standard_results),
        "pretexts_transfer": transfer_results[
            ["source", *(name for name in _MAIN_COLUMNS if name != "pretext_score")]
        ],
        **{
            f"pretexts_{variant}": _build_ablation_table(table, variant)
            for variant in TRAINING_VARIANTS
        },
    }


def _build_ranking_table(standard_results: pd.DataFrame) -> pd.DataFrame:
    """Aggregate accuracy over seeds, and rank the tasks for each dataset and feature width."""
    grouped = standard_results.groupby(["dataset", "features", "task"], sort=False)
    table = grouped.accuracy.agg(accuracy="mean", sd="std", low="min", high="max", seeds="count")
    table = table.join(grouped[["normalised_accuracy", *_EXTRA_PROBE_METRICS]].mean()).reset_index()
    table["order"] = pd.factorize(table.dataset)[0]
    table = table.sort_values(["order", "features", "accuracy"], ascending=[True, True, False])
    return table.drop(columns="order")


def _build_ablation_table(table: pd.DataFrame, variant: str) -> pd.DataFrame:
    """Compare mean accuracy with and without `variant`, paired by seed, as in Tables S2 and S3."""
    keys = ["dataset", "task", "features"]
    paired = _select_standard_results(table).merge(
        table[table.variant == variant], on=[*keys, "seed"]
    )
    paired = paired.rename(columns={"accuracy_x": "standard", "accuracy_y": variant})
    grouped = paired.assign(difference=paired[variant] - paired.standard).groupby(keys, sort=False)
    means = grouped[["standard", variant, "difference"]].mean()
    return means.assign(difference_sd=grouped.difference.std()).reset_index()


def _build_variance_table(standard_results: pd.DataFrame) -> pd.DataFrame:
    """Average the explained variance over datasets and seeds, as in Table S4.

    The result has a row per principal component count, and a column per task and feature width.
    """
    means = standard_results.groupby(["task", "features"], sort=False)[
        _VARIANCE_METRICS[:-1]
    ].mean()
    columns = {f"{task}_{width}": row.to_numpy() for (task, width), row in means.iterrows()}
    return pd.DataFrame({"components": PCA_COMPONENT_COUNTS, **columns})


def average_by_dataset(standard_results: pd.DataFrame) -> pd.DataFrame:
    """Average the predictors and normalized accuracy over seeds, per task and dataset.

    Only self-supervised tasks at 256 features are included, as in Figures S1 to S5.
    """
    pretext_rows = standard_results[
        (standard_results.features == FEATURE_WIDTHS[0])
        & ~standard_results.task.isin(BASELINE_TASKS)
    ]
    grouped = pretext_rows.groupby(["task", "dataset"], sort=False)
    return grouped[[*PREDICTORS, "normalised_accuracy"]].mean().reset_index()


def compute_association(
    predictor_values: NDArray, accuracies: NDArray
) -> tuple[float, float, float]:
    """Return Pearson's r, its p-value, and the p-value of a two-sample Student's t-test.

    The t-test compares the `accuracies` whose `predictor_values` are below
    `FIRST_COMPONENT_THRESHOLD` with the others, and gives NaN if either group is empty. All three
    results are NaN if there are fewer than 3 values or if either array is constant.
    """
    if len(predictor_values) < 3 or not (np.ptp(predictor_values) and np.ptp(accuracies)):
        return np.nan, np.nan, np.nan
    is_below = predictor_values < FIRST_COMPONENT_THRESHOLD
    t_test_p_value = (
        stats.ttest_ind(accuracies[is_below], accuracies[~is_below]).pvalue
        if 0 < is_below.sum() < len(predictor_values)
        else np.nan
    )
    correlation, p_value = stats.pearsonr(predictor_values, accuracies)
    return correlation, p_value, t_test_p_value


def build_correlations_table(standard_results: pd.DataFrame) -> pd.DataFrame:
    """Test each predictor's association with normalized accuracy across datasets, per task.

    The statistics are those of `compute_association`. Only variance predictors have a t-test.
    """
    rows = []
    for (task, dataset_means), predictor in product(
        average_by_dataset(standard_results).groupby("task", sort=False), PREDICTORS
    ):
        complete_rows = dataset_means[[predictor, "normalised_accuracy"]].dropna()
        predictor_values, accuracies = complete_rows.to_numpy().T
        correlation, p_value, t_test_p_value = compute_association(predictor_values, accuracies)
        t_test_p_value = np.nan if predictor == "pretext_score" else t_test_p_value
        rows.append((task, predictor, len(predictor_values), correlation, p_value, t_test_p_value))
    return pd.DataFrame(
        rows, columns=["task", "predictor", "datasets", "correlation", "p_value", "t_test_p_value"]
    )
