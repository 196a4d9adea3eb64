"""The data of each panel in a grid, shared by the matplotlib figures and the HTML report."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from rotsig.colors import BLUE
from rotsig.report.findings import get_display_name, substitute_start_encoder
from rotsig.report.metrics import MetricSpec
from rotsig.store.cells import MAIN_PART
from rotsig.store.curves import Curve


@dataclass(frozen=True)
class Trace:
    """One line of a panel.

    Attributes:
        values: (seeds, angles), with NaN where there is no value.
        failed_angles: Angles at which a run diverged or its value was excluded.
    """

    title: str
    angles: NDArray
    seeds: NDArray
    values: NDArray
    color: str = BLUE
    linestyle: str = "-"
    kind: Literal["main", "baseline", "control"] = "main"
    failed_angles: Sequence[float] = ()

    @property
    def mean(self) -> NDArray:
        """The mean of the finite values at each angle, or NaN where there are none."""
        return np.ma.masked_invalid(self.values).mean(axis=0).filled(np.nan)


@dataclass(frozen=True)
class Panel:
    """One plot in a grid. Only the HTML report shows `marker_label`, `details` and `losses`.

    Attributes:
        traces: The panel's lines, by metric name.
        marker_label: If not empty, the panel gets a star, and this is its accessible label.
        details: Text for the panel's dialog, by title.
        losses: The pretraining loss at each step, by angle.
    """

    row_title: str
    column_titles: tuple[str, ...]
    traces: dict[str, list[Trace]]
    marker_label: str = ""
    details: dict[str, str] = field(default_factory=dict)
    losses: dict[float, NDArray] = field(default_factory=dict)


def build_panels(curves: Sequence[Curve], metrics: Iterable[MetricSpec]) -> list[Panel]:
    """Return one panel per curve, with traces for those of `metrics` that the curve has."""
    weights, metrics = {curve.provenance.weights for curve in curves}, list(metrics)
    return [
        Panel(
            curve.provenance.dataset,
            get_column_titles(curve),
            {
                metric.name: _build_traces(curve, metric, weights)
                for metric in metrics
                if _should_plot(curve, metric)
            },
        )
        for curve in curves
    ]


def get_column_titles(curve: Curve) -> tuple[str, ...]:
    """Return the display names of the curve's encoder and method, omitting empty ones."""
    return tuple(
        map(get_display_name, filter(None, [curve.provenance.encoder, curve.provenance.method]))
    )


def _should_plot(curve: Curve, metric: MetricSpec) -> bool:
    """Return whether `metric` has values in `curve`, or is its first metric (always plotted)."""
    return (
        curve.has_metrics(metric.name)
        or metric.name == curve.provenance.parts[MAIN_PART].metrics[0]
    )


def _build_traces(curve: Curve, metric: MetricSpec, weights: set[str]) -> list[Trace]:
    """Return the main trace of `metric`, then one trace per reference line that `curve` has.

    `weights` are the names of the initial weights, which determine "{start}" in the titles.
    """
    coordinates = curve.angle, curve.seed
    traces = {
        "": Trace(
            metric.legend_label,
            *coordinates,
            curve[metric.name],
            failed_angles=_find_failed_angles(curve, metric.name),
        )
    }
    for line in metric.reference_lines:
        if curve.has_metrics(line.metric_name) and line.title not in traces:
            title, values = substitute_start_encoder(line.title, weights), curve[line.metric_name]
            kind: Literal["baseline", "control"] = "baseline" if line.is_baseline else "control"
            traces[line.title] = Trace(
                title, *coordinates, values, line.color, line.linestyle, kind
            )
    return list(traces.values())


def _find_failed_angles(curve: Curve, metric_name: str) -> list[float]:
    """Return the angles at which a run diverged, or finished with NaN for `metric_name`."""
    is_computed = np.any(
        [np.isfinite(curve[name]) for name in curve.provenance.parts[MAIN_PART].metrics], 0
    )
    is_excluded = (is_computed & np.isnan(curve[metric_name])).any(axis=0)
    diverged_angles = {angle for _, angle, part, _ in curve.provenance.gaps if part == MAIN_PART}
    return sorted({*diverged_angles, *curve.angle[is_excluded]})


def add_undeclared_metrics(
    metrics: Sequence[MetricSpec], curves: Iterable[Curve]
) -> list[MetricSpec]:
    """Return `metrics` plus the other main metrics of `curves`, titled by their stored names."""
    stored_names = dict.fromkeys(
        name for curve in curves for name in curve.provenance.parts[MAIN_PART].metrics
    )
    declared_names = {metric.name for metric in metrics}
    return [
        *metrics,
        *(
            MetricSpec(name, name, legend_label=metrics[0].legend_label)
            for name in stored_names
            if name not in declared_names
        ),
    ]


def get_angle_limits(traces: Iterable[Trace]) -> tuple[float, float]:
    """Return axis limits for the angles of `traces`: (0, 360) if they span 270 degrees or more."""
    endpoints = [angle for trace in traces for angle in trace.angles[[0, -1]].tolist()]
    low, high = min(endpoints, default=0), max(endpoints, default=360)
    if high - low >= 270:
        return 0, 360
    return (low, high) if high > low else (low - 1, high + 1)
