"""The regular expressions of the parts of a path that may be a group's ID, in order of likelihood.

A field is a run of letters and digits. Names usually run from the coarsest ID to the finest.
"""

import re
from collections.abc import Iterator
from typing import NamedTuple

from rotsig.data.discovery.name_ids import RECORDING_ID_PATTERN
from rotsig.data.id_words import CLASS_WORDS, POSITION_WORDS

FIELD_PATTERN = re.compile(r"[^\W_]+")
_THROUGH_NUMBERED_FIELD = r"[^\d/]*\d[^\W_]*+"
_MAX_FIELD_COUNT = 10
# A setting or position is never an ID. An item's counter is one only if nothing else is, as when
# each frame has several augmented copies.
_SETTING = re.compile(
    rf"(?<![a-z\d])(?:(?:{CLASS_WORDS}|{POSITION_WORDS}|view|cam(?:era)?|ch(?:annel)?|band|size|zoom"
    r"|mag|rot|angle|age|iso|conf|batch|fold|part|chunk|shard|set|im(?:age|g)s)[-_ =]?\d+"
    r"|\d+(?:x\d*|px|deg)|\d\d?y)$",
    re.IGNORECASE,
)
_COUNTER = re.compile(
    r"(?<![a-z\d])(?:frame|slice|tile|patch|crop|cell|aug|copy)[-_ ]?\d+$", re.IGNORECASE
)


class IdPattern(NamedTuple):
    """A regular expression whose first capture group may be an ID.

    Attributes:
        min_repeated_fraction: The fraction of files whose ID must repeat.
        is_positional: Whether the ID is located by counting fields, which needs uniform names.
    """

    regex: str
    min_repeated_fraction: float
    is_positional: bool = False


def is_setting(text: str) -> bool:
    """Return whether `text` ends in a coordinate, class number or setting, such as Row_1 or 40X."""
    return bool(_SETTING.search(text))


def iter_directory_patterns(example: str) -> Iterator[IdPattern]:
    """Yield a pattern for each directory level of the path `example`."""
    for depth in range(example.count("/")):
        yield IdPattern(rf"^{'[^/]+/' * depth}([^/]+)/", 0.5)


def iter_name_patterns(example: str, levels_below: int) -> Iterator[IdPattern]:
    """Yield patterns for paths like `example`, within the name that has `levels_below` it."""
    name = example.split("/")[-1 - levels_below]
    start = rf"(?:^|/)(?=[^/]*{'/[^/]*' * levels_below}$)"
    name_end = "/" if levels_below else r"\.\w+$"
    deferred_prefixes: list[IdPattern] = []
    for field_count in range(1, _MAX_FIELD_COUNT + 1):
        fields = rf"(?:{_THROUGH_NUMBERED_FIELD}){{{field_count}}}"
        prefix = re.match(fields, name)
        pattern = IdPattern(
            f"{start}({fields if field_count > 1 else _THROUGH_NUMBERED_FIELD})", 0.05
        )
        if deferred_prefixes or (prefix and (is_setting(prefix[0]) or _COUNTER.search(prefix[0]))):
            deferred_prefixes.append(pattern)
        elif field_count > 1 and prefix and ends_with_recording_id(prefix[0]):
            deferred_prefixes.append(pattern)  # The recording's own field is coarser.
        else:
            yield pattern
        if not prefix:
            break
    yield IdPattern(rf"{start}([a-zA-Z_]*\d+)(?:[a-zA-Z]+\d+|[a-zA-Z]){name_end}", 0.9)
    yield IdPattern(rf"{start}([^\d/]*[^\W\d_])[\W_]*\d+(?![^\W_])", 0.5)  # smith_3
    yield from _list_field_patterns(name if levels_below else name.rpartition(".")[0], start)
    yield from deferred_prefixes


def _list_field_patterns(stem: str, start: str) -> list[IdPattern]:
    """Return a pattern for each field of `stem` that a word, letters or its length set apart.

    A short number alone is a counter there. Recordings, such as video7, come first.
    """
    fields, patterns = list(FIELD_PATTERN.finditer(stem)), []
    for index, field in enumerate(fields[:_MAX_FIELD_COUNT]):
        text = stem[: field.end()]
        if is_setting(text) or _COUNTER.search(text) or re.fullmatch(r"[a-z]\d+", field[0]):
            continue
        if word := re.search(r"(?<![^\W_])([a-zA-Z]{2,}[-_ ]?)\d+[a-z]?$", text):
            # The word locates the field even if the number of fields before it varies.
            regex = rf"{start}[^/]*?(?<![^\W_])({word[1]}\d++)(?![^\W_]{{2}})"
            patterns.append((text, IdPattern(regex, 0.9)))
        if len(field[0]) >= 5 or not field[0].isdigit():
            preceding_fields = rf"(?:[^\W_]+[^a-zA-Z\d/]+){{{index}}}" * bool(index)
            regex = rf"{start}{preceding_fields}([^\W_]+)"
            patterns.append((text, IdPattern(regex, 0.9, is_positional=True)))
    patterns.sort(key=lambda pair: not ends_with_recording_id(pair[0]))
    return [pattern for _, pattern in patterns]


def ends_with_recording_id(text: str) -> bool:
    """Return whether `text` ends in an ID such as video7 or slide_3fa9c2d1."""
    return any(match.end() == len(text) for match in RECORDING_ID_PATTERN.finditer(text))
