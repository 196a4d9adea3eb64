"""Contact sheets of a user's images. They are stored apart from the outputs meant for sharing."""

import io

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageColor

from rotsig.colors import ORANGE
from rotsig.data.preprocessed import PreprocessedDataset

_COLUMN_COUNT = 10
_ROW_COUNT = 6
_TILE_PIXELS = 128
_SPACING_PIXELS = 4


def get_contact_sheet_name(dataset: str) -> str:
    """Return the file stem of the contact sheet of the dataset named `dataset`."""
    return f"{dataset}-sheet"


def to_display_rgb(image: NDArray[np.uint8]) -> NDArray[np.uint8]:
    """Convert a (height, width, channels) image to RGB.

    A three-channel image is returned unchanged. For any other channel count (MRI modalities, for
    example), the first channel is shown in grayscale.
    """
    return image if image.shape[2] == 3 else image[..., :1].repeat(3, axis=2)


def resize_tile(pixels: NDArray, size: int) -> Image.Image:
    """Resize to `size` x `size`: a box filter when shrinking, nearest neighbor otherwise."""
    resampling = Image.Resampling.BOX if len(pixels) > size else Image.Resampling.NEAREST
    return Image.fromarray(pixels).resize((size, size), resampling)


def encode_tile_grid(tiles: list[Image.Image], column_count: int) -> bytes:
    """Return a PNG of equally sized square `tiles`, arranged in row-major order."""
    stride = tiles[0].width + _SPACING_PIXELS
    row_count = -(-len(tiles) // column_count)
    sheet = Image.new("RGB", (stride * column_count, stride * row_count), "white")
    margin = _SPACING_PIXELS // 2
    for index, tile in enumerate(tiles):
        row, column = divmod(index, column_count)
        sheet.paste(tile, (column * stride + margin, row * stride + margin))
    sheet.save(png := io.BytesIO(), "PNG")
    return png.getvalue()


def render_contact_sheet(dataset: PreprocessedDataset) -> bytes:
    """Return a PNG of up to 60 images, sampled evenly from `dataset` in order of class.

    If the dataset has masks, each mask is tinted and outlined on its image.
    """
    order = np.argsort(dataset.labels, kind="stable")
    positions = np.unique(np.linspace(0, len(order) - 1, _COLUMN_COUNT * _ROW_COUNT, dtype=int))
    tiles = []
    for index in order[positions]:
        tile = np.array(resize_tile(to_display_rgb(dataset.images[index]), _TILE_PIXELS))
        if dataset.masks is not None:
            mask = np.asarray(resize_tile(dataset.masks[index] * np.uint8(255), _TILE_PIXELS)) > 127
            interior = np.all(
                [np.roll(mask, shift, axis) for shift in (1, -1) for axis in (0, 1)], axis=0
            )
            tile[mask] = 0.7 * tile[mask] + 0.3 * np.array(ImageColor.getrgb(ORANGE))
            tile[mask & ~interior] = ImageColor.getrgb(ORANGE)
        tiles.append(Image.fromarray(tile))
    return encode_tile_grid(tiles, _COLUMN_COUNT)
