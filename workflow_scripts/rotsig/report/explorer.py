"""Serialization of a panel grid for the report's interactive explorer (templates/explorer.js)."""

import math
from base64 import b64encode

import numpy as np
from numpy.typing import ArrayLike

from rotsig.report.panels import Trace, get_angle_limits
from rotsig.report.sections import PanelGrid

# Limits on the number of embedded values, so that the page opens in seconds. Primary traces are
# the main traces of the first metric; all others are secondary. Above its limit, a trace keeps
# only its mean over seeds, at evenly spaced angles.
_MAX_PRIMARY_VALUES = 3_000_000
_MAX_SECONDARY_VALUES = 1_000_000


def serialize_grid(grid: PanelGrid) -> dict[str, object]:
    """Return the JSON-serializable data of `grid`, downsampled if it exceeds the size limits.

    Each distinct array of angles is stored once, in "axes", and traces refer to it by index.
    """
    metrics = [
        metric
        for metric in grid.metrics
        if any(metric.name in panel.traces for panel in grid.panels)
    ]
    named_traces = [
        (metric_name, trace)
        for panel in grid.panels
        for metric_name, traces in panel.traces.items()
        for trace in traces
    ]

    def is_primary(metric_name: str, trace: Trace) -> bool:
        return metric_name == metrics[0].name and trace.kind == "main"

    strides = {
        primary: _compute_stride(
            [trace for name, trace in named_traces if is_primary(name, trace) == primary],
            max_values,
        )
        for primary, max_values in [(True, _MAX_PRIMARY_VALUES), (False, _MAX_SECONDARY_VALUES)]
    }
    axis_indices: dict[bytes, int] = {}

    def serialize_trace(metric_name: str, trace: Trace) -> dict[str, object]:
        """Return the data of `trace`, and register its angles in `axis_indices`."""
        stride = strides[is_primary(metric_name, trace)]
        values = trace.mean[::stride] if stride else trace.values
        angle_bytes = trace.angles[:: stride or 1].astype(float).tobytes()
        return {key: getattr(trace, key) for key in ("title", "color", "linestyle", "kind")} | {
            "axisIndex": axis_indices.setdefault(angle_bytes, len(axis_indices)),
            "seeds": [] if stride else trace.seeds.tolist(),
            "values": _encode_floats(values),
            "failedAngles": list(trace.failed_angles),
        }

    panels = [
        {
            "name": " / ".join(filter(None, [panel.row_title, " ".join(panel.column_titles)])),
            "traces": {
                metric_name: [serialize_trace(metric_name, trace) for trace in traces]
                for metric_name, traces in panel.traces.items()
            },
            "details": list(panel.details.items()),
            "losses": [[angle, _encode_floats(losses)] for angle, losses in panel.losses.items()],
        }
        for panel in grid.panels
    ]
    return {
        "metrics": [
            {"name": metric.name, "title": metric.title, "description": metric.description}
            for metric in metrics
        ],
        "axes": [np.frombuffer(angle_bytes).tolist() for angle_bytes in axis_indices],
        "angleLimits": get_angle_limits(trace for _, trace in named_traces),
        "isDownsampled": any(strides.values()),
        "panels": panels,
    }


def _compute_stride(traces: list[Trace], max_values: int) -> int:
    """Return the stride over angles at which the means of `traces` fit in `max_values`.

    Return 0 if the values of every seed at every angle fit, so that no downsampling is needed.
    """
    if sum(trace.values.size for trace in traces) <= max_values:
        return 0
    return math.ceil(sum(len(trace.angles) for trace in traces) / max_values)


def _encode_floats(values: ArrayLike) -> str:
    """Return `values` as base64-encoded little-endian float32, in row-major order."""
    return b64encode(np.asarray(values, "<f4").tobytes()).decode()
