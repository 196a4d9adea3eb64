"""The split that a source declares, with its train/ and test/ directories or a split column."""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rotsig.data.splits import (
    MIN_HOLDOUT_COUNT,
    MIN_TRAIN_COUNT,
    TEST_FRACTION,
    UNLABELED,
    IndexArray,
    select_balanced_subset,
)
from rotsig.errors import RotsigError, format_count

_MIN_SUBSET_FRACTION = 0.1  # for each declared set that has that many images


class DeclaredSplit(NamedTuple):
    """The images that may be trained on, and the declared sets that can be scored.

    Attributes:
        trainable: No held-out image is among these, nor any image in a held-out image's group.
        holdouts: The validation set, then the test set. One that is absent, or has no labels of the
            training classes, is omitted.
        leaking_count: The number of images that are unused, because their group is in a later set.
    """

    trainable: IndexArray
    holdouts: list[IndexArray]
    leaking_count: int


def rank_splits(splits: IndexArray) -> IndexArray:
    """Return 0 for each training image, and its index in SPLIT_NAMES for each held-out one.

    `splits` is -1 for an image without a split, which counts as training. So does the first split
    of a source that has no training images, such as a test set alone.
    """
    return np.where(splits <= max(int(splits.min()), 0), 0, splits)


def apply_declared_split(
    labels: IndexArray, groups: IndexArray, splits: IndexArray
) -> DeclaredSplit:
    """Divide the images by `splits`. Raises RotsigError if too few are left to train on."""
    ranks = rank_splits(splits)
    group_ranks = np.zeros(groups.max() + 1, dtype=int)
    np.maximum.at(group_ranks, groups, ranks)
    is_used = ranks == group_ranks[groups]
    trainable, *holdouts = (np.flatnonzero(is_used & (ranks == rank)) for rank in range(3))
    if len(trainable) < MIN_TRAIN_COUNT:
        train_count = format_count(int((ranks == 0).sum()), "training image")
        raise RotsigError(
            f"The declared split has {train_count}, of which {len(trainable)} share no group "
            f"(a patient, slide, video or copied image) with held-out images; {MIN_TRAIN_COUNT} "
            "are required. To split all images anew, set split: none (--split none). If an id "
            "means different groups in two splits, set group_pattern."
        )
    is_scorable = _are_scorable(labels, labels[trainable])
    return DeclaredSplit(
        trainable,
        [indices for indices in holdouts if is_scorable[indices].sum() >= MIN_HOLDOUT_COUNT],
        int((~is_used).sum()),
    )


def _are_scorable(labels: IndexArray, train_labels: IndexArray) -> NDArray[np.bool_]:
    """Return whether each image has a training class, or True for all if there are no classes."""
    classes = np.setdiff1d(train_labels, [UNLABELED])
    return np.isin(labels, classes) | (len(classes) < 2)


def select_subset_by_split(
    labels: IndexArray, splits: IndexArray, max_count: int | None
) -> IndexArray:
    """Return `select_balanced_subset`, unless that has too few images of a declared set.

    In that case, each held-out set gets `TEST_FRACTION` of `max_count`, and training the rest.
    """
    subset, ranks = select_balanced_subset(labels, max_count), rank_splits(splits)
    is_useful = (ranks == 0) | _are_scorable(labels, labels[ranks == 0])
    members = [np.flatnonzero(is_useful & (ranks == rank)) for rank in range(3)]
    if all(
        np.isin(subset, indices).sum() >= min(len(indices), _MIN_SUBSET_FRACTION * len(subset))
        for indices in members
    ):
        return subset
    counts = [0, *(min(len(indices), int(TEST_FRACTION * len(subset))) for indices in members[1:])]
    for rank in 0, 2, 1:  # What one set lacks goes to the next.
        counts[rank] = min(len(members[rank]), counts[rank] + len(subset) - sum(counts))
    subsets = (
        indices[select_balanced_subset(labels[indices], count)]
        for indices, count in zip(members, counts, strict=True)
    )
    return np.sort(np.concatenate(list(subsets)))
