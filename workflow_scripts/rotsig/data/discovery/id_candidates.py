"""Detection of parts of file paths that repeat as the ID of a slide, video or patient would."""

import re
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

from rotsig.data.discovery.id_patterns import (
    FIELD_PATTERN,
    IdPattern,
    ends_with_recording_id,
    is_setting,
    iter_directory_patterns,
    iter_name_patterns,
)
from rotsig.data.discovery.name_ids import RECORDING_ID_PATTERN, GroupKeys
from rotsig.data.splits import MIN_GROUP_COUNT

_GENERIC_NAME_PATTERN = re.compile(
    r"im(?:age|g)s?|photo|pic(?:ture)?|download|screen ?shot|dsc[a-z]?|pxl"
    r"|(?:train|val|valid|test)\d*",
    re.IGNORECASE,
)
# A date with its time or WhatsApp counter, a date alone, or PASCAL VOC's year and counter.
_TIMESTAMP_PATTERN = re.compile(
    r"(?<!\d)(?:(?:(?:19|20)\d\d[-_.]?[01]\d[-_.]?[0-3]\d|[0-3]\d[-.][0-3]\d[-.]20\d\d)"
    r"(?:\D{1,4}\d\d?[-_.:]?[0-5]\d[-_.:]?[0-5]\d+|-WA\d+)?|20\d\d_\d{6})(?!\d)"
)
_MIN_WORD_ID_COUNT = 5
_MAX_CANDIDATE_COUNT = 3
# IDs are sought in runs of adjacent files, which keep the files of one ID together.
_RUN_LENGTH, _RUN_COUNT = 200, 25


@dataclass(frozen=True)
class IdCandidate:
    """A part of the paths that repeats as a group's ID would.

    Attributes:
        pattern: A `group_pattern` that extracts `keys`.
        keys: Each path's ID, or None if it has none.
        is_certain: Whether it is the paths' only ID that a word such as `video` introduces.
    """

    pattern: str
    keys: GroupKeys
    is_certain: bool


@dataclass(frozen=True)
class IdSearch:
    """Where IDs are sought.

    Attributes:
        in_directories: Whether a whole directory name may be one.
        in_words: Whether one may lack digits, as a surname does.
        levels_below: The number of path components after the name that is searched.
    """

    in_directories: bool
    in_words: bool
    levels_below: int = 0


def find_id_candidates(
    paths: Sequence[str], labels: GroupKeys, known_groups: GroupKeys, search: IdSearch
) -> list[IdCandidate]:
    """Return the parts of the relative `paths` that may be IDs of groups, the likeliest first.

    The files of each of `known_groups`, which may be [], count as one file.
    """
    index_by_group = {group or index: index for index, group in enumerate(known_groups)}
    indices = sorted(index_by_group.values()) or range(len(paths))
    stride = max(_RUN_LENGTH, len(indices) // _RUN_COUNT)
    sample = [
        (paths[index], labels[index], _TIMESTAMP_PATTERN.search(paths[index]))
        for rank, index in enumerate(indices)
        if rank % stride < _RUN_LENGTH and paths[index].count("/") >= search.levels_below
    ]
    if not sample:
        return []
    example = sample[len(sample) // 2][0]
    patterns = [*iter_directory_patterns(example)] * search.in_directories
    patterns += iter_name_patterns(example, search.levels_below)
    field_counts = Counter(
        len(FIELD_PATTERN.findall(path.split("/")[-1 - search.levels_below])) for path, *_ in sample
    )
    if max(field_counts.values()) < 0.9 * len(sample):
        patterns = [pattern for pattern in patterns if not pattern.is_positional]
    fractions = {
        pattern.regex: fraction
        for pattern in patterns
        if (fraction := _measure_repetition(pattern, sample, search.in_words))
        >= pattern.min_repeated_fraction
    }
    recording_count = len({match[0] for match in RECORDING_ID_PATTERN.finditer(example)})
    candidates: dict[int, IdCandidate] = {}  # by the number of groups, to omit equivalent ones
    # IDs that mostly repeat come first: a few repetitions may be collisions of short hashes.
    for regex in sorted(fractions, key=lambda regex: fractions[regex] < 0.5):
        matches = list(map(re.compile(regex).search, paths))
        keys = [match and match[1] for match in matches]
        is_certain = recording_count == 1 and all(
            match and ends_with_recording_id(match.string[: match.end(1)])
            for match in {match and match[1]: match for match in matches}.values()
        )
        complete_regex = regex if all(keys) else match_remaining_paths(regex)
        candidates.setdefault(len(set(keys)), IdCandidate(complete_regex, keys, is_certain))
        if is_certain or len(candidates) == _MAX_CANDIDATE_COUNT:
            break
    return list(candidates.values())


def match_remaining_paths(regex: str) -> str:
    """Return a `group_pattern` under which each path that `regex` misses is a group of its own."""
    return rf"{regex}|^(?!.*{regex})(.*)"


def _measure_repetition(
    pattern: IdPattern, sample: Sequence[tuple[str, str | None, re.Match | None]], in_words: bool
) -> float:
    """Return the fraction of `sample` whose ID under `pattern` repeats and is not its class.

    `sample` holds each file's path, label and timestamp. A part of a timestamp is no ID.
    """
    counts, labels_by_id = Counter[tuple[str, str]](), defaultdict(set)
    search = re.compile(pattern.regex).search
    for path, label, timestamp in sample:
        if not (match := search(path)) or (timestamp and _splits_match(match.span(1), timestamp)):
            continue
        counts[path[: match.start(1)].rpartition("/")[0], match[1]] += 1
        labels_by_id[match[1]].add(label)
    # An ID must repeat within a directory, because counters restart in each.
    repeated_ids = {key for (_, key), count in counts.items() if count > 1}
    repeated_counts = Counter[str]()
    for (_, key), count in counts.items():
        if key in repeated_ids and not (is_setting(key) or _GENERIC_NAME_PATTERN.fullmatch(key)):
            repeated_counts[key] += count
    ids_by_label = defaultdict(list)
    for key in repeated_counts:
        for label in labels_by_id[key]:
            ids_by_label[label].append(key)
    ids = {key for keys in ids_by_label.values() if _are_several_ids(keys) for key in keys}
    are_words = not any(re.search(r"\d", key) or ends_with_recording_id(key) for key in ids)
    if len(ids) < MIN_GROUP_COUNT or (
        are_words and (len(ids) < _MIN_WORD_ID_COUNT or not in_words)
    ):
        return 0.0
    return sum(repeated_counts[key] for key in ids) / len(sample)


def _splits_match(span: tuple[int, int], match: re.Match[str]) -> bool:
    """Return whether `span` starts or ends inside `match`."""
    return any(match.start() < position < match.end() for position in span)


def _are_several_ids(keys: Sequence[str]) -> bool:
    """Return whether the `keys` of one class are more than its name, or two naming schemes."""
    if len(keys) != 2:
        return len(keys) > 2
    first_form, second_form = (re.sub(r"\d+", "0", key) for key in keys)
    have_other_digits = re.findall(r"\d+", keys[0]) != re.findall(r"\d+", keys[1])
    return first_form == second_form or (have_other_digits and len(keys[0]) == len(keys[1]))
