"""Angle grids, and the order in which their angles are computed."""

import math
from functools import cache
from typing import Annotated

from pydantic import AfterValidator, BeforeValidator

from rotsig.settings.fields import FrozenModel, PositiveReal, RawConfig, Real

MAX_ANGLE_COUNT = 36_001
# Angles are rounded so that 0.1 * 3 from one grid and 0.3 from another are the same point.
ANGLE_DECIMALS = 6


class AngleRange(FrozenModel):
    """Evenly spaced angles in degrees, from `start` up to but excluding `stop`."""

    start: Real = 0
    stop: Real = 360
    step: PositiveReal


def _expand_ranges(value: object) -> object:
    """Expand a range, or a list of ranges and single angles, to a flat list of angles.

    A value of any other type is returned unchanged, for pydantic to validate.
    """
    if not isinstance(value, dict | list | tuple):
        return value
    angles: list[object] = []
    for item in [value] if isinstance(value, dict) else value:
        angles += _expand_range(item) if isinstance(item, dict) else [item]
        if len(angles) > 2 * MAX_ANGLE_COUNT:
            raise ValueError(f"the list has over {MAX_ANGLE_COUNT:,} angles. Use larger steps.")
    return angles


def _expand_range(raw_range: RawConfig) -> list[float]:
    """Validate `raw_range` as an AngleRange and return its angles."""
    grid = AngleRange.model_validate(raw_range)
    step_count = round((grid.stop - grid.start) / grid.step, ANGLE_DECIMALS)
    if step_count > MAX_ANGLE_COUNT:
        raise ValueError(f"the grid has over {MAX_ANGLE_COUNT:,} angles. Use a larger step.")
    return [grid.start + index * grid.step for index in range(math.ceil(step_count))]


def _normalize_angles(angles: tuple[float, ...]) -> tuple[float, ...]:
    """Round, deduplicate and sort `angles`; raise ValueError if their count or range is invalid."""
    # Adding 0.0 converts -0.0 to 0.0.
    normalized = tuple(sorted({round(angle, ANGLE_DECIMALS) + 0.0 for angle in angles}))
    if not 0 < len(normalized) <= MAX_ANGLE_COUNT:
        raise ValueError(
            f"got {len(normalized)} angles. Give 1 to {MAX_ANGLE_COUNT:,}; stop is excluded."
        )
    if out_of_range := [angle for angle in normalized if not 0 <= angle <= 360]:
        raise ValueError(
            "angles must be from 0 to 360 degrees. "
            f"Write {out_of_range[0]:g} as {out_of_range[0] % 360:g}."
        )
    return normalized


Angles = Annotated[
    tuple[Real, ...], BeforeValidator(_expand_ranges), AfterValidator(_normalize_angles)
]


@cache
def order_coarse_to_fine(angles: tuple[float, ...]) -> tuple[float, ...]:
    """Permute the sorted `angles` by bit-reversed index.

    Any contiguous slice of the result then covers the range of `angles` about evenly.
    """
    bit_count = len(angles).bit_length()
    indices = sorted(range(len(angles)), key=lambda index: f"{index:0{bit_count}b}"[::-1])
    return tuple(angles[index] for index in indices)
