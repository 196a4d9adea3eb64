"""The rules by which experiments split a dataset, given the split that its source declares."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from rotsig.data.declared_split import DeclaredSplit, apply_declared_split
from rotsig.data.preprocessed import PreprocessedDataset, is_split_followed
from rotsig.data.splits import TEST_FRACTION, IndexArray, split_holdout

# Distinguishing rotation policies requires many test images, and scoring them is cheap.
ADVICE_TRAIN_FRACTION = 0.3

# Maps (labels, groups, holdout fractions, seed) to the training indices and each holdout's.
type RandomSplit = Callable[[IndexArray, IndexArray, Sequence[float], int], list[IndexArray]]


@dataclass(frozen=True)
class Splitter:
    """A map from a dataset and a seed to index arrays: training first, test last.

    The last sets are the declared ones that can be scored. The others are drawn from the images
    that may be trained on.

    Attributes:
        holdout_fractions: The sizes of the validation set, if there is one, and of the test set.
        split_randomly: Draws those sets.
        uses_public_split: Whether to follow a catalog entry's official split too.
    """

    holdout_fractions: tuple[float, ...]
    split_randomly: RandomSplit = split_holdout
    uses_public_split: bool = False

    def __call__(self, dataset: PreprocessedDataset, seed: int) -> list[IndexArray]:
        trainable, holdouts, _ = self.get_declared_split(dataset)
        if not (fractions := self.holdout_fractions[: -len(holdouts) or None]):
            return [trainable, *holdouts[-len(self.holdout_fractions) :]]
        groups = np.unique(dataset.groups[trainable], return_inverse=True)[1]
        subsets = self.split_randomly(dataset.labels[trainable], groups, fractions, seed)
        return [*(trainable[indices] for indices in subsets), *holdouts]

    def get_declared_split(self, dataset: PreprocessedDataset) -> DeclaredSplit:
        """Return the split of `dataset` that this follows, which may hold nothing out."""
        if is_split_followed(dataset.split_origin, self.uses_public_split):
            return apply_declared_split(dataset.labels, dataset.groups, dataset.splits)
        return DeclaredSplit(np.arange(len(dataset.groups)), [], 0)


def _split_off_training_set(
    labels: IndexArray, groups: IndexArray, test_fractions: Sequence[float], seed: int
) -> list[IndexArray]:
    """Draw the training set as the holdout, because stratified folds are at most half the data."""
    return split_holdout(labels, groups, [round(1 - test_fractions[0], 6)], seed)[::-1]


TRAIN_TEST_SPLITTER = Splitter((TEST_FRACTION,))
ADVICE_SPLITTER = Splitter(
    (1 - ADVICE_TRAIN_FRACTION,), _split_off_training_set, uses_public_split=True
)
