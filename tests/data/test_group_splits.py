"""Tests of class-stratified splits that keep each group in one subset."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rotsig.data.splits import split_by_group, split_holdout


@given(
    st.integers(2, 5), st.integers(2, 8), st.integers(0, 99), st.sampled_from([[0.2], [0.1, 0.2]])
)
def test_training_and_test_sets_have_every_class_if_there_are_enough_groups(
    class_count, groups_per_class, seed, fractions
):
    groups_per_class += len(fractions) - 1
    groups = np.repeat(range(class_count * groups_per_class), 6)
    subsets = split_holdout(groups % class_count, groups, fractions, seed)
    assert sorted(np.concatenate(subsets)) == list(range(len(groups)))
    assert sum(len(set(groups[indices])) for indices in subsets) == class_count * groups_per_class
    for indices in subsets[0], subsets[-1]:
        assert len(set(groups[indices] % class_count)) == class_count


@pytest.mark.xfail(
    strict=True, reason="a class can have fewer remaining groups than there are folds"
)
def test_validation_set_has_every_class_if_there_are_enough_groups():
    groups = np.repeat(range(35), 6)
    _, validation_indices, _ = split_holdout(groups % 5, groups, [0.1, 0.2], seed=3)
    assert len(set(groups[validation_indices] % 5)) == 5


def test_unequal_groups_are_better_stratified_than_by_a_random_split():
    rng = np.random.default_rng(0)
    tile_counts = (rng.dirichlet([0.5] * 8, 10) * rng.integers(30, 300, (10, 1))).astype(int)
    groups, labels = (
        np.repeat(indices.ravel(), tile_counts.ravel()) for indices in np.indices(tile_counts.shape)
    )

    def compute_class_imbalance(test_indices):
        """Return the L1 distance of the test set's class distribution from the dataset's."""
        fractions = [
            np.bincount(values, minlength=8) / len(values)
            for values in (labels[test_indices], labels)
        ]
        return np.abs(np.subtract(*fractions)).sum()

    stratified_tests = [split_holdout(labels, groups, [0.2], seed)[1] for seed in range(10)]
    random_tests = [split_by_group(groups, [0.2], seed)[1] for seed in range(10)]
    assert all(len(set(groups[test_indices])) > 1 for test_indices in stratified_tests)
    assert np.mean(list(map(compute_class_imbalance, stratified_tests))) < np.mean(
        list(map(compute_class_imbalance, random_tests))
    )
    assert len({test_indices.tobytes() for test_indices in stratified_tests[:3]}) == 3


def test_ungrouped_images_use_the_unstratified_split():
    """Stored points were computed with this split, and must stay valid."""
    groups = np.r_[np.arange(98), 3, 4]  # The last two images are duplicates.
    np.testing.assert_equal(
        split_holdout(groups % 3, groups, [0.2], 1), split_by_group(groups, [0.2], 1)
    )
