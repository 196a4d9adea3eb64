"""Detection of copies: images that were re-encoded, resized, brightened, flipped or turned.

No fixed distance separates copies from distinct images: two handwritten ones can be closer than a
photograph and its brightened copy. But look-alikes lie at every distance from each other, whereas
copies form an isolated cluster. So each image gets its own radius, beyond which there is a gap
without neighbors, and two images are copies if each is within the other's radius.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rotsig.data.parallel import map_in_processes
from rotsig.data.preprocessing.descriptors import (
    Descriptors,
    compute_invariant_features,
    compute_pairwise_similarities,
)
from rotsig.data.splits import IndexArray, merge_groups, merge_linked_images

_BIN_WIDTH = 0.01  # of distances, which range from 0 to the square root of 2
_BIN_COUNT = 145
_RADIUS_BINS = np.r_[1:10, 10:20:2, 20:51:3]
_RADII = (_RADIUS_BINS * _BIN_WIDTH).astype(np.float32)
# Where the wide, the medium and the narrow gap after each radius end. The wide one is rare among
# distinct images. The narrow one finds more copies but also links some look-alikes, so it is used
# only in an augmented dataset: one where the medium gap links `_MIN_AUGMENTED_FRACTION` of all.
_GAP_ENDS = [np.minimum(np.sqrt(_RADII / 0.4), 5 * _RADII), 2.5 * _RADII, 1.6 * _RADII]
_GAP_END_BINS = (np.stack(_GAP_ENDS) / _BIN_WIDTH).round().astype(int)
_MIN_AUGMENTED_FRACTION = 0.1
# A large, loose cluster is one kind of object under a fixed camera, and not one image's copies.
_MAX_COPY_COUNTS = np.where(_RADII <= 0.25, 100, 16)
_MIN_CLUSTER_COUNT = 5  # a cluster with over a fifth of the images is rejected for that reason too
_MAX_CHAIN_SIZE = 32  # Narrow gaps also link each frame of a video to the next.

_MAX_EXHAUSTIVE_COUNT = 1024  # up to this many images, all pairs are compared
_MAX_LEAF_SIZE = 128
_TREE_COUNT = 6
_PROJECTION_DIMENSION = 16


class _Neighbors(NamedTuple):
    """The result of comparing some pairs of images.

    Attributes:
        is_allowed: (gaps, images, radii); whether no comparison contradicts that radius.
        pairs: (2, count); the pairs that are within an allowed radius of the first image.
        distances: Their distances.
    """

    is_allowed: NDArray[np.bool_]
    pairs: IndexArray
    distances: NDArray[np.float32]


def group_copies(descriptors: Descriptors) -> IndexArray:
    """Return a cluster id per image, shared by its copies. The time is nearly linear."""
    image_count = len(descriptors)
    max_cluster_size = image_count // _MIN_CLUSTER_COUNT
    neighbors = _find_neighbors(descriptors, np.minimum(_MAX_COPY_COUNTS, max_cluster_size - 1))
    wide, medium, narrow = (
        merge_linked_images(
            image_count,
            neighbors.pairs[:, neighbors.distances < radii[neighbors.pairs].min(axis=0)],
        )
        for radii in (_select_largest_radii(neighbors.is_allowed[:end]) for end in (1, 2, 3))
    )
    candidates = [(wide, max_cluster_size)]
    if (np.bincount(medium)[medium] > 1).mean() >= _MIN_AUGMENTED_FRACTION:
        candidates += [(medium, max_cluster_size), (narrow, min(max_cluster_size, _MAX_CHAIN_SIZE))]
    # A cluster that is too large is dropped, which leaves the smaller ones inside it.
    return merge_groups(
        *(np.where(np.bincount(ids)[ids] <= max_size, ids, -1) for ids, max_size in candidates)
    )


def _find_neighbors(descriptors: Descriptors, max_copy_counts: IndexArray) -> _Neighbors:
    """Compare all pairs of a few images, or else those in a leaf of a randomized k-d tree."""
    if len(descriptors) <= _MAX_EXHAUSTIVE_COUNT:
        return _compare_blocks(descriptors, [np.arange(len(descriptors))], max_copy_counts)
    from scipy.spatial import KDTree
    from threadpoolctl import threadpool_limits

    features = compute_invariant_features(descriptors)
    leaf_count = 2 ** int(np.ceil(np.log2(len(features) / _MAX_LEAF_SIZE)))

    def search_tree(seed: int) -> _Neighbors:
        shape = features.shape[1], _PROJECTION_DIMENSION
        points = features @ np.random.default_rng(seed).standard_normal(shape, np.float32)
        leaves = np.array_split(KDTree(points, _MAX_LEAF_SIZE).indices, leaf_count)
        return _compare_blocks(descriptors, leaves, max_copy_counts)

    with threadpool_limits(1, "blas"):
        results = map_in_processes(search_tree, range(_TREE_COUNT))
        is_allowed, pairs, distances = zip(*results, strict=True)
    return _Neighbors(reduce(np.logical_and, is_allowed), np.hstack(pairs), np.hstack(distances))


def _compare_blocks(
    descriptors: Descriptors, blocks: Sequence[IndexArray], max_copy_counts: IndexArray
) -> _Neighbors:
    """Compare all pairs within each of `blocks`, which partition the images' indices."""
    is_allowed = np.empty((len(_GAP_END_BINS), len(descriptors), len(_RADII)), dtype=bool)
    pairs, pair_distances = [np.empty((2, 0), np.int32)], [np.empty(0, np.float32)]
    for block in blocks:
        similarities = compute_pairwise_similarities(descriptors[block])
        np.fill_diagonal(similarities, 0)
        nearest_distances = _to_distances(similarities.max(axis=1))
        is_allowed[:, block] = _to_bins(nearest_distances)[:, None] >= _GAP_END_BINS[:, None]
        if not len(close_rows := np.flatnonzero(nearest_distances < _RADII[-1])):
            continue
        indices, distances = block[close_rows], _to_distances(similarities[close_rows])
        is_allowed[:, indices] = _find_allowed_radii(distances, max_copy_counts)
        is_copy = distances < _select_largest_radii(is_allowed[:, indices])[:, None]
        rows, columns = np.nonzero(is_copy & (indices[:, None] < block))
        pairs.append(np.stack([indices[rows], block[columns]]).astype(np.int32))
        pair_distances.append(distances[rows, columns])
    return _Neighbors(is_allowed, np.hstack(pairs), np.hstack(pair_distances))


def _find_allowed_radii(
    distances: NDArray[np.float32], max_copy_counts: IndexArray
) -> NDArray[np.bool_]:
    """Return (gaps, rows, radii): whether a gap follows that radius in that row of `distances`."""
    bins = _to_bins(distances) + _BIN_COUNT * np.arange(len(distances))[:, None]
    histograms = np.bincount(bins.ravel(), minlength=len(distances) * _BIN_COUNT)
    cumulative_counts = histograms.reshape(-1, _BIN_COUNT).cumsum(axis=1)
    copy_counts = cumulative_counts[:, _RADIUS_BINS - 1]
    has_gap = cumulative_counts[:, _GAP_END_BINS - 1].swapaxes(0, 1) == copy_counts
    return has_gap & (copy_counts <= max_copy_counts)


def _to_distances(similarities: NDArray[np.float32]) -> NDArray[np.float32]:
    return np.sqrt(np.maximum(2 - 2 * similarities, 0))


def _to_bins(distances: NDArray[np.float32]) -> NDArray[np.int32]:
    return (distances / _BIN_WIDTH).astype(np.int32)


def _select_largest_radii(is_allowed: NDArray[np.bool_]) -> NDArray[np.float32]:
    """Return each image's largest radius that any gap allows, or 0."""
    return (is_allowed.any(axis=0) * _RADII).max(axis=1)
