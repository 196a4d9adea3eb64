"""Recognition of a split (train, val or test) in a name, or in the values of a column or array."""

import re
from collections import Counter
from collections.abc import Sequence

from rotsig.data.id_words import split_words
from rotsig.data.items import SPLIT_ALIASES

_GLUED_NAME_PATTERN = re.compile("(.+?)(dataset|data|set|images|imgs|split)")
_FLAG_TITLE_WORDS = {"is", "in", "for", "set", "image"}
_FLAG_VALUES = {"1": True, "true": True, "yes": True, "0": False, "false": False, "no": False}
_MAX_DISTINCT_VALUE_COUNT = 8


def parse_split_words(name: str) -> tuple[str | None, tuple[str, ...]]:
    """Return the split that a word of `name` names, as in seg_train or testset, and its others."""
    words = [name.lower()] if name.lower() in SPLIT_ALIASES else split_words(name)
    for index, word in enumerate(words):
        glued = _GLUED_NAME_PATTERN.fullmatch(word)
        split = SPLIT_ALIASES.get(word) or (glued and SPLIT_ALIASES.get(glued[1]))
        if split and not {"not", "non"} & set(words):
            return split, (*words[:index], *words[index + 1 :])
    return None, tuple(words)


def parse_split_value(title: str, value: str | None) -> str | None:
    """Return the split that `value` names, or affirms or denies under a `title` like is_test."""
    split, other_words = parse_split_words(title)
    is_true = _FLAG_VALUES.get((value or "").lower().removesuffix(".0"))
    # Without 'is', a column named valid or test is more likely a quality flag or a result.
    is_flag = split and {*other_words} <= _FLAG_TITLE_WORDS and (other_words or split == "train")
    if is_true is None or not is_flag:
        return parse_split_words(value or "")[0]
    return split if is_true else "test" if split == "train" else "train"


def holds_splits(title: str, values: Sequence[str | None]) -> bool:
    """Return whether a column or array without a role declares held-out images."""
    if not 1 < len(value_counts := Counter(values)) <= _MAX_DISTINCT_VALUE_COUNT:
        return False
    counts = Counter[str | None]()
    for value, count in value_counts.items():
        counts[parse_split_value(title, value) if value else "train"] += count
    # Most images under is_valid are good ones, and not a validation set.
    return (
        counts[None] <= 0.1 * len(values)
        and counts["val"] < len(values) / 2
        and counts["val"] + counts["test"] > 0
    )
