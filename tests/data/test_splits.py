"""Subset selection and group-aware splits."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rotsig.data.splits import (
    merge_groups,
    sample_per_class,
    select_balanced_subset,
    split_by_group,
)


@given(st.lists(st.integers(1, 9), min_size=12, max_size=60), st.integers(0, 99))
def test_group_split_partitions_images_without_dividing_groups(sizes, seed):
    groups = np.random.default_rng(seed).permutation(np.repeat(range(len(sizes)), sizes))
    splits = split_by_group(groups, [0.1, 0.2], seed)
    assert sorted(np.concatenate(splits)) == list(range(len(groups)))
    assert sum(len(set(groups[split])) for split in splits) == len(sizes)
    assert abs(len(splits[2]) - 0.2 * len(groups)) <= max(sizes)


def test_ungrouped_images_split_80_20_depending_on_seed():
    (train, test), (_, other_test) = (
        split_by_group(np.arange(640), [0.2], seed) for seed in (0, 1)
    )
    assert (len(train), len(test)) == (512, 128)
    assert len(set(test) & set(other_test)) < 64


@given(st.lists(st.integers(1, 30), min_size=1, max_size=8), st.integers(1, 100))
def test_subset_samples_classes_round_robin(sizes, count):
    labels = np.repeat(range(len(sizes)), sizes)
    class_counts = np.bincount(labels[select_balanced_subset(labels, count)], minlength=len(sizes))
    assert class_counts.sum() == min(count, len(labels))
    assert all(
        n == size or n >= class_counts.max() - 1
        for n, size in zip(class_counts, sizes, strict=True)
    )


def test_subset_is_not_a_prefix_of_the_dataset():
    assert select_balanced_subset(np.zeros(1000, int), 20).max() > 500


def test_duplicate_image_merges_two_groups():
    declared_groups, duplicates = np.array([[0, 0, 1, 1, -1, -1], [0, 1, 1, 2, 3, 4]])
    assert merge_groups(declared_groups, duplicates).tolist() == [0, 0, 0, 0, 1, 2]


def test_per_class_sample_includes_every_class():
    labels = np.repeat([0, 1, 2], [3, 50, 100])
    assert np.bincount(labels[sample_per_class(labels, 0.1, seed=0)]).tolist() == [1, 5, 10]
