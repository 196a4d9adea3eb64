"""A TIFF reader based on tifffile, for any bit depth, any band count, and stacks of slices."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, BinaryIO

import numpy as np

from rotsig.data.items import MAX_CHANNELS, MAX_PIXELS, MAX_VOXELS, TOO_LARGE_MESSAGE, Raster
from rotsig.data.parallel import CachedLoader
from rotsig.errors import RotsigError

if TYPE_CHECKING:
    from tifffile import TiffPageSeries

EXTENSIONS = (".tif", ".tiff")
_ORIENTATION_TAG, _GDAL_NODATA_TAG = 274, 42113
# Values of the tag PhotometricInterpretation.
_WHITE_IS_ZERO, _RGB, _PALETTE, _YCBCR = 0, 2, 3, 6
_CMYK_AND_LAB = {5, 8}
_JPEG_COMPRESSIONS = {6, 7}


def is_tiff(leading_bytes: bytes) -> bool:
    return leading_bytes[:4] in {b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"}


def read_tiff(file: BinaryIO) -> Raster | None:
    """Decode a single-image TIFF, or return None if Pillow must convert its color space."""
    with _open_series(file) as series:
        page = series.keyframe
        is_raw_ycbcr = page.photometric == _YCBCR and page.compression not in _JPEG_COMPRESSIONS
        if is_raw_ycbcr or page.photometric in _CMYK_AND_LAB:
            return None
        if _count_slices(series, False) > 1 and set(series.axes) & set("ZT"):
            raise RotsigError(
                "is a stack of slices among single images; move stacks to a separate directory"
            )
        return _decode_slices(series, pages_are_bands=True)[0]


def create_slice_loaders(path: str, pages_are_bands: bool) -> list[Callable[[], Raster]]:
    """Return one loader per slice of a stack, or none for a single image or an unreadable file.

    If `pages_are_bands`, pages without axis metadata are bands, however many there are.
    """

    def decode_stack() -> list[Raster]:
        with _open_series(path) as series:
            return _decode_slices(series, pages_are_bands)

    try:
        with _open_series(path) as series:
            slice_count = _count_slices(series, pages_are_bands)
    except RotsigError:
        return []  # Preprocessing reports an unreadable file if it selects it.
    load_stack = CachedLoader(decode_stack)
    if slice_count <= 1:
        return []
    return [partial(lambda index: load_stack()[index], index) for index in range(slice_count)]


@contextmanager
def _open_series(file: str | BinaryIO) -> Iterator["TiffPageSeries"]:
    """Yield the first full-resolution series, not a thumbnail or an overview.

    Errors in the block are converted to RotsigError.
    """
    import tifffile

    logging.getLogger("tifffile").disabled = True
    try:
        with tifffile.TiffFile(file) as tiff_file:
            yield tiff_file.series[0]
    except RotsigError:
        raise
    except Exception as error:  # Each codec has its own exception type.
        raise RotsigError(f"is damaged or truncated ({error})") from error


def _get_band_axes(series: "TiffPageSeries", pages_are_bands: bool) -> list[int]:
    """Return the indices of the band axes.

    If the file declares none, its last unlabeled axis is used, provided that `pages_are_bands` or
    that its length is at most MAX_CHANNELS. Otherwise, that axis indexes slices.
    """
    axes = series.axes
    if declared_axes := [index for index, axis in enumerate(axes) if axis in "CS"]:
        return declared_axes
    unlabeled_axes = [index for index, axis in enumerate(axes) if axis not in "ZTYX"][-1:]
    return [
        axis for axis in unlabeled_axes if pages_are_bands or series.shape[axis] <= MAX_CHANNELS
    ]


def _get_spatial_axes(series: "TiffPageSeries") -> list[int]:
    """Return the indices of the Y and X axes."""
    return [series.axes.index("Y"), series.axes.index("X")]


def _count_slices(series: "TiffPageSeries", pages_are_bands: bool) -> int:
    image_axes = {*_get_spatial_axes(series), *_get_band_axes(series, pages_are_bands)}
    return math.prod(length for axis, length in enumerate(series.shape) if axis not in image_axes)


def _decode_slices(series: "TiffPageSeries", pages_are_bands: bool) -> list[Raster]:
    """Return one raster per slice, with any palette applied and 1, 2 or 4 bits scaled to 8."""
    page, spatial_axes = series.keyframe, _get_spatial_axes(series)
    shape = [series.shape[axis] for axis in spatial_axes]
    if math.prod(shape) > MAX_PIXELS or math.prod(series.shape) > MAX_VOXELS:
        raise RotsigError(TOO_LARGE_MESSAGE)
    if series.dtype.kind not in "biuf":
        raise RotsigError(f"has the unsupported dtype {series.dtype}; save the magnitude instead")
    image_axes = [*spatial_axes, *_get_band_axes(series, pages_are_bands)]
    stack = np.moveaxis(series.asarray(maxworkers=1), image_axes, range(-len(image_axes), 0))
    stack = stack.reshape(_count_slices(series, pages_are_bands), *shape, -1)

    nodata, extra_samples = page.tags.valueof(_GDAL_NODATA_TAG), page.extrasamples
    template = Raster(
        stack[0],
        orientation=int(page.tags.valueof(_ORIENTATION_TAG, 1)),
        has_alpha=stack.shape[3] in {2, 4}
        and bool(extra_samples and (extra_samples[-1] or page.photometric == _RGB)),
        nodata=None if nodata is None else float(str(nodata).replace(",", ".")),
        is_inverted=page.photometric == _WHITE_IS_ZERO and stack.shape[3] == 1,
        is_lossy=page.compression in _JPEG_COMPRESSIONS,
    )
    if page.photometric == _PALETTE and page.colormap is not None:
        palette = (page.colormap.T >> (8 if page.colormap.max() > 255 else 0)).astype(np.uint8)
        index_stack = stack[..., 0].astype(np.uint16)
        return [
            replace(template, values=palette[indices], palette_indices=indices, nodata=None)
            for indices in index_stack
        ]
    if page.bitspersample in {1, 2, 4}:
        stack = stack.astype(np.uint8) * np.uint8(255 // (2**page.bitspersample - 1))
    return [replace(template, values=values) for values in stack]
