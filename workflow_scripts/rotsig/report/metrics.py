"""Display names and descriptions of metrics. Planning imports this, so it loads no library."""

from typing import NamedTuple

from rotsig.controls.base import Control
from rotsig.controls.standard import FROZEN_CONTROL


class ReferenceLine(NamedTuple):
    """A stored metric that is plotted for comparison with another metric.

    Attributes:
        title: The legend label. "{start}" is replaced by the encoder's name before pretraining.
        is_baseline: If False, the line is plotted only where controls are requested.
    """

    metric_name: str
    title: str
    color: str
    linestyle: str
    is_baseline: bool = True

    @classmethod
    def from_control(
        cls, control: Control, metric_name: str, is_baseline: bool = True
    ) -> "ReferenceLine":
        """Return a line for `metric_name` with the title, color and line style of `control`."""
        return cls(metric_name, control.title, control.color, control.linestyle, is_baseline)


class MetricSpec(NamedTuple):
    """How the report presents the stored metric `name`.

    Attributes:
        reference_lines: Of several lines with the same title, only the first that a curve has is
            plotted.
        legend_label: The label of the metric's main line.
    """

    name: str
    title: str
    description: str = ""
    reference_lines: tuple[ReferenceLine, ...] = ()
    legend_label: str = "After pretraining"


def build_metric_with_baseline(
    name: str,
    title: str,
    description: str,
    *extra_lines: ReferenceLine,
    baseline_suffix: str = "start",
) -> MetricSpec:
    """Return a spec whose first reference line is the metric before pretraining.

    That baseline is stored as `<name>_<baseline_suffix>`. `extra_lines` follow it.
    """
    return MetricSpec(
        name,
        title,
        description,
        (ReferenceLine.from_control(FROZEN_CONTROL, f"{name}_{baseline_suffix}"), *extra_lines),
    )


MATCH_AUC = build_metric_with_baseline(
    "match_auc",
    "Matching (AUC)",
    "How often the encoder finds a test image more like its own rotation than two different images "
    "are like each other. Chance is 0.5.",
)
CLASS_ACCURACY = build_metric_with_baseline(
    "class_accuracy",
    "Class accuracy",
    "The share of upright test images whose most similar training image is of their class.",
)
ENCODER_METRICS = (
    MATCH_AUC,
    build_metric_with_baseline(
        "retrieval",
        "Retrieval",
        "The share of rotated test images that are most like their own upright image.",
    ),
    CLASS_ACCURACY,
    build_metric_with_baseline(
        "linear_accuracy",
        "Linear class accuracy",
        "The share of upright test images that a linear classifier puts in their class.",
    ),
    MetricSpec("loss", "Pretraining loss", "The mean loss of pretraining's last epoch."),
)
