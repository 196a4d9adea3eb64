"""The figures of the pretext comparison (paper B)."""

import textwrap
from collections.abc import Sequence
from itertools import product

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from rotsig.colors import BLUE, GRAY, ORANGE
from rotsig.experiments.pretexts.settings import FEATURE_WIDTHS, PRETEXT_SPECS
from rotsig.experiments.pretexts.tables import FIRST_COMPONENT_THRESHOLD, average_by_dataset
from rotsig.report.results import ResultsView

_VARIANCE_AXIS_LABELS = {
    "variance_1": "First component's share, training",
    "validation_variance_1": "First component's share, validation",
}


def plot_pretext_figures(results: ResultsView) -> dict[str, Figure | None]:
    """Return the experiment's figures by name. A figure with too little data is None."""
    standard_results = results.table("pretexts")
    correlations = results.table("pretexts_correlations")
    return {
        "pretexts": plot_task_ranking(results.table("pretexts_ranking")),
        "pretexts_first_component": plot_predictor_scatter(
            standard_results, correlations, list(_VARIANCE_AXIS_LABELS)
        ),
        "pretexts_scores": plot_predictor_scatter(
            standard_results, correlations, ["pretext_score"]
        ),
    }


def plot_task_ranking(ranking: pd.DataFrame) -> Figure:
    """Plot each task's mean accuracy and range over seeds, by feature width, per dataset."""
    datasets = list(dict.fromkeys(ranking.dataset))
    tasks = [task for task in PRETEXT_SPECS if task in set(ranking.task)]
    column_count = min(4, len(datasets))
    row_count = -(-len(datasets) // column_count)
    figure = Figure(figsize=(2.4 + 2.6 * column_count, 0.8 + 2.3 * row_count), layout="constrained")
    panels = figure.subplots(row_count, column_count, sharey=True, squeeze=False).ravel()
    for panel, dataset in zip(panels, datasets, strict=False):
        for width, color, marker, y_offset in zip(
            FEATURE_WIDTHS, [BLUE, ORANGE], "os", [-0.15, 0.15], strict=True
        ):
            task_rows = (
                ranking[(ranking.dataset == dataset) & (ranking.features == width)]
                .set_index("task")
                .reindex(tasks)
            )
            y_positions = np.arange(len(tasks)) + y_offset
            panel.hlines(y_positions, task_rows.low, task_rows.high, color=color)
            panel.plot(
                task_rows.accuracy,
                y_positions,
                marker,
                color=color,
                ms=5,
                label=f"{width:,} features",
            )
        panel.set_title(textwrap.fill(dataset, 28, max_lines=2), size="medium")
        panel.set_yticks(range(len(tasks)), [PRETEXT_SPECS[task].title for task in tasks])
        panel.set(xlim=(0, 1.03), ylim=(len(tasks) - 0.5, -0.5), xlabel="Test accuracy")
        panel.grid(axis="x", color="0.9")
    for panel in panels[len(datasets) :]:
        panel.set_axis_off()
    handles = panels[0].get_legend_handles_labels()[0]
    figure.legend(handles=handles, loc="outside lower center", ncols=2, frameon=False)
    return figure


def plot_predictor_scatter(
    standard_results: pd.DataFrame, correlations: pd.DataFrame, predictors: Sequence[str]
) -> Figure | None:
    """Plot normalized accuracy against each of `predictors`, with one marker per dataset.

    The panels form a row per predictor and a column per task, and their titles give the statistics
    in `correlations`. Return None if fewer than 2 datasets have a normalized accuracy.
    """
    means = average_by_dataset(standard_results).dropna(subset="normalised_accuracy")
    tasks, datasets = list(dict.fromkeys(means.task)), list(dict.fromkeys(means.dataset))
    if len(datasets) < 2:
        return None
    figure = Figure(
        figsize=(1 + 3.2 * max(len(tasks), 2), 0.9 + 3 * len(predictors)), layout="constrained"
    )
    panels = figure.subplots(len(predictors), len(tasks), sharey=True, squeeze=False)
    handles_by_dataset = {}
    for panel, (predictor, task) in zip(panels.flat, product(predictors, tasks), strict=True):
        for row in means[means.task == task].itertuples():
            index = datasets.index(row.dataset)
            style = {"marker": "os^vDP*X"[index % 8], "color": [BLUE, ORANGE, GRAY][index % 3]}
            coordinates = getattr(row, predictor), row.normalised_accuracy
            (handles_by_dataset[row.dataset],) = panel.plot(*coordinates, ls="", **style)
        statistics = correlations[
            (correlations.task == task) & (correlations.predictor == predictor)
        ].iloc[0]
        annotations = []
        if pd.notna(statistics.correlation):
            annotations.append(f"r = {statistics.correlation:.2f}, p = {statistics.p_value:.2f}")
        if pd.notna(statistics.t_test_p_value):
            annotations.append(f"t-test p = {statistics.t_test_p_value:.2f}")
        panel.set_title(
            f"{PRETEXT_SPECS[task].title}\n{'; '.join(annotations)}".strip(), size="small"
        )
        score_label = f"Pretext {PRETEXT_SPECS[task].score_type}"
        panel.set_xlabel(_VARIANCE_AXIS_LABELS.get(predictor, score_label), size="small")
        panel.locator_params(axis="x", nbins=4)
        panel.margins(0.15)
        if predictor in _VARIANCE_AXIS_LABELS:
            panel.axvline(FIRST_COMPONENT_THRESHOLD, color=GRAY, linestyle="--", linewidth=1)
            panel.set_xlim(0, 1.04)
    for panel in panels[:, 0]:
        panel.set_ylabel("Accuracy / supervised accuracy")
    labels = [textwrap.fill(dataset, 24, max_lines=2) for dataset in handles_by_dataset]
    figure.legend(
        list(handles_by_dataset.values()),
        labels,
        loc="outside lower center",
        ncols=min(max(len(tasks), 2) + 1, len(labels)),
        frameon=False,
    )
    return figure
