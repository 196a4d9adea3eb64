"""The segmentation figures: Dice grids and example predictions (paper A, Figures 3 and 4)."""

import textwrap
from dataclasses import replace
from itertools import product

from matplotlib.figure import Figure

from rotsig.experiments.hog.report_section import build_hog_panels
from rotsig.experiments.segmentation import DICE_METRICS, EXAMPLE_ANGLE
from rotsig.report.contact_sheet import to_display_rgb
from rotsig.report.findings import get_display_name
from rotsig.report.grid_figure import plot_grid
from rotsig.report.panels import build_panels
from rotsig.report.results import ResultsView


def plot_segmentation_figures(results: ResultsView) -> dict[str, Figure | None]:
    """Return the grids of U-Net Dice ("segmentation") and saliency Dice ("saliency").

    Each has a row per dataset and a column per encoder, then one for HoG accuracy if available.
    """
    panels = build_panels(results.curves("segmentation"), DICE_METRICS.values())
    for panel in build_hog_panels(results):
        hog_traces = [replace(trace, color="black") for trace in panel.traces["accuracy"]]
        panels.append(replace(panel, traces=dict.fromkeys(DICE_METRICS, hog_traces)))
    return {
        name: plot_grid(panels, metric, share_y_in_rows=False)
        for name, metric in zip(["segmentation", "saliency"], DICE_METRICS.values(), strict=True)
    }


def plot_example_predictions(results: ResultsView) -> Figure | None:
    """Plot one test image per dataset, with its true mask and each encoder's predicted mask.

    Each dataset has two rows, upright and rotated. Return None if no examples are available.
    """
    curves = [curve for curve in results.curves("segmentation") if results.load_examples(curve)]
    if not curves:
        return None
    datasets = list(dict.fromkeys(curve.provenance.dataset for curve in curves))
    encoders = list(dict.fromkeys(curve.provenance.encoder for curve in curves))
    titles = [
        "Image",
        "True mask",
        *(f"Predicted\n{get_display_name(encoder)}" for encoder in encoders),
    ]
    figure = Figure(
        figsize=(0.8 + 1.6 * len(titles), 0.7 + 3.2 * len(datasets)), layout="constrained"
    )
    axes_grid = figure.subplots(
        2 * len(datasets), len(titles), squeeze=False, subplot_kw={"xticks": [], "yticks": []}
    )
    for axes, title in zip(axes_grid[0], titles, strict=True):
        axes.set_title(title, size="medium")
    view_labels = ["upright", f"rotated {EXAMPLE_ANGLE}°"]
    for curve, (view_index, view_label) in product(curves, enumerate(view_labels)):
        provenance, examples = curve.provenance, results.load_examples(curve)
        row = axes_grid[2 * datasets.index(provenance.dataset) + view_index]
        row[0].set_ylabel(
            f"{textwrap.fill(provenance.dataset, 20, max_lines=2)}\n{view_label}", size="small"
        )
        prediction_axes = row[2 + encoders.index(provenance.encoder)]
        row[0].imshow(to_display_rgb(examples["image"][0, view_index]))
        for axes, name in [(row[1], "truth"), (prediction_axes, "prediction")]:
            axes.imshow(examples[name][0, view_index], cmap="gray", vmin=0, vmax=1)
    for axes in axes_grid.flat:
        axes.set_frame_on(bool(axes.images))
    return figure
