"""An example control: swap the order of the two images in each of the probe's pairs."""

from dataclasses import replace

from rotsig.controls.base import Control

SWAPPED = Control(
    "swapped",
    "pairs",
    lambda pairs, _: replace(pairs, feature_indices=pairs.feature_indices.flip(1)),
    title="Swapped",
    condition="With the two images swapped",
    allows_chance_accuracy=True,
)
