"""Decoding of segmentation masks to label ids, and of label ids to a binary foreground."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rotsig.data.items import Raster
from rotsig.errors import RotsigError, format_list
from rotsig.settings.sources import COLOR_ID_OFFSET, format_mask_id

NOISE_GRAY_LEVELS = 16  # the error that compression and resizing add to a mask's uniform regions
_VOID_IDS = {255, 65535}
_VOC_VOID_COLOR = 224, 224, 192  # PASCAL VOC's palette marks id 255 as void with this color
_MAX_FOREGROUND_FRACTION = 0.98


def composite_on_background(values: NDArray, color: str) -> NDArray[np.uint8]:
    """Composite 8-bit gray or RGB `values` with an alpha band over `color`, and return RGB."""
    image = Image.fromarray(values).convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, color), image))[..., :3]


def find_uniform_blocks(ids: NDArray) -> NDArray[np.bool_]:
    """Return whether each 2 x 2 block holds a single value, with shape (height - 1, width - 1)."""
    corner = ids[:-1, :-1]
    return (corner == ids[1:, :-1]) & (corner == ids[:-1, 1:]) & (corner == ids[1:, 1:])


def encode_pixel_ids(values: NDArray) -> NDArray:
    """Reduce (height, width, bands) `values` to one id per pixel.

    In 8-bit RGB, a gray pixel's id is its level, and a colored pixel's is `COLOR_ID_OFFSET` plus
    0xRRGGBB. In any other format, the id is the maximum over the bands.
    """
    if values.shape[2] == 1:
        return values[..., 0]
    if values.shape[2] != 3 or values.dtype != np.uint8:
        return values.max(axis=2)
    red, green, blue = np.moveaxis(values, 2, 0)
    if (is_gray := (red == green) & (green == blue)).all():
        return red
    packed_colors = values.astype(np.int32) @ np.array([65536, 256, 1], np.int32)
    return np.where(is_gray, red, COLOR_ID_OFFSET + packed_colors)


def get_display_values(raster: Raster) -> NDArray:
    """Return a mask's values as a viewer displays them, with transparent and nodata pixels as 0."""
    values = raster.values
    if values.dtype == bool:
        return values.astype(np.uint8)
    if raster.has_alpha:
        return (
            composite_on_background(values, "black")
            if values.dtype == np.uint8
            else values[..., :-1]
        )
    if raster.is_inverted and values.dtype == np.uint8:
        return 255 - values
    if raster.nodata is not None:
        values = np.where(values == raster.nodata, 0, values)
    return np.nan_to_num(values) if values.dtype.kind == "f" else values


def decode_label_ids(raster: Raster, foreground_ids: Collection[int] = ()) -> NDArray:
    """Return the label id of each pixel of a mask, with shape (height, width).

    A mask with compression noise or soft edges is quantized to its few underlying levels; a level
    close to one of `foreground_ids` gets that id. If `foreground_ids` is empty, PASCAL VOC's void
    id becomes 0.
    """
    values = get_display_values(raster)
    if raster.palette_indices is not None and _are_indices_ids(raster.palette_indices, values):
        ids = raster.palette_indices
        has_voc_void = not foreground_ids and (values[ids == 255][:1] == _VOC_VOID_COLOR).all()
        return np.where(ids == 255, 0, ids) if has_voc_void else ids
    gray = values[..., 0] if values.shape[2] == 1 else np.maximum.reduce(np.moveaxis(values, 2, 0))
    peak = gray.max().item()
    if gray.dtype.kind == "f":
        if peak <= 1 and (gray % 1).any():
            return _quantize_levels(gray * 255, 255, foreground_ids)
        return gray.round().astype(np.int64)
    if peak > 0 and (raster.is_lossy or _has_soft_edges(gray, peak)):
        return _quantize_levels(gray, peak, foreground_ids)
    return encode_pixel_ids(values)


def _are_indices_ids(palette_indices: NDArray, colors: NDArray) -> bool:
    """Return whether a mask's palette indices, and not its `colors`, are the label ids.

    They are not if all colors are gray (a gray palette may be in any order), or if black has an
    index other than 0.
    """
    is_black = ~colors.any(axis=2)
    return bool(np.ptp(colors, axis=2).any() and not palette_indices[is_black].any())


def _has_soft_edges(gray: NDArray, peak: int) -> bool:
    """Return whether `gray` is one level near `peak` with noise or blurred edges, not many ids."""
    if peak < 240 or not ((gray >= peak / 2) & (gray < peak)).any():
        return False
    is_dark = (gray > 0) & (gray < peak / 2)
    if len(np.unique(gray)) <= (4 if is_dark.mean() < 0.01 else 8):
        return False
    is_near_peak = gray >= peak - peak // NOISE_GRAY_LEVELS
    is_intermediate = ((gray > peak // NOISE_GRAY_LEVELS) & ~is_near_peak)[:-1, :-1]
    # Intermediate levels form gradients at a blurred edge, but uniform regions if they are ids.
    is_gradient = (find_uniform_blocks(gray) & is_intermediate).sum() <= 0.2 * is_intermediate.sum()
    return bool(is_gradient and is_near_peak.sum() >= 0.25 * (gray >= peak / 2).sum())


def find_plateau_levels(gray: NDArray, peak: float) -> list[int]:
    """Return the sorted levels, between black and `peak`, of a noisy mask's uniform regions."""
    is_intermediate = (gray > 1.5 * NOISE_GRAY_LEVELS) & (gray < 0.75 * peak)
    if is_intermediate.sum() < NOISE_GRAY_LEVELS or peak > 255:
        return []
    from scipy.ndimage import morphological_gradient

    is_uniform = morphological_gradient(gray, size=3) <= NOISE_GRAY_LEVELS
    plateau_values = gray[is_intermediate & is_uniform].astype(np.intp)
    histogram = np.bincount(plateau_values, minlength=256)
    unassigned_count = is_intermediate.sum()
    levels: list[int] = []
    while True:
        window_counts = np.convolve(histogram, np.ones(NOISE_GRAY_LEVELS - 3, int), "same")
        if window_counts.max() < max(NOISE_GRAY_LEVELS, 0.15 * unassigned_count):
            return sorted(levels)
        is_near_mode = np.abs(plateau_values - window_counts.argmax()) <= NOISE_GRAY_LEVELS // 2
        level = int(np.median(plateau_values[is_near_mode]))
        levels.append(level)
        histogram[max(0, level - NOISE_GRAY_LEVELS) : level + NOISE_GRAY_LEVELS] = 0
        distances = np.abs(gray[is_intermediate].astype(int) - level)
        unassigned_count -= (distances <= NOISE_GRAY_LEVELS).sum()


def _quantize_levels(gray: NDArray, peak: int, foreground_ids: Collection[int]) -> NDArray:
    """Round each pixel to the nearest of 0, the plateau levels and `peak`.

    A nonzero level within `NOISE_GRAY_LEVELS` of one of `foreground_ids` is replaced by that id.
    """
    levels = np.array([0, *find_plateau_levels(gray, peak), peak])
    level_ids = [
        next((i for i in foreground_ids if i and abs(i - level) <= NOISE_GRAY_LEVELS), level)
        for level in levels[1:]
    ]
    if len(levels) == 2:
        return (gray >= peak / 2) * np.array(level_ids[0], np.min_scalar_type(level_ids[0]))
    return np.array([0, *level_ids])[np.digitize(gray, (levels[1:] + levels[:-1]) / 2)]


def compute_foreground_mask(ids: NDArray, foreground_ids: Sequence[int]) -> NDArray[np.bool_]:
    """Return where `ids` is one of `foreground_ids` or, if that is empty, where it is positive."""
    return np.isin(ids, foreground_ids) if foreground_ids else ids > 0


def find_unique_ids(ids: NDArray) -> set[int]:
    """Return the distinct values of `ids`. For speed, it sorts only the start of each run."""
    flat = ids.ravel()
    return {flat[0].item(), *np.unique(flat[1:][flat[1:] != flat[:-1]]).tolist()}


def find_void_id(ids: set[int]) -> int | None:
    """Return the largest id if it resembles an ignore index: 255 or 65535, above small ids."""
    *lower_ids, largest_id = [0, *sorted(i for i in ids if i > 0)]
    is_void = (
        largest_id in _VOID_IDS
        and len(lower_ids) > 1
        and lower_ids[1] < 32
        and lower_ids[-1] < largest_id - 5
    )
    return largest_id if is_void else None


@dataclass
class MaskStatistics:
    """Statistics of a dataset's masks before resizing."""

    ids: set[int] = field(default_factory=set)
    void_id: int | None = None
    foreground_fractions: list[float] = field(default_factory=list)  # one per mask

    def validate_foreground(self, foreground_ids: Sequence[int]) -> None:
        """Raise RotsigError if the masks are all empty, nearly full, or ambiguous.

        They are ambiguous if they contain a possible void id and `foreground_ids` is empty.
        """
        id_list = format_list([format_mask_id(i) for i in sorted(self.ids)], 20)
        ids_message = f"The masks hold the ids {id_list}."
        hint = "Name the ids of the objects with 'foreground', as in --foreground 1 2."
        if not any(self.foreground_fractions):
            raise RotsigError(
                f"Every mask is empty. {ids_message} {hint * (len(self.ids) > 1)}".strip()
            )
        if np.mean(self.foreground_fractions) > _MAX_FOREGROUND_FRACTION:
            raise RotsigError(
                "Every mask is full, or nearly: the mean foreground fraction exceeds "
                f"{_MAX_FOREGROUND_FRACTION:.0%}. {ids_message} {hint}"
            )
        if self.void_id and not foreground_ids:
            raise RotsigError(
                f"{ids_message} {self.void_id} may be an object, or a border that is to be "
                f"ignored. {hint}"
            )
