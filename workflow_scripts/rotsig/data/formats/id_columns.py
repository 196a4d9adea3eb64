"""Detection of repeating IDs in a column or array that has no role."""

import re
import shlex
from collections.abc import Mapping, Sequence

from rotsig.data.id_words import (
    CASE_WORDS,
    CLASS_WORDS,
    PERSON_WORDS,
    POSITION_WORDS,
    RECORDING_WORDS,
    split_words,
)
from rotsig.data.splits import MIN_GROUP_COUNT
from rotsig.errors import RotsigError, format_list
from rotsig.settings.fields import normalize_name

GROUP_COLUMN_PATTERN = "(group|patient|case|subject)(id)?"
_SUBJECT_WORDS = f"mrn|{PERSON_WORDS}|{CASE_WORDS}|animal|mouse|rat"
_TITLE_SUFFIX = "s?(id|no|nr|num|number|name|code|index|idx|label)?s?"
_SUBJECT_TITLE = re.compile(f"({_SUBJECT_WORDS}){_TITLE_SUFFIX}")
_ID_TITLE = re.compile(f"({_SUBJECT_WORDS}|{RECORDING_WORDS}){_TITLE_SUFFIX}|.*uids?|.+source")
_ATTRIBUTE_WORD = re.compile(
    rf"({CLASS_WORDS}|{POSITION_WORDS}|(bone)?age|[xy]?(min|max)|[wh]|width|height|size|area|b?box"
    r"|weight|bmi|rate|angle|orientation|quality|count|score|fold|frame|slice|index|year|month|day"
    r"|date|time|follow|spacing|target|diagnosis)s?"
)
_MIN_ANONYMOUS_ID_COUNT = 8  # distinct values, if neither the title nor their form suggests IDs


def reject_unused_ids(
    location: object,
    noun: str,
    columns: Mapping[str, Sequence[str | None]],
    labels: Sequence[str | None],
    groups: Sequence[str | None],
) -> None:
    """Raise RotsigError if any of the unused `columns` may identify groups.

    Args:
        location: The file, for the message.
        noun: "column" or "array".
        columns: Each title's values, one per image; a missing one is blank or None.
        labels: Each image's class.
        groups: Each image's known group. If there are any, only a subject's ID that links several
            of them is rejected.
    """
    # Without an x, a y is not a coordinate.
    attribute_titles = {title for title in columns if _is_attribute_title(title)} - (
        set() if "x" in columns else {"y"}
    )
    titles = [
        title
        for title, values in columns.items()
        if title not in attribute_titles and _has_ids(title, values, labels)
    ]
    if any(groups):
        titles = [
            title
            for title in titles
            if _is_subject_title(title)
            and len({pair for pair in zip(columns[title], groups, strict=True) if pair[0]})
            > len(set(filter(None, columns[title])))
        ]
    if titles:
        title, *others = sorted(
            titles, key=lambda title: (not _is_subject_title(title), not _is_id_title(title))
        )
        alternatives = f" (So do those of {format_list(others)}; choose the largest unit.)" * bool(
            others
        )
        label_hint = f" If they are the classes, add label={title}." * (not any(labels))
        raise RotsigError(
            f"{location}: the values of the {noun} {title!r} repeat.{alternatives} If they "
            f"identify patients, slides or videos, add {shlex.quote(f'group={title}')} to "
            f"'columns' (--columns).{label_hint} If the images have no groups, set group_pattern: "
            "none (--group-pattern none)."
        )


def _is_subject_title(title: str) -> bool:
    return bool(_SUBJECT_TITLE.fullmatch(normalize_name(title)))


def _is_id_title(title: str) -> bool:
    """Return whether `title` names an ID, other than a class's."""
    words = split_words(title)
    is_id = {"id", "ids"} & {*words[-1:]} and not any(map(re.compile(CLASS_WORDS).fullmatch, words))
    return bool(is_id or _ID_TITLE.fullmatch(normalize_name(title)))


def _is_attribute_title(title: str) -> bool:
    """Return whether `title` names a class or a measurement."""
    return not _is_id_title(title) and any(map(_ATTRIBUTE_WORD.fullmatch, split_words(title)))


def _has_ids(title: str, values: Sequence[str | None], labels: Sequence[str | None]) -> bool:
    """Return whether `values` repeat, do not follow from `labels`, and may be IDs."""
    rows = [(value, label) for value, label in zip(values, labels, strict=True) if value]
    distinct_values, pair_count = {value for value, _ in rows}, len(set(rows))
    follows_from_label = pair_count == len({label for _, label in rows})
    if follows_from_label or not MIN_GROUP_COUNT <= len(distinct_values) < len(rows):
        return False
    if _is_id_title(title):
        return True
    if len(distinct_values) > 0.9 * len(rows):
        return False

    def all_match(pattern: str) -> bool:
        return all(map(re.compile(pattern).fullmatch, distinct_values))

    has_many_values = len(distinct_values) >= _MIN_ANONYMOUS_ID_COUNT
    if all_match(r"\d+(\.0)?"):
        return has_many_values or all_match(r"\d{4,}(\.0)?")
    if all_match(r"[-+]?[\d.,]+(e[-+]?\d+)?|\d{1,3} ?[a-zA-Z%]{1,2}|\d+x\d+|\[.*") or all_match(
        r"\d+([-/])\d\d?\1\d+\b.*"
    ):
        return False  # measurements, with or without a unit; sizes, dates and lists
    if all_match(r"(?=.*\d)[\w./-]+"):
        return len(distinct_values) > 4 or all_match(r".{5,}")
    # Words are names if the rows of each are adjacent, or have one class.
    run_count = sum(row[0] != previous[0] for row, previous in zip(rows[1:], rows, strict=False))
    has_one_class = any(labels) and pair_count == len(distinct_values)
    return has_many_values and (has_one_class or run_count < len(distinct_values))
