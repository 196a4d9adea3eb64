"""Subset selection, and train/validation/test splits that never divide a group of images."""

import warnings
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rotsig.errors import RotsigError

IndexArray = NDArray[np.int64]

UNLABELED = -1
TEST_FRACTION = 0.2
VALIDATION_FRACTION = 0.1  # for the U-Net; pretext tasks use TEST_FRACTION for validation too
MIN_GROUP_COUNT = 3
MIN_HOLDOUT_COUNT = 2  # a negative pair needs a second image
MIN_TRAIN_COUNT = 4


def encode_names(names: Sequence[str | None]) -> IndexArray:
    """Number the distinct `names` in order of first appearance; None becomes `UNLABELED`.

    The codes therefore do not depend on how the names are spelled.
    """
    codes: dict[str, int] = {}
    return np.array(
        [UNLABELED if name is None else codes.setdefault(name, len(codes)) for name in names]
    )


def select_balanced_subset(labels: IndexArray, max_count: int | None) -> IndexArray:
    """Return up to `max_count` sorted indices, sampled round-robin by class with a fixed seed."""
    shuffled = np.random.default_rng(0).permutation(len(labels))
    class_order = np.argsort(labels[shuffled], kind="stable")
    sorted_labels = labels[shuffled][class_order]
    class_starts = np.searchsorted(sorted_labels, sorted_labels)
    rank_in_class = np.empty(len(labels), dtype=int)
    rank_in_class[class_order] = np.arange(len(labels)) - class_starts
    return np.sort(shuffled[np.argsort(rank_in_class, kind="stable")[:max_count]])


def merge_linked_images(image_count: int, pairs: IndexArray) -> IndexArray:
    """Return a group id per image, shared by images that a chain of the (2, count) `pairs` links.

    Groups are numbered in the order of their first images.
    """
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    graph = coo_array((np.ones(pairs.shape[1]), tuple(pairs)), shape=(image_count, image_count))
    return connected_components(graph, directed=False)[1].astype(np.int64)


def merge_groups(*groupings: IndexArray) -> IndexArray:
    """Return a group id per image, shared by images that any of `groupings` links.

    Each grouping has an id per image, or -1 for an image without a group.
    """
    pairs = []
    for ids in groupings:
        _, first_indices, inverse = np.unique(ids, return_index=True, return_inverse=True)
        pairs.append(np.stack([np.arange(len(ids)), first_indices[inverse]])[:, ids >= 0])
    return merge_linked_images(len(groupings[0]), np.hstack(pairs))


def needs_balancing(labels: IndexArray, groups: IndexArray) -> bool:
    """Return whether so many labeled images share groups that a random split may omit a class."""
    return bool(labels.max() > 0 and groups.max() + 1 < 0.9 * len(groups))


def split_holdout(
    labels: IndexArray, groups: IndexArray, holdout_fractions: Sequence[float], seed: int
) -> list[IndexArray]:
    """Return the training indices, then one index array for each of `holdout_fractions`.

    No group is divided. The split is stratified if `needs_balancing` and the groups allow it.
    """
    stratified = needs_balancing(labels, groups) and _split_stratified_folds(
        labels, groups, holdout_fractions, seed
    )
    return stratified or split_by_group(groups, holdout_fractions, seed)


def _split_stratified_folds(
    labels: IndexArray, groups: IndexArray, holdout_fractions: Sequence[float], seed: int
) -> list[IndexArray]:
    """Return the training indices, then one `StratifiedGroupKFold` fold per holdout fraction.

    Return an empty list if there are too few groups.
    """
    from sklearn.model_selection import StratifiedGroupKFold

    train_indices, holdouts = np.arange(len(groups)), list[IndexArray]()
    for fraction in reversed(holdout_fractions):
        train_labels, train_groups = labels[train_indices], groups[train_indices]
        label_group_pairs = np.unique(np.c_[train_labels, train_groups], axis=0)
        # With more folds than a class has groups, some folds would omit the class.
        groups_per_class = np.median(np.unique(label_group_pairs[:, 0], return_counts=True)[1])
        max_fold_count = groups_per_class if groups_per_class > 1 else np.inf
        fold_count = round(min(len(train_indices) / (fraction * len(groups)), max_fold_count))
        # With few groups, use fewer and larger folds, so that a holdout is not a single group.
        group_count = len(np.unique(train_groups))
        fold_count = max(2, min(fold_count, group_count, max(3, group_count // 3)))
        splitter = StratifiedGroupKFold(fold_count, shuffle=True, random_state=seed // fold_count)
        try:
            with warnings.catch_warnings(action="ignore"):  # sklearn warns about small classes
                folds = list(splitter.split(train_indices, train_labels, train_groups))
        except ValueError:
            return []
        remaining, held_out = folds[seed % fold_count]
        train_indices, holdouts = train_indices[remaining], [train_indices[held_out], *holdouts]
    is_large_enough = len(train_indices) >= MIN_TRAIN_COUNT and all(
        len(holdout) >= MIN_HOLDOUT_COUNT for holdout in holdouts
    )
    return [train_indices, *holdouts] if is_large_enough else []


def split_by_group(
    groups: IndexArray, holdout_fractions: Sequence[float], seed: int
) -> list[IndexArray]:
    """Return the training indices, then one index array for each of `holdout_fractions`.

    Whole groups are assigned at random, without stratification.

    Raises:
        RotsigError: If the groups are too few to give every split its minimum number of images.
    """
    group_sizes = np.bincount(groups).tolist()
    unassigned = np.random.default_rng(seed).permutation(len(group_sizes)).tolist()
    group_splits = np.zeros(len(group_sizes), dtype=int)
    for split_index, fraction in enumerate(holdout_fractions, start=1):
        target_count, count = fraction * len(groups), 0
        for group in unassigned:
            # Add the group if that brings `count` closer to `target_count`.
            if count + group_sizes[group] / 2 <= target_count:
                group_splits[group], count = split_index, count + group_sizes[group]
        unassigned = [group for group in unassigned if not group_splits[group]]
        while count < MIN_HOLDOUT_COUNT and unassigned:
            unassigned.remove(group := min(unassigned, key=group_sizes.__getitem__))
            group_splits[group], count = split_index, count + group_sizes[group]
    splits = [np.flatnonzero(group_splits[groups] == i) for i in range(len(holdout_fractions) + 1)]
    if len(splits[0]) < MIN_TRAIN_COUNT or min(map(len, splits)) < MIN_HOLDOUT_COUNT:
        raise RotsigError(
            f"{len(groups)} images from {len(group_sizes)} patients, cases or distinct images "
            "cannot be split into training and test sets. Add images from other patients or cases."
        )
    return splits


def split_each_class(
    labels: IndexArray, groups: IndexArray, holdout_fractions: Sequence[float], seed: int
) -> list[IndexArray]:
    """Return indices as `split_holdout` does, but stratified even if no images share a group."""
    stratified = needs_balancing(labels, groups) and _split_stratified_folds(
        labels, groups, holdout_fractions, seed
    )
    return stratified or _split_by_class(labels, groups, holdout_fractions, seed)


def _split_by_class(
    labels: IndexArray, groups: IndexArray, holdout_fractions: Sequence[float], seed: int
) -> list[IndexArray]:
    """Divide each class's groups into a training set and one set for each of `holdout_fractions`.

    A group's class is that of its first image. Returns image indices, as `split_by_group` does.
    """
    _, first_indices, groups = np.unique(groups, return_index=True, return_inverse=True)
    rng, quantiles = np.random.default_rng(seed), np.zeros(len(first_indices))
    for label in np.unique(labels):
        members = rng.permutation(np.flatnonzero(labels[first_indices] == label))
        quantiles[members] = (np.arange(len(members)) + rng.random()) / max(len(members), 1)
    image_splits = np.digitize(quantiles, 1 - np.cumsum(holdout_fractions)[::-1])[groups]
    splits = [np.flatnonzero(image_splits == i) for i in range(len(holdout_fractions) + 1)]
    # A few large groups, such as slides that each contain every class, cannot be stratified.
    is_large_enough = all(
        len(indices) >= max(MIN_HOLDOUT_COUNT, 0.08 * len(groups)) for indices in splits
    )
    return splits if is_large_enough else split_by_group(groups, holdout_fractions, seed)


def sample_per_class(labels: IndexArray, fraction: float, seed: int) -> IndexArray:
    """Return the indices of a random `fraction` of each class, with at least one per class."""
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    class_indices = (shuffled[labels[shuffled] == label] for label in np.unique(labels))
    return np.concatenate(
        [indices[: max(1, round(fraction * len(indices)))] for indices in class_indices]
    )
