"""Heuristics that classify a raster as a mask or an image from its pixel values alone."""

from typing import Literal

import numpy as np
from numpy.typing import NDArray

from rotsig.data.items import Raster
from rotsig.data.masks import (
    NOISE_GRAY_LEVELS,
    encode_pixel_ids,
    find_plateau_levels,
    find_uniform_blocks,
    get_display_values,
)
from rotsig.settings.sources import COLOR_ID_OFFSET

# "ids" means exact label IDs on a background of 0, which only a mask has. "like a mask" is weaker
# evidence, which a logo or a saturated photograph can also give. "blank" means all zero.
Appearance = Literal["ids", "like a mask", "blank", "grey", "colour"]
MASK_APPEARANCES, IMAGE_APPEARANCES = {"ids", "like a mask"}, {"grey", "colour"}
THUMBNAIL_SIZE_PIXELS = 512  # This resolution is sufficient for classification.


def classify_appearance(raster: Raster) -> Appearance:
    """Classify `raster` as a label map, mask-like, blank, or a grayscale or color image."""
    values = get_display_values(raster)
    stride = max(1, min(values.shape[:2]) // THUMBNAIL_SIZE_PIXELS)
    values = values[::stride, ::stride]
    gray = values.max(axis=2)
    if not gray.any():
        return "blank"
    if (pixel_ids := encode_pixel_ids(values)).min() == pixel_ids.max():
        return "grey"  # A constant image counts as grayscale, whatever its color.
    if min(gray.shape) > 1 and not _is_line_drawing(values.min(axis=2)):
        if not raster.is_lossy and _has_uniform_regions(pixel_ids, values):
            is_label_map = pixel_ids.min() == 0 and pixel_ids.max() < COLOR_ID_OFFSET
            return "ids" if is_label_map else "like a mask"
        if gray.dtype == np.uint8 and _has_few_levels(gray):
            return "like a mask"
    is_color = (
        values.dtype == np.uint8 and (np.ptp(values, axis=2) > NOISE_GRAY_LEVELS).mean() > 0.5
    )
    return "colour" if is_color else "grey"


def _has_uniform_regions(pixel_ids: NDArray, values: NDArray) -> bool:
    """Return whether there are uniform regions of up to 32 IDs, or any number on a 0 background."""
    is_uniform, foreground = find_uniform_blocks(pixel_ids), (pixel_ids != 0)[:-1, :-1]
    if (
        pixel_ids.min() == 0
        and foreground.mean() < 0.8
        and is_uniform[foreground].sum() > 0.4 * foreground.sum()
    ):
        return True
    has_distinct_levels = (
        pixel_ids.min() <= NOISE_GRAY_LEVELS / 2
        or np.ptp(values, axis=(0, 1)).max() >= 4 * NOISE_GRAY_LEVELS
    )
    return bool(
        has_distinct_levels
        and is_uniform.mean() > 0.5
        and len(np.unique(pixel_ids)) <= 32
        and pixel_ids.min() >= -1
    )


def _has_few_levels(gray: NDArray[np.uint8]) -> bool:
    """Return whether `gray` is black plus one to three levels, allowing noise and soft edges."""
    peak, foreground = int(gray.max()), gray[gray > NOISE_GRAY_LEVELS].astype(int)
    if peak < 4 * NOISE_GRAY_LEVELS or foreground.size > 0.98 * gray.size:
        return False
    levels = [*find_plateau_levels(gray, peak), peak - NOISE_GRAY_LEVELS // 2]
    is_near_level = np.abs(foreground[:, None] - levels).min(axis=1) <= NOISE_GRAY_LEVELS
    return len(levels) <= 3 and is_near_level.mean() > 0.8


def _is_line_drawing(band_minimum: NDArray) -> bool:
    """Return whether an image has thin strokes on white, as sketches and handwriting do.

    `band_minimum` is each pixel's minimum over the bands.
    """
    strokes = band_minimum < 128
    edge_count = (strokes[1:] != strokes[:-1]).sum() + (strokes[:, 1:] != strokes[:, :-1]).sum()
    is_thin = 2 * strokes.sum() <= edge_count * max(3.5, min(band_minimum.shape) / 40)
    return bool(np.median(band_minimum) > 200 and is_thin)
