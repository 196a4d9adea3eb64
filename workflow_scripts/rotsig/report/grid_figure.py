"""A matplotlib grid of metric-versus-angle panels: one row per dataset, one column per model."""

import textwrap
from collections.abc import Collection, Sequence
from typing import Any, Literal

import numpy as np
from matplotlib import rcParams
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from numpy.typing import NDArray

from rotsig.colors import RED
from rotsig.report.metrics import MetricSpec
from rotsig.report.panels import Panel, Trace, get_angle_limits

type _LineProperties = dict[str, Any]  # Keyword arguments of matplotlib's Line2D.

_BAND_BIN_COUNT = 360
_FAILURE_MARKER: _LineProperties = {"marker": "x", "color": RED, "markersize": 4, "linestyle": ""}
# Left, right, top and bottom, for a 10-point font. The margins are fixed because a layout engine
# would take a minute on 256 panels.
_MARGIN_INCHES = 1.35, 0.25, 0.6, 0.6


def plot_grid(
    panels: Sequence[Panel],
    metric: MetricSpec,
    trace_kinds: Collection[str] = ("main", "baseline"),
    share_y_in_rows: bool = True,
) -> Figure | None:
    """Plot `metric` against the angle in a grid, or return None if no panel has that metric.

    Only traces whose kind is in `trace_kinds` are plotted. Each line is the mean over seeds, and
    its band spans their minimum and maximum.
    """
    traces_by_position = {
        (panel.row_title, panel.column_titles): [
            trace for trace in panel.traces[metric.name] if trace.kind in trace_kinds
        ]
        for panel in panels
        if metric.name in panel.traces
    }
    if not traces_by_position:
        return None
    row_titles = list(dict.fromkeys(title for title, _ in traces_by_position))
    column_titles = list(dict.fromkeys(title for _, title in traces_by_position))
    all_traces = [trace for traces in traces_by_position.values() for trace in traces]
    figure, axes_grid = _create_figure(row_titles, column_titles, all_traces, share_y_in_rows)
    figure.supylabel(
        metric.title, x=0.12 / figure.get_figwidth(), y=_get_center(axes_grid, 1), size="medium"
    )
    for column, column_title in enumerate(column_titles):
        angle_limits = get_angle_limits(
            trace
            for (_, title), traces in traces_by_position.items()
            if title == column_title
            for trace in traces
        )
        for row, row_title in enumerate(row_titles):
            axes = axes_grid[row, column]
            _set_angle_axis(axes, *angle_limits)
            for trace in reversed(traces_by_position.get((row_title, column_title), [])):
                _plot_trace(axes, trace)
            if (row_title, column_title) not in traces_by_position:
                axes.tick_params(left=False, labelleft=share_y_in_rows and not column)
                axes.annotate("not run", (0.5, 0.5), xycoords="axes fraction", ha="center")
    return figure


def _create_figure(
    row_titles: list[str],
    column_titles: list[tuple[str, ...]],
    traces: list[Trace],
    share_y_in_rows: bool,
) -> tuple[Figure, NDArray]:
    """Return a figure with a legend of `traces`, and its (rows, columns) array of empty axes."""
    row_count, column_count = len(row_titles), len(column_titles)
    font_scale = rcParams["font.size"] / 10
    left, right, top, bottom = (font_scale * margin for margin in _MARGIN_INCHES)
    panel_width = font_scale * float(np.clip(9 / column_count, 1.6, 4.5))
    figure = Figure(figsize=(width := left + right + panel_width * column_count, 5))
    top += _add_legend(figure, traces)
    figure.set_figheight(height := top + bottom + 0.68 * panel_width * row_count)
    gridspec = {
        "left": left / width,
        "right": 1 - right / width,
        "wspace": 0.14 if share_y_in_rows else 0.3,
        "bottom": bottom / height,
        "top": 1 - top / height,
        "hspace": 0.12,
    }
    sharey: Literal["row", False] = "row" if share_y_in_rows else False
    axes_grid = figure.subplots(
        row_count, column_count, sharey=sharey, squeeze=False, gridspec_kw=gridspec
    )
    title_width = int(panel_width / font_scale * 12)  # In characters.
    for (row, column), axes in np.ndenumerate(axes_grid):
        axes.yaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
        axes.tick_params(labelsize="small", length=2, labelbottom=row == row_count - 1)
        axes.grid(axis="x", color="0.88", linewidth=0.6)
        axes.set_axisbelow(True)
        axes.spines[["top", "right"]].set_visible(False)
        title = "\n".join(
            _wrap_text(line, title_width, 2 - index)
            for index, line in enumerate(column_titles[column])
        )
        # With an explicit `y`, matplotlib does not measure every panel's neighbors.
        axes.set_title(title * (row == 0), size="small", y=1)
        if column == 0:
            axes.set_ylabel(_wrap_text(row_titles[row], title_width * 3 // 4, 3), size="small")
    figure.supxlabel(
        "Rotation angle (degrees)", x=_get_center(axes_grid, 0), y=0.1 / height, size="medium"
    )
    return figure, axes_grid


def _wrap_text(text: str, width: int, max_lines: int) -> str:
    """Wrap `text` to `width` characters, truncating it with an ellipsis after `max_lines`."""
    return textwrap.fill(text, width, max_lines=max_lines, placeholder="…")


def _get_center(axes_grid: NDArray, dimension: int) -> float:
    """Return the grid's center in figure coordinates, along x (`dimension` 0) or y (1)."""
    edges = [axes_grid[index, index].get_position().get_points()[:, dimension] for index in (0, -1)]
    return (np.min(edges) + np.max(edges)) / 2


def _add_legend(figure: Figure, traces: Sequence[Trace]) -> float:
    """Add a legend with as many columns as fit in `figure`, and return its height in inches.

    A legend with fewer than two entries is omitted, and its height is 0.
    """
    styles: dict[str, _LineProperties] = {
        trace.title: {"color": trace.color, "linestyle": trace.linestyle} for trace in traces
    }
    if any(len(trace.failed_angles) for trace in traces):
        styles["Failed run"] = _FAILURE_MARKER
    if len(styles) < 2:
        return 0
    handles = [Line2D([], [], **properties) for properties in styles.values()]
    labels = [_wrap_text(title, 60, 2) for title in styles]
    for column_count in range(len(styles), 0, -1):
        figure.legends.clear()
        legend = figure.legend(
            handles, labels, loc="upper center", ncols=column_count, frameon=False, fontsize="small"
        )
        if (extent := legend.get_window_extent()).width < 0.96 * figure.bbox.width:
            break
    return extent.height / figure.dpi + 0.05


def _set_angle_axis(axes: Axes, min_angle: float, max_angle: float) -> None:
    """Set the x limits, padded by 2%, and the ticks (every 90 degrees for a full circle)."""
    padding = (max_angle - min_angle) / 50
    axes.set_xlim(min_angle - padding, max_angle + padding)
    if max_angle - min_angle == 360:
        axes.set_xticks(range(0, 361, 90))
    else:
        axes.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 1.5, 2, 3, 4.5, 5, 10]))


def _plot_trace(axes: Axes, trace: Trace) -> None:
    """Plot the mean of `trace` over seeds, its min-max band, and a marker at each failed angle.

    Angles that are not computed yet are skipped. A gap breaks the line.
    """
    is_computed = np.isfinite(trace.values).any(axis=0) | np.isin(trace.angles, trace.failed_angles)
    angles, values = trace.angles[is_computed], trace.values[:, is_computed]
    is_main = trace.kind == "main"
    if len(values) > 1 and len(angles):
        # Reduce the band to its envelope per bin: more vertices than pixels only cost time.
        bin_starts = np.unique(
            np.linspace(0, len(angles), _BAND_BIN_COUNT, endpoint=False).astype(np.intp)
        )
        low, high = (
            ufunc.reduceat(ufunc.reduce(values), bin_starts) for ufunc in (np.fmin, np.fmax)
        )
        alpha = 0.25 if is_main else 0.13
        axes.fill_between(
            angles[bin_starts], low, high, color=trace.color, alpha=alpha, linewidth=0
        )
    axes.plot(
        angles,
        trace.mean[is_computed],
        color=trace.color,
        linestyle=trace.linestyle,
        linewidth=rcParams["lines.linewidth"] / (3 if len(angles) > 200 else 1),
        marker="o" if len(angles) <= (36 if is_main else 1) else "",
        markersize=2.2,
    )
    if len(trace.failed_angles):
        axes.plot(
            trace.failed_angles,
            [0.04] * len(trace.failed_angles),
            transform=axes.get_xaxis_transform(),
            **_FAILURE_MARKER,
        )
