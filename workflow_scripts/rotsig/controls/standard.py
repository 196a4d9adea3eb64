"""The built-in controls, which distinguish image matching from rotation detection.

In paper A's probe only matching pairs have a rotated second image, so the probe can succeed by
detecting black corners or an unusual orientation.
"""

from dataclasses import replace

from rotsig.colors import GRAY, GREEN, ORANGE, RED
from rotsig.controls.base import Control
from rotsig.transforms.pairs import Pairs


def _rotate_negatives(pairs: Pairs, image_count: int) -> Pairs:
    """Replace the second image of each negative pair with its rotated view."""
    feature_indices = pairs.feature_indices.clone()
    feature_indices[pairs.labels == 0, 1] += image_count
    return replace(pairs, feature_indices=feature_indices)


FROZEN_CONTROL = Control(
    "frozen",
    "pretraining",
    lambda train_indices: train_indices[:0],
    title="{start}",
    condition="With {start} as it is",
    conclusion_if_removed="pretraining makes it",
    conclusion_if_kept="it does not come from pretraining",
    color=GRAY,
    linestyle=":",
)
ROTATED_NEGATIVES_CONTROL = Control(
    "rotated_negatives",
    "pairs",
    _rotate_negatives,
    title="Non-matching pairs rotated too",
    condition="When non-matching pairs are rotated too",
    conclusion_if_removed="it came from detecting rotation rather than from matching images",
    conclusion_if_kept="it is not just the detection of rotation",
    color=RED,
    linestyle="-",
)
SECOND_ONLY_CONTROL = Control(
    "second_only",
    "pairs",
    lambda pairs, _: replace(pairs, feature_indices=pairs.feature_indices[:, 1:]),
    title="Second image only",
    condition="When the classifier sees only the second image",
    conclusion_if_removed="it takes both images",
    conclusion_if_kept="it can arise with no matching at all",
    color=ORANGE,
    allows_chance_accuracy=True,  # at angle 0, one image does not predict the label
)
DISC_CONTROL = Control(
    "disc",
    "views",
    lambda y, x: y**2 + x**2 <= x.max() ** 2,
    title="Corners cut away",
    condition="With the corners of every image cut away",
    conclusion_if_removed="the rotation was given away by the corners that it leaves empty",
    conclusion_if_kept="it does not come from the corners",
    color=GREEN,
    linestyle="-.",
)
