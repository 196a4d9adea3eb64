"""Perceptual descriptors of images, and their distance under flips and quarter turns.

A descriptor holds pHash's features: the low-frequency DCT coefficients of the gray image. They are
not reduced to bits, because distinct digits have equal 64-bit hashes. A flip negates the odd
frequencies of one axis and a quarter turn also transposes, so one descriptor serves all eight
orientations.
"""

from functools import lru_cache

import numpy as np
from numpy.typing import NDArray

FREQUENCY_COUNT = 12  # per axis
_LUMA_WEIGHTS = (0.299, 0.587, 0.114)
# Small enough to stay in the cache, and for OpenBLAS to use one thread.
_VALUES_PER_PRODUCT = 20_000
# In gray levels. Below this norm, a descriptor is the rounding error of a constant image.
_MIN_NORM = 0.05

type Descriptors = NDArray[np.float32]  # (count, FREQUENCY_COUNT, FREQUENCY_COUNT)


def compute_dct_coefficients(pixels: NDArray[np.uint8]) -> bytes:
    """Return the lowest DCT-II coefficients of the gray form of (height, width, channels) `pixels`.

    They describe the whole image, and do not depend on its size or aspect ratio. They are returned
    as the bytes of a float32 array, which worker processes transfer several times faster.
    """
    height, width, channel_count = pixels.shape
    rows, row_basis = pixels.reshape(height, -1), _create_dct_basis(width, channel_count)
    if pixels.size <= _VALUES_PER_PRODUCT:
        products = rows.astype(np.float32).dot(row_basis)
    else:
        blocks = np.array_split(rows, min(height // 8, pixels.size // _VALUES_PER_PRODUCT) + 1)
        products = np.vstack([block.astype(np.float32).dot(row_basis) for block in blocks])
    return _create_dct_basis(height, 1).T.dot(products).tobytes()


@lru_cache(maxsize=256)
def _create_dct_basis(length: int, channel_count: int) -> NDArray[np.float32]:
    """Return the (length * channel_count, frequencies) basis, which also converts to gray."""
    frequencies, positions = np.arange(FREQUENCY_COUNT), (np.arange(length) + 0.5) / length
    basis = np.cos(np.pi * np.outer(positions, frequencies)) * (frequencies < length) / length
    weights = _LUMA_WEIGHTS if channel_count == 3 else [1 / channel_count] * channel_count
    return (basis[:, None] * np.array(weights)[:, None]).reshape(-1, FREQUENCY_COUNT).astype("f4")


def create_descriptors(coefficients: bytes | bytearray) -> Descriptors:
    """Return unit descriptors from the concatenated `compute_dct_coefficients` of some images.

    They ignore brightness and contrast; a constant image's is zero.
    Each coefficient is weighted by its frequency. Otherwise the lowest ones would dominate, and
    images that share only a layout, as radiographs do, would be close.
    """
    frequencies = np.hypot(*np.indices((FREQUENCY_COUNT, FREQUENCY_COUNT), dtype=np.float32))
    weights = frequencies * (frequencies < FREQUENCY_COUNT)
    weighted = np.frombuffer(coefficients, np.float32).reshape(-1, *weights.shape) * weights
    norms = np.sqrt(np.einsum("nij,nij->n", weighted, weighted))
    weighted /= np.where(norms < _MIN_NORM, np.inf, norms)[:, None, None]
    return weighted


def compute_invariant_features(descriptors: Descriptors) -> NDArray[np.float32]:
    """Return one vector per descriptor that is the same in all orientations.

    Their distance is at most that of the descriptors in the best orientation.
    """
    features = np.abs(descriptors)
    is_upper = np.tri(FREQUENCY_COUNT, dtype=bool).T
    # Sort each pair of entries that a transposition swaps, in blocks that fit the cache.
    for block in np.array_split(features, len(features) // 256 + 1):
        transposed = block.swapaxes(1, 2).copy()
        block[:] = np.where(is_upper, np.maximum(block, transposed), np.minimum(block, transposed))
    return features.reshape(len(descriptors), -1)


def compute_pairwise_similarities(descriptors: Descriptors) -> NDArray[np.float32]:
    """Return the (count, count) cosine similarities, each in the pair's closest orientation."""
    count, half = len(descriptors), FREQUENCY_COUNT // 2
    by_parity = descriptors.reshape(count, half, 2, half, 2)
    left = by_parity.transpose(2, 4, 0, 1, 3).reshape(4, count, -1)
    similarities = np.zeros((count, count), np.float32)
    for axes in (2, 4, 1, 3, 0), (4, 2, 3, 1, 0):  # as they are, and transposed
        even, odd_columns, odd_rows, odd = left @ by_parity.transpose(axes).reshape(4, -1, count)
        # The first is the maximum over no flip and both flips, and the second over one flip.
        np.maximum(similarities, even + odd + abs(odd_columns + odd_rows), out=similarities)
        np.maximum(similarities, even - odd + abs(odd_columns - odd_rows), out=similarities)
    return similarities
