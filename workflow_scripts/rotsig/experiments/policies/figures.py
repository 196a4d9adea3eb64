"""The figure of each policy's gain over the starting encoder."""

import textwrap

import numpy as np
from matplotlib.figure import Figure

from rotsig.colors import BLUE, GRAY
from rotsig.experiments.policies.findings import TASK_DESCRIPTIONS, get_row_policy_title, list_rows
from rotsig.experiments.policies.tables import load_advice_by_curve
from rotsig.report.findings import format_cell_name, get_start_encoder_title
from rotsig.report.results import ResultsView


def plot_policy_figure(results: ResultsView) -> dict[str, Figure]:
    """Plot each policy's gain and 95% interval, with one subplot per curve."""
    advice_by_curve = load_advice_by_curve(results)
    column_count = min(3, len(advice_by_curve))
    row_count = -(-len(advice_by_curve) // column_count)
    row_height = 1.3 + 0.3 * max(len(advice_table) for _, advice_table in advice_by_curve)
    figure = Figure(
        figsize=(2 + 3.8 * column_count, 0.3 + row_height * row_count), layout="constrained"
    )
    all_axes = figure.subplots(row_count, column_count, squeeze=False).ravel()
    for axes, (curve, advice_table) in zip(all_axes, advice_by_curve, strict=False):
        gain, low, high = (
            100 * advice_table[f"gain_over_start{suffix}"] for suffix in ("", "_low", "_high")
        )
        y_positions, is_recommended = (
            np.arange(len(advice_table)),
            advice_table.recommended.to_numpy(),
        )
        axes.axvline(0, color=GRAY, linestyle=":")
        axes.hlines(y_positions, low, high, color=np.where(is_recommended, "black", BLUE))
        axes.plot(gain[~is_recommended], y_positions[~is_recommended], "o", color=BLUE)
        axes.plot(gain[is_recommended], y_positions[is_recommended], "D", color="black")
        tick_labels = [
            get_row_policy_title(row) + "\n(recommended)" * row.recommended
            for row in list_rows(advice_table)
        ]
        axes.set_yticks(y_positions, tick_labels, fontsize="small")
        axes.set_ylim(len(advice_table) - 0.5, -0.5)
        axes.set_title(
            textwrap.fill(format_cell_name(curve.provenance), 40, max_lines=2), size="medium"
        )
        task_title = TASK_DESCRIPTIONS[advice_table.metric.iloc[0]].title
        start_title = get_start_encoder_title([curve.provenance.weights])
        axes.set_xlabel(f"Points of {task_title} gained\nover {start_title}", fontsize="small")
        axes.spines[["top", "right"]].set_visible(False)
    for axes in all_axes[len(advice_by_curve) :]:
        axes.set_axis_off()
    return {"policies": figure}
