"""Grids of signatures (paper A, Figure 1): alone, with controls, and for other metrics."""

from collections.abc import Sequence

from matplotlib.figure import Figure

from rotsig.controls import CONTROLS
from rotsig.experiments.signatures import PAIR_ACCURACY
from rotsig.experiments.signatures.health import mask_failed_probes
from rotsig.report.grid_figure import plot_grid
from rotsig.report.metrics import ENCODER_METRICS
from rotsig.report.panels import build_panels
from rotsig.report.results import ResultsView
from rotsig.store.curves import Curve


def plot_signature_figure(results: ResultsView) -> dict[str, Figure | None]:
    return {"signatures": plot_signature_grid(results.curves("signatures"))}


def plot_signature_grid(curves: Sequence[Curve]) -> Figure | None:
    """Plot pair accuracy by angle with one panel per curve, excluding failed probes."""
    return plot_grid(
        build_panels(list(map(mask_failed_probes, curves)), [PAIR_ACCURACY]), PAIR_ACCURACY
    )


def plot_control_figure(results: ResultsView) -> dict[str, Figure | None]:
    """Plot pair accuracy with its baseline and controls, for the cells that have a control."""
    controlled_curves = [
        curve for curve in results.curves("signatures") if CONTROLS.keys() & curve.provenance.parts
    ]
    panels = build_panels(list(map(mask_failed_probes, controlled_curves)), [PAIR_ACCURACY])
    return {"controls": plot_grid(panels, PAIR_ACCURACY, ["main", "baseline", "control"])}


def plot_metric_figures(results: ResultsView) -> dict[str, Figure | None]:
    """Plot one grid per encoder metric. Loss scales differ by method, so they share no y axis."""
    panels = build_panels(results.curves("signatures"), ENCODER_METRICS)
    return {
        f"signatures_{metric.name}": plot_grid(
            panels, metric, share_y_in_rows=metric.name != "loss"
        )
        for metric in ENCODER_METRICS
    }
