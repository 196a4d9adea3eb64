"""Conversion of pixel values of any dtype to uint8, with one scale for a whole dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np
from numpy.typing import NDArray

# Integers, floats, or 8-bit data that was multiplied by 256 or 257 and saved as 16-bit integers.
ValueKind = Literal["whole", "real", "widened"]

AIR_HOUNSFIELD_RANGE = -1100, -900
_SAMPLE_SIZE = 16_384  # an array with at least this many values is subsampled
_MIN_RANGE_FRACTION = 1 / 8  # a scale is used only if the data spans this fraction of it


class IntensityRange(NamedTuple):
    """The extreme values of an image or a dataset.

    Attributes:
        lowest_two: The minimum and the next larger value.
        highest_two: The value below the maximum, and the maximum.
        trimmed_range: The 0.1% and 99.9% quantiles.
    """

    kind: ValueKind
    lowest_two: tuple[float, float]
    highest_two: tuple[float, float]
    trimmed_range: tuple[float, float]


@dataclass(frozen=True)
class IntensityScale:
    """A linear map of `low` to 0 (black) and of `high` to 255 (white).

    If `bit_depth` is nonzero, the values are integers of that depth, and the map keeps their eight
    most significant bits.
    """

    low: float
    high: float
    bit_depth: int = 0

    def to_uint8(self, values: NDArray) -> NDArray[np.uint8]:
        if self.bit_depth:
            return (values >> (self.bit_depth - 8)).clip(0, 255).astype(np.uint8)
        return rescale_to_uint8(values, self.low, self.high)


def rescale_to_uint8(values: NDArray, low: float, high: float) -> NDArray[np.uint8]:
    """Map [`low`, `high`] linearly to [0, 255]. Values outside it are clipped; NaN becomes 0."""
    with np.errstate(over="ignore"):  # the nodata value is often the most negative float
        scaled = (values.astype(np.float32) - low) * (255 / ((high - low) or 1))
    return np.nan_to_num(scaled).clip(0, 255).round().astype(np.uint8)


def find_nodata_pixels(values: NDArray, nodata: float | None) -> NDArray[np.bool_] | None:
    """Return a mask of the values that equal `nodata` or are not finite.

    Return None if neither is possible, that is, for integer `values` when `nodata` is None.
    """
    non_finite = ~np.isfinite(values) if values.dtype.kind == "f" else None
    if nodata is None:
        return non_finite
    with np.errstate(over="ignore"):
        return values == nodata if non_finite is None else non_finite | (values == nodata)


def compute_intensity_range(values: NDArray, nodata: float | None = None) -> IntensityRange | None:
    """Return the range of the finite values other than `nodata`, or None if there are none.

    The minimum and maximum are exact. The other statistics of a large array come from a subsample.
    """
    missing = find_nodata_pixels(values, nodata)
    valid = values[~missing] if missing is not None and missing.any() else values.ravel()
    if not valid.size:
        return None
    low, high = float(valid.min()), float(valid.max())
    # The stride is coprime to 2, 3 and 4, so the sample includes every band.
    sample = np.sort(valid[:: valid.size // _SAMPLE_SIZE * 6 + 1])
    interior = sample[(sample > low) & (sample < high)]
    second_lowest, second_highest = (
        (float(interior[0]), float(interior[-1])) if interior.size else (high, low)
    )
    kind: ValueKind = "real" if valid.dtype.kind == "f" else "whole"
    # Widened data is detected by its low byte, which works for dark images too.
    is_16_bit = kind == "whole" and interior.size and low >= 0 and 255 < high < 2**16
    if is_16_bit and not ((sample % 257).any() and (sample % 256).any()):
        kind = "widened"
    trim_count = len(sample) // 1000
    return IntensityRange(
        kind,
        (low, second_lowest),
        (second_highest, high),
        (float(sample[trim_count]), float(sample[-1 - trim_count])),
    )


def merge_intensity_ranges(intensity_ranges: Sequence[IntensityRange]) -> IntensityRange:
    """Return the range that covers all `intensity_ranges`, with the most general of their kinds."""
    lowest = np.unique([entry.lowest_two for entry in intensity_ranges]).tolist()
    highest = np.unique([entry.highest_two for entry in intensity_ranges]).tolist()
    kinds = {entry.kind for entry in intensity_ranges}
    return IntensityRange(
        "real" if "real" in kinds else "whole" if "whole" in kinds else "widened",
        (lowest[0], lowest[:2][-1]),
        (highest[-2:][0], highest[-1]),
        (
            min(entry.trimmed_range[0] for entry in intensity_ranges),
            max(entry.trimmed_range[1] for entry in intensity_ranges),
        ),
    )


def select_intensity_scales(
    intensity_ranges: Sequence[IntensityRange],
) -> dict[ValueKind, IntensityScale]:
    """Return the scale for each value kind in a dataset, given the range of each image.

    Integers and floats share one scale. Widened data and floats of at most 1 have separate scales.
    """
    kinds = {entry.kind for entry in intensity_ranges}
    range_by_kind = {
        kind: merge_intensity_ranges([entry for entry in intensity_ranges if entry.kind == kind])
        for kind in kinds
    }
    scales = {kind: select_intensity_scale(merged) for kind, merged in range_by_kind.items()}
    if {"whole", "real"} <= kinds and scales["real"].high > 1:
        scales["whole"] = scales["real"] = select_intensity_scale(
            merge_intensity_ranges([range_by_kind["whole"], range_by_kind["real"]])
        )
    return scales


def select_intensity_scale(intensity_range: IntensityRange) -> IntensityScale:
    """Return the conventional scale for the values: [0, 1], [0, 255] or [0, 2**bit_depth - 1].

    If the data exceeds that scale, or spans less than `_MIN_RANGE_FRACTION` of it, return a scale
    from the data's minimum to its maximum instead. Outliers are ignored.
    """
    if intensity_range.kind == "widened":
        return IntensityScale(0, 2**16 - 1, 16)
    low, high = _exclude_outliers(intensity_range)
    bit_depth = max(8, int(max(high, 0)).bit_length())
    if high <= 1:
        conventional = IntensityScale(0, 1)
    elif intensity_range.kind == "whole" and bit_depth <= 16:
        conventional = IntensityScale(0, 2**bit_depth - 1, bit_depth)
    else:
        conventional = IntensityScale(0, 255)
    is_suitable = (
        low >= 0
        and high <= conventional.high
        and high - low >= _MIN_RANGE_FRACTION * conventional.high
    )
    return conventional if is_suitable or low == high else IntensityScale(low, high)


def _exclude_outliers(intensity_range: IntensityRange) -> tuple[float, float]:
    """Return (low, high) without an isolated fill value, such as -9999, and without hot pixels."""
    low, second_lowest = intensity_range.lowest_two
    second_highest, high = intensity_range.highest_two
    if (interior_width := second_highest - second_lowest) > 0:
        is_ct_padding = low < AIR_HOUNSFIELD_RANGE[0] <= second_lowest <= AIR_HOUNSFIELD_RANGE[1]
        is_fill_value = is_ct_padding or (low and second_lowest - low > 2 * interior_width)
        low = second_lowest if is_fill_value else low
        high = second_highest if high - second_highest > 2 * interior_width else high
    trimmed_low, trimmed_high = intensity_range.trimmed_range
    has_hot_pixels = 0 < trimmed_high - trimmed_low < _MIN_RANGE_FRACTION * (high - low)
    return intensity_range.trimmed_range if has_hot_pixels else (low, high)
