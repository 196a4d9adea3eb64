"""The figures of docs/findings.md and the README. None shows an image from the datasets."""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
import skimage.data
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from rotsig.colors import BLUE, GRAY, PURPLE, RED
from rotsig.controls import CONTROLS
from rotsig.experiments.pretexts.settings import PRETEXT_SPECS
from rotsig.report.findings import substitute_start_encoder
from rotsig.report.style import use_figure_style
from study.answers import ANSWERS_DIRECTORY, average_over_models, load_results, load_signatures
from study.runs import DATASET_TITLES

# Each metric maps to (legend label, color, line style).
ACCURACY_LINE_STYLES = {"accuracy": ("Paper A's probe", BLUE, "-")} | {
    f"accuracy_{name}": (
        substitute_start_encoder(control.title, ["a.in1k"]),
        control.color,
        control.linestyle,
    )
    for name, control in CONTROLS.items()
}
MATCHING_LINE_STYLES = {
    "match_auc": ("Match AUC", PURPLE, "-"),
    "match_auc_start": ("Match AUC of the ImageNet encoder", GRAY, "--"),
}
STEP_COUNTS = [32, 96, 384]


def _plot_curve(
    axes: Axes, dataset: str, metric: str, title: str, color: str, linestyle: str
) -> None:
    """Plot the mean of `metric` over models, without angle 0. The band is the range over seeds."""
    curves = load_signatures()[dataset]
    angles, values = curves[0].angle[1:], average_over_models(curves, metric)[:, 1:]
    axes.plot(angles, values.mean(axis=0), linestyle, color=color, label=title)
    axes.fill_between(angles, values.min(axis=0), values.max(axis=0), color=color, alpha=0.15, lw=0)
    axes.set(xlim=(0, 360), xticks=range(0, 361, 90))
    axes.xaxis.set_major_formatter("{x:.0f}°")


def plot_question() -> Figure:
    """Plot example pairs of the probe's task next to its accuracy by angle on CIFAR-10."""
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    ((left, right),) = figure.subfigures(1, 2, squeeze=False, width_ratios=[2, 3])
    left.suptitle("Is the second image\na turned copy of the first?")
    cat, unrelated_image = (
        Image.fromarray(pixels).resize((160, 160))
        for pixels in (skimage.data.chelsea()[:, 75:375], skimage.data.coffee()[:, 100:500])
    )
    pairs = {"Yes, by 45°": cat.rotate(45), "Yes, by 90°": cat.rotate(90), "No": unrelated_image}
    axes_grid = left.subplots(2, 3, subplot_kw={"xticks": [], "yticks": []})
    for (top_axes, bottom_axes), (answer, image) in zip(axes_grid.T, pairs.items(), strict=True):
        top_axes.imshow(cat)
        bottom_axes.imshow(image)
        bottom_axes.set_xlabel(answer)
    right.suptitle("How often a network answers right, after\npretraining at each angle (CIFAR-10)")
    axes = right.subplots()
    _plot_curve(
        axes, "cifar10-sample", "accuracy", "As on the left", *ACCURACY_LINE_STYLES["accuracy"][1:]
    )
    _plot_curve(
        axes,
        "cifar10-sample",
        "accuracy_rotated_negatives",
        "With the 'No' image turned too",
        RED,
        "-",
    )
    axes.yaxis.set_major_formatter("{x:.0%}")
    right.legend(loc="outside lower center", ncols=2, frameon=False)
    return figure


def plot_dip_by_steps() -> Figure:
    """Plot the dip at 90 degrees by pretraining length, per dataset and batch-norm mode."""
    table = (
        pd.read_csv(ANSWERS_DIRECTORY / "dips.csv")
        .set_index(["dataset", "metric", "arm"])
        .sort_index()
    )
    table = table.rename({"accuracy_start": "accuracy_frozen"})
    figure = Figure(figsize=(9, 6), layout="constrained")
    axes_grid = figure.subplots(2, 2, sharex=True, sharey=True)
    for row, dataset in zip(axes_grid, load_signatures("frozen-32"), strict=True):
        for axes, batch_norm in zip(row, ["frozen", "batch"], strict=True):
            for index, (metric, (title, color, linestyle)) in enumerate(
                ACCURACY_LINE_STYLES.items()
            ):
                row_keys = [(dataset, metric, f"{batch_norm}-{steps}") for steps in STEP_COUNTS]
                dip, low = (
                    100 * table.loc[row_keys, name].to_numpy() for name in ("dip", "dip_low")
                )
                x_positions = np.arange(len(STEP_COUNTS)) + 0.04 * (index - 2)
                style = {"color": color, "linestyle": linestyle, "marker": "o", "markersize": 4}
                axes.errorbar(x_positions, dip, dip - low, label=title, **style)
            axes.axhline(0, color="black", linewidth=0.6)
            axes.set_title(f"{DATASET_TITLES[dataset]}, {batch_norm} statistics", size="medium")
            axes.set_xticks(range(len(STEP_COUNTS)), [f"{steps} steps" for steps in STEP_COUNTS])
    figure.supylabel("Dip at 90°, in points of pair accuracy", size="medium")
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False
    )
    return figure


def plot_curves() -> Figure:
    """Plot pair accuracy and match AUC by angle, with one column per dataset."""
    figure, curves_by_dataset = Figure(figsize=(12, 5), layout="constrained"), load_signatures()
    probe_axes, matching_axes = figure.subplots(
        2, len(curves_by_dataset), sharex=True, sharey="row"
    )
    for top_axes, bottom_axes, dataset in zip(
        probe_axes, matching_axes, curves_by_dataset, strict=True
    ):
        top_axes.set_title(DATASET_TITLES[dataset], size="medium")
        for axes, line_styles in [
            (top_axes, ACCURACY_LINE_STYLES),
            (bottom_axes, MATCHING_LINE_STYLES),
        ]:
            for metric in filter(curves_by_dataset[dataset][0].has_metrics, line_styles):
                _plot_curve(axes, dataset, metric, *line_styles[metric])
    probe_axes[0].set_ylabel("Pair accuracy")
    matching_axes[0].set_ylabel("Match AUC")
    handles = [*probe_axes[0].get_lines(), *matching_axes[0].get_lines()]
    figure.legend(handles=handles, loc="outside lower center", ncols=5, frameon=False)
    return figure


def plot_pretext_gains() -> Figure:
    """Plot each pretext task's gain in class accuracy over the untrained trunk."""
    table = pd.read_csv(ANSWERS_DIRECTORY / "pretexts.csv")
    figure = Figure((9, 2.6), layout="constrained")
    by_dataset = table[table.task != "random"].sort_values(["task", "epochs"]).groupby("dataset")
    axes_grid = figure.subplots(1, len(by_dataset), sharex=True, sharey=True)
    for axes, (dataset, rows) in zip(axes_grid, by_dataset, strict=True):
        titles = [
            PRETEXT_SPECS[task].title + f", {epochs} epochs" * (arm != "main")
            for task, arm, epochs in rows[["task", "arm", "epochs"]].to_numpy()
        ]
        axes.errorbar(
            100 * rows.gain,
            titles,
            xerr=100 * (rows.gain - rows.gain_low),
            fmt="o",
            color=BLUE,
        )
        axes.axvline(0, color=GRAY, linestyle=":")
        axes.set_title(DATASET_TITLES[str(dataset)], size="medium")
    figure.supxlabel("Points of class accuracy gained over the untrained trunk", size="medium")
    return figure


FIGURE_BUILDERS = {
    "question": plot_question,
    "origin": plot_dip_by_steps,
    "curves": plot_curves,
    "pretexts": plot_pretext_gains,
    "segmentation": lambda: load_results().plot("segmentation"),
    "saliency": lambda: load_results().plot("saliency"),
    "advice": lambda: load_results().plot("policies"),
}

if __name__ == "__main__":
    with use_figure_style():
        for path in map(Path, sys.argv[1:]):
            FIGURE_BUILDERS[path.stem]().savefig(path, dpi=110)
