"""Labeled pairs of views, which the pair probe classifies and some controls modify."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class Pairs:
    """A set of positive and negative pairs.

    Attributes:
        feature_indices: (pairs, members) row indices into a feature table.
        labels: 1 for a positive pair and 0 for a negative pair.
    """

    feature_indices: Tensor
    labels: Tensor


PairTransform = Callable[[Pairs, int], Pairs]  # the second argument is the number of images
