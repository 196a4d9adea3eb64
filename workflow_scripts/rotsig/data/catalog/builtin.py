"""Small datasets built from the sample images that scikit-learn and scikit-image include."""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
from numpy.typing import NDArray

from rotsig.data.items import DatasetItem, Raster

TILE_SIZE_PIXELS = 32


def _to_raster(pixels: NDArray) -> Raster:
    """Wrap a (height, width) or (height, width, channels) array in a three-dimensional Raster."""
    return Raster(np.atleast_3d(pixels))


def _load_digits() -> list[DatasetItem]:
    """Return scikit-learn's labeled 8 x 8 digits, rescaled from 0-16 to 0-255."""
    from sklearn.datasets import load_digits

    digits = load_digits()
    images = (digits.images * (255 / 16)).round().astype(np.uint8)
    return [
        DatasetItem(f"digit {index}", partial(_to_raster, image), label=str(label))
        for index, (image, label) in enumerate(zip(images, digits.target, strict=True))
    ]


def _load_tiles(*image_names: str) -> list[DatasetItem]:
    """Split images of `skimage.data` into non-overlapping tiles, labeled with the image's name."""
    import skimage.data

    items = []
    for name in image_names:
        image: NDArray = getattr(skimage.data, name)()
        for top, left in product(
            *(range(0, size - TILE_SIZE_PIXELS + 1, TILE_SIZE_PIXELS) for size in image.shape[:2])
        ):
            tile = image[top : top + TILE_SIZE_PIXELS, left : left + TILE_SIZE_PIXELS]
            items.append(DatasetItem(f"{name} {top},{left}", partial(_to_raster, tile), label=name))
    return items


def _generate_blobs(image_count: int = 240, image_size: int = 64) -> list[DatasetItem]:
    """Generate images and masks of one lobed region of stained tissue on a tinted texture."""
    import skimage.data

    rng, tissue = np.random.default_rng(0), skimage.data.immunohistochemistry()
    textures = [skimage.data.brick(), skimage.data.grass(), skimage.data.gravel()]

    def sample_crop(source: NDArray) -> NDArray:
        """Return a random (image_size, image_size, channels) crop of the square `source`."""
        top, left = rng.integers(len(source) - image_size, size=2)
        return np.atleast_3d(source[top : top + image_size, left : left + image_size])

    items = []
    for index in range(image_count):
        y, x = np.indices((image_size, image_size)) / image_size - rng.uniform(0.3, 0.7, (2, 1, 1))
        modulation = np.cos(rng.integers(2, 6) * np.arctan2(y, x) + rng.uniform(0, 2 * np.pi))
        mask = np.hypot(y, x) < rng.uniform(0.14, 0.28) * (1 + 0.2 * modulation)
        background = sample_crop(textures[index % 3]) * rng.uniform(0.7, 1, 3)
        image = np.where(mask[..., None], sample_crop(tissue), background).astype(np.uint8)
        items.append(
            DatasetItem(f"blob {index}", partial(_to_raster, image), (partial(_to_raster, mask),))
        )
    return items


BUILTIN_DATASETS_WITH_MASKS = {"generated-blobs"}
BUILTIN_DATASETS: dict[str, Callable[[], list[DatasetItem]]] = {
    "digits": _load_digits,
    "photos": partial(_load_tiles, "astronaut", "chelsea", "coffee", "rocket"),
    "textures": partial(_load_tiles, "brick", "grass", "gravel"),
    "tissue": partial(_load_tiles, "immunohistochemistry"),
    "generated-blobs": _generate_blobs,
}
