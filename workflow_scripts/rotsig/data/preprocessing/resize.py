"""Resizing of images to squares by cropping or padding. Stretching would distort their angles."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from PIL import Image

# Maps an EXIF orientation to (flip horizontally first, number of counterclockwise quarter turns).
_EXIF_TRANSFORMS = {2: (1, 0), 3: (0, 2), 4: (1, 2), 5: (1, 1), 6: (0, 3), 7: (1, 3), 8: (0, 1)}


def apply_exif_orientation(values: NDArray, orientation: int) -> NDArray:
    """Flip and rotate `values` upright. An unknown EXIF `orientation` leaves them unchanged."""
    if orientation not in _EXIF_TRANSFORMS:
        return values
    is_flipped, quarter_turns = _EXIF_TRANSFORMS[orientation]
    return np.rot90(values[:, ::-1] if is_flipped else values, quarter_turns)


def needs_reorientation(orientation: int) -> bool:
    """Return whether the EXIF `orientation` specifies a flip or a rotation."""
    return orientation in _EXIF_TRANSFORMS


class ResizeWindow(NamedTuple):
    """A map from a centered region of an image to a centered region of the output square.

    Attributes:
        source_shape: The (height, width) of the input region, which may exceed the image.
        target_shape: The (height, width) of the output region. The remainder is black.
        image_size: The side length of the output square in pixels.
    """

    source_shape: tuple[float, float]
    target_shape: tuple[int, int]
    image_size: int

    @property
    def area_scale_factor(self) -> float:
        """The number of output pixels per input pixel."""
        return math.prod(self.target_shape) / math.prod(self.source_shape)


@lru_cache(maxsize=64)
def compute_resize_window(
    shape: tuple[int, int], pixel_aspect_ratio: float, image_size: int, letterbox: bool
) -> ResizeWindow:
    """Return the window that maps an image of `shape` to a square with a side of `image_size`.

    It covers the whole image if `letterbox` is true, and otherwise the largest centered square.
    """
    pixel_aspect_ratio = 1.0 if abs(pixel_aspect_ratio - 1) < 0.01 else pixel_aspect_ratio
    extents = shape[0] * pixel_aspect_ratio, float(shape[1])
    side = max(extents) if letterbox else min(extents)
    paddings = [max(0, math.floor(image_size * (1 - extent / side) / 2)) for extent in extents]
    height, width = (image_size - 2 * padding for padding in paddings)
    return ResizeWindow(
        (side * (height / image_size) / pixel_aspect_ratio, side * (width / image_size)),
        (height, width),
        image_size,
    )


def exceeds_center_crop(mask: NDArray[np.bool_], pixel_aspect_ratio: float) -> bool:
    """Return whether any foreground pixel lies outside the largest centered square."""
    crop_shape = compute_resize_window(mask.shape, pixel_aspect_ratio, 1, False).source_shape
    top, left = (
        max(0, math.floor((size - crop_size) / 2))
        for size, crop_size in zip(mask.shape, crop_shape, strict=True)
    )
    cropped = mask[top : mask.shape[0] - top, left : mask.shape[1] - left]
    return bool((top or left) and np.count_nonzero(cropped) < np.count_nonzero(mask))


def resize_image(pixels: NDArray[np.uint8], window: ResizeWindow) -> NDArray[np.uint8]:
    """Resize (height, width, channels) `pixels` to the square of `window`.

    One channel is repeated to RGB, so a gray image gives the same result in any file mode.
    """
    if pixels.shape[2] == 3:
        return _resize_bilinear(pixels, window)
    planes = [_resize_bilinear(plane, window) for plane in np.moveaxis(pixels, 2, 0)]
    return np.stack(planes * 3 if len(planes) == 1 else planes, axis=2)


def resize_mask(mask: NDArray[np.bool_], window: ResizeWindow) -> NDArray[np.bool_]:
    """Resize `mask` bilinearly to the square of `window`, and threshold it at one half."""
    return _resize_bilinear(mask * np.uint8(255), window) >= 128


def _resize_bilinear(pixels: NDArray[np.uint8], window: ResizeWindow) -> NDArray[np.uint8]:
    """Resample one plane or an RGB image through `window`, and pad the result to the square."""
    (height, width), (target_height, target_width) = window.source_shape, window.target_shape
    if pixels.shape[:2] == window.source_shape == (window.image_size, window.image_size):
        return pixels
    pixels = _pad_centered(pixels, height, width)
    top, left = max(0, pixels.shape[0] - height) / 2, max(0, pixels.shape[1] - width) / 2
    box = left, top, min(left + width, pixels.shape[1]), min(top + height, pixels.shape[0])
    resized = Image.fromarray(pixels).resize(
        (target_width, target_height), Image.Resampling.BILINEAR, box
    )
    return _pad_centered(np.asarray(resized), window.image_size, window.image_size)


def _pad_centered(pixels: NDArray, min_height: float, min_width: float) -> NDArray:
    """Pad `pixels` symmetrically with zeros to at least `min_height` by `min_width`."""
    paddings = [
        max(0, math.ceil((min_size - pixels.shape[axis] - 1e-6) / 2))
        for axis, min_size in enumerate((min_height, min_width))
    ]
    if not any(paddings):
        return pixels
    pad_widths = [(padding, padding) for padding in paddings] + [(0, 0)] * (pixels.ndim - 2)
    return np.pad(pixels, pad_widths)
