"""Example image pairs for the report, rendered without importing torch."""

import io
from typing import Literal, TypedDict

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from rotsig.report.contact_sheet import to_display_rgb
from rotsig.transforms.geometry import compute_rotation_taps

EXAMPLE_ANGLES = (0, 20, 45, 90, 135, 180)
_IMAGE_COUNT, _TILE_PIXELS, _SPACING_PIXELS = 2, 72, 6


class RotationSettings(TypedDict):
    """A RotationConfig as stored in a curve's provenance."""

    interpolation: str
    fill: int | Literal["reflect"]


def render_example_pairs(images: NDArray[np.uint8], rotation_settings: RotationSettings) -> bytes:
    """Return a PNG with two of `images` as rows, rotated by each of `EXAMPLE_ANGLES` as columns."""
    image_size, reflect = images.shape[1], rotation_settings["fill"] == "reflect"
    fill = 0 if rotation_settings["fill"] == "reflect" else rotation_settings["fill"]
    taps = [
        compute_rotation_taps(image_size, angle, rotation_settings["interpolation"], reflect)
        for angle in EXAMPLE_ANGLES
    ]
    stride = _TILE_PIXELS + _SPACING_PIXELS
    canvas = Image.new("RGBA", (stride * len(EXAMPLE_ANGLES), stride * _IMAGE_COUNT))
    for row, index in enumerate(np.linspace(0, len(images), _IMAGE_COUNT + 2, dtype=int)[1:-1]):
        minus_fill = to_display_rgb(images[index]).reshape(-1, 3).astype(float) - fill
        for column, (source_indices, weights) in enumerate(taps):
            pixels = np.einsum("ps,psc->pc", weights, minus_fill[source_indices]) + fill
            rotated = Image.fromarray(
                pixels.round().astype(np.uint8).reshape(image_size, image_size, 3)
            )
            resampling = (
                Image.Resampling.BOX if image_size > _TILE_PIXELS else Image.Resampling.NEAREST
            )
            canvas.paste(
                rotated.resize((_TILE_PIXELS, _TILE_PIXELS), resampling),
                (column * stride + _SPACING_PIXELS // 2, row * stride),
            )
    canvas.save(png := io.BytesIO(), "PNG")
    return png.getvalue()
