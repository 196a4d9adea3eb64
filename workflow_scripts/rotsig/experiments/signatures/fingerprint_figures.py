"""The fingerprint classifier's figures (paper A, Figure 2)."""

from itertools import product

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from rotsig.colors import BLUE, GRAY, RED
from rotsig.report.findings import get_display_name
from rotsig.report.results import ResultsView

RESAMPLE_COUNT = 100
_TARGET_TITLES = {"dataset": "Data set", "model": "Encoder and method"}
_SIMILARITY_TITLES = {"cosine": "cosine", "l2": "L2"}


def plot_fingerprint_figures(results: ResultsView) -> dict[str, Figure | None]:
    """Plot the accuracy and confusion figures. Both are None if no target could be tested."""
    tables = results.table("fingerprint"), results.table("fingerprint_predictions")
    if tables[1].empty:
        return dict.fromkeys(["fingerprint", "confusion"])
    return {
        "fingerprint": plot_accuracy_violins(*tables),
        "confusion": plot_confusion_matrices(*tables),
    }


def plot_accuracy_violins(scores: pd.DataFrame, predictions: pd.DataFrame) -> Figure:
    """Plot each label's accuracy over `RESAMPLE_COUNT` resampled predictions, as in the paper.

    The mean accuracy is exact, not resampled.
    """
    figure, panels = _create_panels(scores, predictions, (7.5, 3.2))
    rng = np.random.default_rng(0)
    for axes, score, panel_predictions in panels:
        correct_by_label = (panel_predictions.truth == panel_predictions.predicted).groupby(
            panel_predictions.truth, sort=False
        )
        accuracies = np.array(
            [
                rng.choice(is_correct.to_numpy(), RESAMPLE_COUNT).mean()
                for _, is_correct in correct_by_label
            ]
        )
        if np.ptp(accuracies):
            violin = axes.violinplot(accuracies, [0], showextrema=False, bw_method=0.4)["bodies"][0]  # type: ignore[index]
            violin.set_facecolor(BLUE)
        axes.plot(
            np.linspace(-0.1, 0.1, len(accuracies)), accuracies, "o", color=BLUE, markersize=3
        )
        axes.hlines(score.accuracy, -0.28, 0.28, color=RED)
        axes.text(
            0.3,
            max(score.accuracy, score.chance + 0.04),
            f"{score.accuracy:.2f}",
            color=RED,
            va="center",
        )
        axes.axhline(score.chance, color=GRAY, linestyle="--", linewidth=1)
        axes.text(-0.58, score.chance + 0.015, "chance", color=GRAY, fontsize="small")
        axes.set(xlim=(-0.6, 0.6), ylim=(-0.08, 1.08), xticks=[], ylabel="Held-out accuracy")
        axes.set_xlabel(f"p = {score.p_value:.3f}", fontsize="small")
    handles = [
        Line2D([], [], color=BLUE, marker="o", markersize=3, linestyle=""),
        Line2D([], [], color=RED),
    ]
    legend_labels = ["One data set or model", "Mean"]
    figure.legend(handles, legend_labels, loc="outside lower center", ncols=2, frameon=False)
    return figure


def plot_confusion_matrices(scores: pd.DataFrame, predictions: pd.DataFrame) -> Figure:
    """Plot one row-normalized confusion matrix per target and similarity."""
    side_inches = 8 + 0.25 * max(predictions.groupby("target").truth.nunique(), default=0)
    figure, panels = _create_panels(scores, predictions, (side_inches + 1, side_inches / 2))
    for axes, _, panel_predictions in panels:
        labels = list(dict.fromkeys(panel_predictions.truth))
        fractions = pd.crosstab(
            panel_predictions.truth, panel_predictions.predicted, normalize="index"
        )
        image = axes.imshow(
            fractions.reindex(labels, columns=labels).fillna(0), cmap="Blues", vmin=0, vmax=1
        )
        tick_labels = [" ".join(map(get_display_name, label.split(" ")))[:28] for label in labels]
        axes.set_xticks(range(len(tick_labels)), tick_labels, rotation=90, fontsize="small")
        axes.set_yticks(range(len(tick_labels)), tick_labels, fontsize="small")
        axes.set(xlabel="Predicted", ylabel="True")
    figure.colorbar(image, ax=figure.axes, shrink=0.6, label="Share of held-out curves")
    return figure


def _create_panels(
    scores: pd.DataFrame, predictions: pd.DataFrame, row_size_inches: tuple[float, float]
) -> tuple[Figure, list[tuple[Axes, pd.Series, pd.DataFrame]]]:
    """Create a figure with one row per tested target and one column per plotted similarity.

    Returns the figure and, for each panel, its axes, its row of `scores` and its `predictions`.
    """
    targets = [target for target in _TARGET_TITLES if target in set(predictions.target)]
    figure = Figure(
        figsize=(row_size_inches[0], 0.3 + row_size_inches[1] * len(targets)), layout="constrained"
    )
    all_axes, panels = figure.subplots(len(targets), 2, squeeze=False).flat, []
    for axes, (target, similarity) in zip(
        all_axes, product(targets, _SIMILARITY_TITLES), strict=True
    ):
        axes.set_title(
            f"{_TARGET_TITLES[target]}, by {_SIMILARITY_TITLES[similarity]}", size="medium"
        )
        score, panel_predictions = (
            table[(table.target == target) & (table.similarity == similarity)]
            for table in (scores, predictions)
        )
        panels.append((axes, score.iloc[0], panel_predictions))
    return figure, panels
