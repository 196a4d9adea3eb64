"""Groups and splits of miniatures of public data sets, read as a user would read them."""

import re

import numpy as np
import pytest

import rotsig
from public_layouts import LAYOUTS, Kind
from rotsig.data.items import SPLIT_NAMES

# Their names have the form of ids, so rotsig asks, and the answer is none.
UNDECIDABLE_LAYOUTS = {"food11_flat", "utkface"}
# The first pattern keeps the true groups whole, but joins some: a class has two naming schemes, or
# the ids restart in each class.
COARSE_LAYOUTS = {"kermany_pneumonia", "cov19_ct_db"}
# The answer is another one that the message offers.
ANSWERS = {
    "iwildcam_2019": ("location", {"columns": {"group": "location"}}),
    "breakhis": ("--folders groups", {"folders": "groups", "group_pattern": None}),
    "idc": ("--folders classes", {"folders": "classes"}),
}
# Augmentor's output/ directories are read as subclasses.
MISLABELED_LAYOUTS = {"augmentor_resized", "augmentor_rotated"}


def load_with_answer(name, options):
    """Load a layout. If rotsig asks about groups, set the option that its message proposes."""
    try:
        return rotsig.load_images(**options), False
    except rotsig.RotsigError as error:
        message = str(error)
    phrase, answer = ANSWERS.get(name, ("", {}))
    assert phrase in message
    if column := re.search(r"add group=(\S+) to", message):
        columns = options.get("columns", {}) | {"group": column[1]} | answer.get("columns", {})
        return rotsig.load_images(**options | {"columns": columns}), True
    pattern = re.search("--group-pattern '(.*?)'", message)
    assert pattern, message
    group_pattern = "none" if name in UNDECIDABLE_LAYOUTS else pattern[1]
    return rotsig.load_images(**options, **{"group_pattern": group_pattern} | answer), True


def match_images(images, saved_images):
    """Return the index of the nearest of `saved_images` for each of `images`."""
    loaded, saved = (np.float32(x).reshape(len(x), -1) for x in (images, saved_images))
    return ((saved**2).sum(axis=1) - 2 * loaded @ saved.T).argmin(axis=1)


def refines_partition(keys, coarse_keys):
    return len(set(zip(keys, coarse_keys, strict=True))) == len(set(keys))


@pytest.mark.parametrize("name", LAYOUTS)
def test_layout_has_its_true_groups_labels_and_split(name, tmp_path):
    layout = LAYOUTS[name](tmp_path)
    dataset, was_asked = load_with_answer(name, layout.options)
    assert len(dataset.images) == len(layout.pixels)
    indices = match_images(dataset.images, layout.pixels)
    groups = np.array(layout.groups)[indices] if layout.groups else range(len(indices))
    labels = [layout.labels and layout.labels[index] for index in indices]

    assert refines_partition(groups, dataset.groups)
    assert refines_partition(dataset.groups, groups) == (name not in COARSE_LAYOUTS)
    assert refines_partition(dataset.labels, labels)
    assert refines_partition(labels, dataset.labels) == (name not in MISLABELED_LAYOUTS)
    if not layout.groups or layout.kind == Kind.CONTENT_COPIES:
        assert was_asked == (name in UNDECIDABLE_LAYOUTS)

    train, test = dataset.split_indices(seed=0)
    assert set(dataset.groups[train]).isdisjoint(dataset.groups[test])
    if layout.splits:
        splits = np.array(layout.splits)[indices]
        assert set(splits[train]) == {"train"}
        if len(set(splits)) > 1:
            assert [SPLIT_NAMES[split] for split in dataset.splits] == splits.tolist()
