"""Invariants of group inference over arbitrary naming schemes."""

import re
from pathlib import Path

from hypothesis import given, settings
from hypothesis import strategies as st

from rotsig.data.discovery.grouping import GroupEvidence, infer_item_metadata
from rotsig.data.items import DatasetIndex
from rotsig.errors import RotsigError
from rotsig.settings.sources import LocalSourceConfig

TOKENS = [
    *["{group}", "{group:05}", "{member}", "{word}", "{split}", "{index}"] * 2,
    *["/", "/", "/", "_", "_", "-", " ", ".", "(", "'", "+", "é", "患", "²"],
    *["patient", "video", "frame", "images", "P", "x", "2024-01-05"],
]
TEMPLATES = st.lists(st.sampled_from(TOKENS), max_size=10).map("".join)


def format_path(template, index):
    group, member = divmod(index, 4)
    values = {"word": "abcdefghijkl"[group] * 3, "split": "test" if member == 3 else "train"}
    path = template.format(index=index, group=group, member=member, **values)
    return re.sub("/+", "/", f"{path}_{index}.png").lstrip("/")


def infer_metadata(paths, strict, **options):
    """Return the files' metadata, and the question about their groups, if any."""
    config, dataset_index = LocalSourceConfig(images=Path(), **options), DatasetIndex()
    try:
        metadata = infer_item_metadata(paths, config, dataset_index, GroupEvidence(), strict)
    except RotsigError as error:
        return None, str(error)
    return metadata, dataset_index.group_question


@settings(max_examples=150)
@given(TEMPLATES, TEMPLATES, st.sampled_from([0, 1, 24]), st.booleans())
def test_every_question_is_answered_by_none_or_its_pattern(template, other, other_count, strict):
    paths = sorted(format_path(other if i < other_count else template, i) for i in range(48))
    metadata, question = infer_metadata(paths, strict, group_pattern="none")
    assert not question
    assert {item.group for item in metadata} == {None}
    if question := infer_metadata(paths, strict)[1]:
        pattern = re.search("--group-pattern '(.*?)'", question)[1]
        metadata, question = infer_metadata(paths, strict, group_pattern=pattern)
        assert not question
        assert len({item.group for item in metadata}) > 1
