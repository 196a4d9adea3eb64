"""The sampling geometry of a rotation. It does not import torch, so the report can use it."""

import math
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

# Maps the y and x from `compute_centered_coordinates` to a mask of the visible pixels.
VisibilityFunction = Callable[[NDArray, NDArray], NDArray]


def compute_rotation_taps(
    image_size: int, angle: float, interpolation: str, reflect: bool = False
) -> tuple[NDArray, NDArray]:
    """Return the flat indices and weights of the four source pixels of each rotated pixel.

    `angle` is in degrees, counterclockwise. Both arrays are (image_size * image_size, 4). A source
    pixel outside the image has weight 0, unless `reflect` mirrors the image at its edges.
    """
    # Rounding makes quarter turns exact.
    cos, sin = (round(f(math.radians(angle)), 14) for f in (math.cos, math.sin))
    y, x = compute_centered_coordinates(image_size)
    source = np.stack([x * sin + y * cos, x * cos - y * sin], axis=1) + (image_size - 1) / 2
    if interpolation == "nearest":
        source = source.round()
    corners = np.floor(source)[:, None] + [[0, 0], [0, 1], [1, 0], [1, 1]]
    weights = (1 - np.abs(corners - source[:, None])).prod(axis=2)
    if reflect:
        corners = image_size - 0.5 - np.abs(corners % (2 * image_size) - image_size + 0.5)
    weights *= ((corners >= 0) & (corners < image_size)).all(axis=2)
    source_indices = corners.clip(0, image_size - 1).astype(np.int64) @ [image_size, 1]
    return source_indices, weights.astype(np.float32)


def compute_centered_coordinates(image_size: int) -> NDArray:
    """Return each pixel's y and x relative to the image center, as (2, image_size * image_size)."""
    return np.indices((image_size, image_size)).reshape(2, -1) - (image_size - 1) / 2
