"""A control repeats a point with one stage changed, to isolate the cause of its result."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal, cast

if TYPE_CHECKING:
    from torch import Tensor

    from rotsig.transforms.geometry import VisibilityFunction
    from rotsig.transforms.pairs import PairTransform

type IndexFilter = Callable[[Tensor], Tensor]

CONTROL_STAGES = ("pretraining", "views", "pairs")


@dataclass(frozen=True)
class Control:
    """A `transform` of one `stage` of the measurement, and how the report presents it.

    The `transform` maps, for each `stage`:

    - pretraining: the training indices to those that are pretrained on, which may be none;
    - views: each pixel's y and x, relative to the image center, to whether it is visible;
    - pairs: the probe's Pairs and the image count to modified Pairs.

    Attributes:
        title: The label in a legend. `{start}` stands for the encoder before pretraining.
        condition: The opening clause of a sentence about the control; may also contain `{start}`.
        conclusion_if_removed: What follows if the angle response vanishes under the control.
        conclusion_if_kept: What follows if the angle response persists.
        allows_chance_accuracy: Whether a probe at chance is a valid result, not a failed training.
    """

    name: str
    stage: Literal["pretraining", "views", "pairs"]
    transform: IndexFilter | VisibilityFunction | PairTransform
    title: str
    condition: str
    conclusion_if_removed: str = ""
    conclusion_if_kept: str = ""
    color: str = "black"
    linestyle: str = "--"
    allows_chance_accuracy: bool = False

    def __post_init__(self) -> None:
        if self.stage not in CONTROL_STAGES:
            raise ValueError(
                f"Control {self.name!r}: stage is {self.stage!r}, but must be one of "
                f"{', '.join(CONTROL_STAGES)}."
            )


def select_train_indices(control: Control | None, train_indices: Tensor) -> Tensor:
    """Return the subset of `train_indices` that is pretrained on under `control`."""
    if control and control.stage == "pretraining":
        return cast("IndexFilter", control.transform)(train_indices)
    return train_indices


def get_pixel_filter(control: Control | None) -> VisibilityFunction | None:
    """Return the `transform` of a control of the stage 'views', and None for any other."""
    return (
        cast("VisibilityFunction", control.transform)
        if control and control.stage == "views"
        else None
    )


def get_pair_transform(control: Control | None) -> PairTransform | None:
    """Return the `transform` of a control of the stage 'pairs', and None for any other."""
    return (
        cast("PairTransform", control.transform) if control and control.stage == "pairs" else None
    )
