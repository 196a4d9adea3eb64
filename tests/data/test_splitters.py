"""How each experiment's splitter follows a declared split."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rotsig.data.declared_split import select_subset_by_split
from rotsig.data.preprocessed import PreprocessedDataset
from rotsig.data.splits import select_balanced_subset
from rotsig.errors import RotsigError
from rotsig.experiments import EXPERIMENTS

TRAIN, VALIDATION, TEST = range(3)


def split_images(experiment, labels, splits, groups=None, seed=0, origin="user"):
    groups = np.arange(len(labels)) if groups is None else groups
    dataset = PreprocessedDataset(None, None, labels, groups, splits, split_origin=origin)
    return EXPERIMENTS[experiment].data.split(dataset, seed)


def test_pretexts_split_each_class_60_20_20_without_a_declared_split():
    labels = np.repeat([0, 1, 2], [10, 50, 20])
    subsets = split_images("pretexts", labels, np.full(80, -1), seed=3, origin=None)
    class_counts = [np.bincount(labels[indices]).tolist() for indices in subsets]
    assert class_counts == [[6, 30, 12], [2, 10, 4], [2, 10, 4]]


@pytest.mark.parametrize(
    ("experiment", "declared_sizes", "expected_sizes"),
    [
        ("pretexts", [30, 4, 6], [30, 4, 6]),
        ("pretexts", [30, 0, 10], [24, 6, 10]),
        ("pretexts", [30, 10, 0], [24, 6, 10]),
        ("pretexts", [0, 0, 40], [24, 8, 8]),
        ("segmentation", [30, 0, 10], [27, 3, 10]),
        ("policies", [30, 4, 6], [30, 6]),
        ("policies", [30, 10, 0], [30, 10]),
        ("policies", [0, 30, 10], [30, 10]),
        ("policies", [0, 0, 40], [12, 28]),
        ("signatures", [4, 0, 36], [4, 36]),
    ],
)
def test_declared_sets_are_kept_and_missing_ones_drawn(experiment, declared_sizes, expected_sizes):
    subsets = split_images(experiment, np.arange(40) % 2, np.repeat([0, 1, 2], declared_sizes))
    assert list(map(len, subsets)) == expected_sizes
    if max(declared_sizes) < 40:
        assert subsets[-1].tolist() == list(range(40 - expected_sizes[-1], 40))


@given(st.integers(0, 999), st.sampled_from(list(EXPERIMENTS)), st.booleans())
def test_no_group_of_a_test_image_is_trained_on(seed, experiment, has_test_labels):
    rng = np.random.default_rng(seed)
    groups, labels = rng.permutation(np.arange(180) // 3), rng.integers(3, size=180)
    splits = rng.permutation(np.repeat([-1, TRAIN, VALIDATION, TEST], [20, 140, 10, 10]))
    labels[(splits == TEST) & (not has_test_labels)] = -1
    train, *holdouts = split_images(experiment, labels, splits, groups, seed)
    group_sets = [set(groups[indices]) for indices in (train, *holdouts)]
    assert len(set.union(*group_sets)) == sum(map(len, group_sets))
    assert group_sets[0].isdisjoint(groups[splits > TRAIN])
    if has_test_labels:
        np.testing.assert_array_equal(holdouts[-1], np.flatnonzero(splits == TEST))
    else:
        assert all(TEST not in splits[indices] for indices in holdouts)


@pytest.mark.parametrize("test_label", [-1, 2])
def test_test_set_without_training_classes_is_neither_scored_nor_trained_on(test_label):
    labels, splits = np.repeat([0, 1, test_label], 20), np.repeat([TRAIN, TRAIN, TEST], 20)
    assert sorted(np.concatenate(split_images("policies", labels, splits))) == list(range(40))


def test_split_that_divides_every_group_is_rejected():
    with pytest.raises(RotsigError, match="20 training images, of which 0 .* split: none"):
        split_images("policies", np.arange(40) % 2, np.repeat([0, 2], 20), np.arange(40) % 10)


@pytest.mark.parametrize("experiment", EXPERIMENTS)
def test_only_the_first_papers_experiments_pool_a_public_dataset(experiment):
    splits = np.repeat([TRAIN, TEST], [70, 30])
    train = split_images(experiment, np.arange(100) % 2, splits, origin="public")[0]
    assert (TEST in splits[train]) == (experiment in {"signatures", "segmentation", "hog"})


@given(st.lists(st.integers(0, 400), min_size=3, max_size=3), st.integers(20, 300))
def test_subset_has_enough_images_of_each_declared_set(sizes, max_count):
    sizes[0] += 20
    splits = np.repeat([TRAIN, VALIDATION, TEST], sizes)
    subset = select_subset_by_split(np.arange(len(splits)) % 3, splits, max_count)
    assert len(set(subset)) == min(max_count, len(splits))
    assert (np.bincount(splits[subset], minlength=3) >= np.minimum(sizes, len(subset) / 10)).all()


def test_subset_ignores_a_split_whose_sets_are_large_enough():
    labels, splits = np.arange(600) % 3, np.repeat([TRAIN, TEST], [400, 200])
    np.testing.assert_array_equal(
        select_subset_by_split(labels, splits, 90), select_balanced_subset(labels, 90)
    )
