"""Accuracy of copy detection on directories of distinct images, beside ImageHash's pHash.

python -m benchmarks.copies DIRECTORY [DIRECTORY ...]
"""

import argparse
import io
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import imagehash
import numpy as np
from PIL import Image, ImageEnhance
from tabulate import tabulate

import rotsig
from rotsig.data.preprocessing.copies import group_copies
from rotsig.data.preprocessing.descriptors import compute_dct_coefficients, create_descriptors
from rotsig.data.splits import IndexArray, merge_linked_images

IMAGE_SIZE, MAX_IMAGES = 64, 1000


def create_copy(image: Image.Image, rng: np.random.Generator) -> Image.Image:
    """Return `image` in another orientation, size and brightness, and compressed as JPEG."""
    size = round(IMAGE_SIZE * rng.uniform(0.6, 1.5))
    copy = image.transpose(Image.Transpose(rng.integers(7))).resize((size, size))
    copy = ImageEnhance.Brightness(copy).enhance(rng.uniform(0.7, 1.3))
    copy.save(file := io.BytesIO(), "JPEG", quality=int(rng.integers(60, 96)))
    return Image.open(file)


def group_by_descriptor(images: Sequence[Image.Image]) -> IndexArray:
    coefficients = b"".join(compute_dct_coefficients(np.asarray(image)) for image in images)
    return group_copies(create_descriptors(coefficients))


def group_by_phash(max_distance: int, images: Sequence[Image.Image]) -> IndexArray:
    """Link images whose 64-bit hashes differ in at most `max_distance` bits in any orientation."""
    orientations = ([image, *map(image.transpose, Image.Transpose)] for image in images)
    hashes = np.array(
        [[int(str(imagehash.phash(x)), 16) for x in row] for row in orientations], "u8"
    )
    distances = np.bitwise_count(hashes[:, 0, None, None] ^ hashes).min(axis=2)
    return merge_linked_images(len(images), np.array(np.nonzero(distances <= max_distance)))


METHODS: dict[str, Callable[[Sequence[Image.Image]], IndexArray]] = {
    "rotsig": group_by_descriptor,
    "pHash, 4 bits": partial(group_by_phash, 4),
    "pHash, 8 bits": partial(group_by_phash, 8),
}


def measure_directory(directory: Path) -> list[str]:
    """Return, for each method, the percentage of copies found and the largest false group."""
    dataset = rotsig.load_images(directory, None, IMAGE_SIZE, MAX_IMAGES, group_pattern="none")
    images, rng = list(map(Image.fromarray, dataset.images)), np.random.default_rng(0)
    copies = [create_copy(image, rng) for image in images]
    cells = []
    for group_images in METHODS.values():
        sources, copy_groups = group_images(images + copies).reshape(2, -1)
        cells.append(f"{np.mean(sources == copy_groups):.1%} / {np.bincount(sources).max()}")
    return [directory.name, f"{len(images):,}", *cells]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("directories", type=Path, nargs="+")
    rows = map(measure_directory, parser.parse_args().directories)
    print("Copies found / most distinct images in one group")
    print(tabulate(rows, ["Directory", "Images", *METHODS], "github", disable_numparse=True))


if __name__ == "__main__":
    main()
