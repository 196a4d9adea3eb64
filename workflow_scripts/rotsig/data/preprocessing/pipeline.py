"""Preprocessing of one image and its masks.

All images of a dataset use the same `PipelineParameters`, which are inferred from the
`DatasetStatistics` of all of them.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rotsig.data.intensity import (
    IntensityRange,
    IntensityScale,
    ValueKind,
    compute_intensity_range,
    find_nodata_pixels,
    select_intensity_scale,
    select_intensity_scales,
)
from rotsig.data.items import DatasetIndex, DatasetItem, Raster, resolve_band_indices
from rotsig.data.masks import (
    MaskStatistics,
    composite_on_background,
    compute_foreground_mask,
    decode_label_ids,
    find_unique_ids,
    find_void_id,
)
from rotsig.data.preprocessing.descriptors import compute_dct_coefficients
from rotsig.data.preprocessing.resize import (
    apply_exif_orientation,
    compute_resize_window,
    exceeds_center_crop,
    needs_reorientation,
    resize_image,
    resize_mask,
)
from rotsig.errors import RotsigError


@dataclass(frozen=True)
class PipelineParameters:
    """The preprocessing choices that apply to a whole dataset.

    Attributes:
        scales: The conversion to 8 bits for each kind of value.
        alpha_is_band: Whether a band that is tagged as alpha holds data instead of transparency.
        letterbox: Whether to pad images with black, because a center crop would cut off a mask.
    """

    scales: dict[ValueKind, IntensityScale] = field(default_factory=dict)
    alpha_is_band: bool = False
    letterbox: bool = False


class MaskProperties(NamedTuple):
    """Measurements of one item's masks before resizing."""

    ids: set[int]
    void_id: int | None
    foreground_fraction: float
    exceeds_crop: bool  # whether any foreground lies outside the center crop
    expected_area: float  # the foreground area in output pixels, if resizing loses none


class PreprocessedItem(NamedTuple):
    """One preprocessed image and mask, with the measurements that `DatasetStatistics` collects.

    `translucent_fraction` is the fraction of pixels whose alpha is neither 0 nor the maximum, or
    None if there is no alpha band. `dct_coefficients` describe the image before resizing, so that
    the copies found do not depend on the image size.
    """

    image: NDArray[np.uint8]
    dct_coefficients: bytes
    original_shape: tuple[int, int]
    intensity_range: IntensityRange | None
    translucent_fraction: float | None
    mask: NDArray[np.bool_] | None = None
    mask_properties: MaskProperties | None = None


@dataclass
class DatasetStatistics:
    """Measurements accumulated over the items preprocessed so far."""

    dct_coefficients: bytearray = field(default_factory=bytearray)
    original_shapes: set[tuple[int, int]] = field(default_factory=set)
    intensity_ranges: list[IntensityRange] = field(default_factory=list)
    translucent_fractions: list[float] = field(default_factory=list)
    mask_statistics: MaskStatistics = field(default_factory=MaskStatistics)
    # The expected and the actual foreground area of each mask after resizing.
    mask_areas: list[tuple[float, int]] = field(default_factory=list)
    mask_exceeds_crop: bool = False

    def add_item(self, item: PreprocessedItem) -> None:
        self.dct_coefficients += item.dct_coefficients
        self.original_shapes.add(item.original_shape)
        if item.intensity_range:
            self.intensity_ranges.append(item.intensity_range)
        if item.translucent_fraction is not None:
            self.translucent_fractions.append(item.translucent_fraction)
        if (properties := item.mask_properties) and item.mask is not None:
            self.mask_statistics.ids |= properties.ids
            self.mask_statistics.void_id = self.mask_statistics.void_id or properties.void_id
            self.mask_statistics.foreground_fractions.append(properties.foreground_fraction)
            self.mask_areas.append((properties.expected_area, int(np.count_nonzero(item.mask))))
            self.mask_exceeds_crop |= properties.exceeds_crop

    def infer_parameters(self) -> PipelineParameters:
        """Return the parameters that suit all items added so far."""
        # Transparency is mostly binary. A near-infrared band, which GDAL tags as alpha, is not.
        alpha_is_band = sum(self.translucent_fractions) > len(self.translucent_fractions) / 2
        return PipelineParameters(
            select_intensity_scales(self.intensity_ranges), alpha_is_band, self.mask_exceeds_crop
        )


def preprocess_item(
    item: DatasetItem, dataset_index: DatasetIndex, image_size: int, parameters: PipelineParameters
) -> PreprocessedItem:
    """Decode `item`, and convert it to an upright 8-bit square with a side of `image_size` pixels.

    The item's masks are merged into one binary mask, and resized with the image. `dataset_index`
    supplies the selected bands and the foreground ids.

    Raises:
        RotsigError: If the image or a mask is unreadable, or if they do not align. The caller
            prefixes the message with the item's name.
    """
    raster = item.load_image()
    pixels, intensity_range, translucent_fraction = _convert_to_uint8(
        raster, dataset_index.bands, parameters
    )
    pixels = apply_exif_orientation(pixels, raster.orientation)
    shape = pixels.shape[0], pixels.shape[1]
    window = compute_resize_window(
        shape, raster.pixel_aspect_ratio, image_size, parameters.letterbox
    )
    preprocessed = PreprocessedItem(
        resize_image(pixels, window),
        compute_dct_coefficients(pixels),
        shape,
        intensity_range,
        translucent_fraction,
    )
    if not item.mask_loaders:
        return preprocessed
    try:
        masks = [load_mask() for load_mask in item.mask_loaders]
    except RotsigError as error:
        raise RotsigError(f"its mask {error}") from error
    label_maps = [
        _align_mask(decode_label_ids(mask, dataset_index.foreground_ids), mask, raster)
        for mask in masks
    ]
    foreground = np.logical_or.reduce(
        [compute_foreground_mask(ids, dataset_index.foreground_ids) for ids in label_maps]
    )
    id_sets, area = [find_unique_ids(ids) for ids in label_maps], np.count_nonzero(foreground)
    mask_properties = MaskProperties(
        set().union(*id_sets),
        next(filter(None, map(find_void_id, id_sets)), None),
        area / foreground.size,
        exceeds_center_crop(foreground, raster.pixel_aspect_ratio),
        area * window.area_scale_factor,
    )
    return preprocessed._replace(
        mask=resize_mask(foreground, window), mask_properties=mask_properties
    )


def _convert_to_uint8(
    raster: Raster, bands: Sequence[int], parameters: PipelineParameters
) -> tuple[NDArray[np.uint8], IntensityRange | None, float | None]:
    """Select `bands`, remove transparency, and scale the values to uint8 with 0 as black.

    Returns:
        The pixels, the intensity range (None for uint8 input) and the fraction of translucent
        pixels (None without an alpha band).
    """
    values, intensity_range, translucent_fraction = raster.values, None, None
    band_indices = resolve_band_indices(values.shape[2], tuple(bands))
    has_transparency = raster.has_alpha and not bands
    if bands:
        values = values[..., band_indices]
    if has_transparency:
        alpha = values[..., -1]
        translucent_fraction = np.count_nonzero((alpha > 0) & (alpha < alpha.max())) / alpha.size
        has_transparency = not parameters.alpha_is_band
    if values.dtype != np.uint8:
        values = values[..., :-1] if has_transparency else values
        values = values.astype(np.int32) if values.itemsize == 1 else values
        intensity_range = raster.intensity_range or compute_intensity_range(values, raster.nodata)
        scale = (
            parameters.scales.get(intensity_range.kind) or select_intensity_scale(intensity_range)
            if intensity_range
            else IntensityScale(0, 1)
        )
        nodata_pixels, values = find_nodata_pixels(values, raster.nodata), scale.to_uint8(values)
        if nodata_pixels is not None:
            values[nodata_pixels] = 255 * raster.is_inverted
    elif has_transparency:
        values = composite_on_background(values, "white")
    return 255 - values if raster.is_inverted else values, intensity_range, translucent_fraction


def _align_mask(ids: NDArray, mask: Raster, image: Raster) -> NDArray:
    """Rescale (if `mask` allows it) and reorient the mask's `ids` to match the upright `image`.

    If only one of `mask` and `image` has an EXIF orientation, the mask may have been annotated in
    either orientation, and only the shapes can distinguish them.

    Raises:
        RotsigError: If no orientation gives the image's shape, or if two different ones do.
    """
    shape = apply_exif_orientation(image.values, image.orientation).shape[:2]
    if mask.allow_rescaling and ids.shape[0] * shape[1] == ids.shape[1] * shape[0]:
        nearest_indices = (
            (2 * np.arange(new_size) + 1) * old_size // (2 * new_size)
            for old_size, new_size in zip(ids.shape, shape, strict=True)
        )
        ids = ids[np.ix_(*nearest_indices)]
    orientations = {
        raster.orientation if needs_reorientation(raster.orientation) else 1
        for raster in (mask, image)
    }
    candidates = [
        oriented
        for orientation in orientations
        if (oriented := apply_exif_orientation(ids, orientation)).shape == shape
    ]
    if len(candidates) > 1 and not np.array_equal(candidates[0], candidates[1]):
        tagged = "the mask" if not needs_reorientation(image.orientation) else "the image"
        raise RotsigError(
            f"only {tagged} has this EXIF orientation tag, so the alignment of the mask with the "
            "image is ambiguous; save both upright and without the tag"
        )
    if not candidates:
        image_size, mask_size = (f"{size[1]} x {size[0]}" for size in (shape, ids.shape))
        raise RotsigError(f"is {image_size} pixels, but its mask is {mask_size}")
    return candidates[0]
