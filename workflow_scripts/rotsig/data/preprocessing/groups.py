"""The final groups of a dataset: those that its source declares, joined by copies of an image."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from rotsig.data.items import DatasetIndex, DatasetItem
from rotsig.data.preprocessing.copies import group_copies
from rotsig.data.preprocessing.descriptors import Descriptors
from rotsig.data.splits import (
    MIN_GROUP_COUNT,
    IndexArray,
    encode_names,
    merge_groups,
    merge_linked_images,
)
from rotsig.errors import RotsigError

_MAX_MERGED_FRACTION = 0.2  # of all images
_MIN_DUPLICATED_FRACTION = 0.25  # of the smaller group's images


def assign_groups(
    items: Sequence[DatasetItem],
    dataset_index: DatasetIndex,
    image_hashes: NDArray[np.void],
    descriptors: Descriptors,
) -> tuple[IndexArray, int]:
    """Return a group id per item, and the number of groups that copies merged into others.

    Raises:
        RotsigError: If there are too few groups, or if `dataset_index.group_question` remains open.
    """
    declared_groups = merge_groups(encode_names([item.group for item in items]))
    equal_images = np.unique(image_hashes, return_inverse=True)[1]
    copies = merge_groups(equal_images, group_copies(descriptors))
    if dataset_index.group_question and not _are_copies(declared_groups, copies):
        # A tool that augments one class at a time numbers the source images of each from 0.
        keys = [f"{item.label}/{group}" for item, group in zip(items, declared_groups, strict=True)]
        if not _are_copies(declared_groups := encode_names(keys), copies):
            raise RotsigError(dataset_index.group_question)
    groups = merge_groups(_join_groups(declared_groups, copies), equal_images)
    if groups.max() + 1 < MIN_GROUP_COUNT:
        hint = (
            f" The groups come from {dataset_index.group_source}. If there are more, identify them "
            "with 'group_pattern'; if the images have no groups, set it to none; and if "
            "directories are classes, set 'folders' to classes."
        )
        raise RotsigError(
            f"The images come from only {groups.max() + 1} patients, cases or distinct images; "
            f"disjoint training and test sets require {MIN_GROUP_COUNT}."
            f"{hint * bool(dataset_index.group_source)}"
        )
    return groups, int(declared_groups.max() - groups.max())


def _join_groups(groups: IndexArray, copies: IndexArray) -> IndexArray:
    """Merge the `groups` that `copies` link.

    A few near-copies, such as almost empty slices, can chain all patients. If the largest group
    grows that much, only groups that largely duplicate each other are merged.
    """
    merged, sizes = merge_groups(groups, copies), np.bincount(groups)
    max_size = max(len(groups) * _MAX_MERGED_FRACTION, 2 * int(sizes.max()))
    if np.bincount(merged).max() <= max_size:
        return merged
    first_indices = np.unique(copies, return_index=True)[1]
    pairs, link_counts = np.unique(
        np.sort([groups, groups[first_indices[copies]]], axis=0), axis=1, return_counts=True
    )
    is_duplicate = link_counts >= _MIN_DUPLICATED_FRACTION * sizes[pairs].min(axis=0)
    return merge_linked_images(len(sizes), pairs[:, is_duplicate])[groups]


def _are_copies(groups: IndexArray, copies: IndexArray) -> bool:
    """Return whether most images of `groups` are copies of their group's most frequent image."""
    is_grouped = np.bincount(groups)[groups] > 1
    counts = Counter(zip(groups[is_grouped].tolist(), copies[is_grouped].tolist(), strict=True))
    largest_counts = {group: count for (group, _), count in reversed(counts.most_common())}
    return sum(count for count in largest_counts.values() if count > 1) > counts.total() / 2
