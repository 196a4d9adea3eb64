"""The messages that ask whether parts of the paths are groups, with their `group_pattern`."""

import re
from collections import Counter
from collections.abc import Sequence

from rotsig.data.discovery.directory_roles import DirectoryLevels
from rotsig.data.discovery.id_candidates import (
    IdCandidate,
    IdSearch,
    find_id_candidates,
    match_remaining_paths,
)
from rotsig.errors import format_list


def format_directory_question(paths: Sequence[str], levels: DirectoryLevels, depth: int) -> str:
    """Return the message about the directories at `depth`, which may be classes or groups."""
    names, (levels_above, levels_below) = levels.names[depth], levels.locate_level(depth, paths)
    question = (
        f"The {len(names)} directories {format_list(names, 3)} may be classes, or patients whose "
        "images must stay in one split."
    )
    directories = ["/".join(path.split("/")[: levels_above + 1]) for path in paths]
    search = IdSearch(in_directories=False, in_words=False, levels_below=levels_below)
    pattern, advice = f"^{'[^/]+/' * levels_above}([^/]+)/", "As a group_pattern, the groups are"
    if any(path.count("/") <= levels_above for path in paths):
        pattern = match_remaining_paths(pattern)
    if candidates := find_id_candidates(paths, [None] * len(paths), directories, search):
        key = Counter(filter(None, candidates[0].keys)).most_common(1)[0][0]
        pattern = _simplify_pattern(candidates[0].pattern, key, candidates[0].keys, paths)
        advice = f"But several have the id {key}; if they belong together, set group_pattern:"
    hint = " Add --folders classes to that if their subdirectories are classes."
    return (
        f"{question} Set 'folders', as in --folders groups or --folders classes. {advice} "
        f"--group-pattern '{pattern}'.{hint * (depth < max(levels.names))}"
    )


def format_group_question(
    paths: Sequence[str], candidates: Sequence[IdCandidate], has_directory_groups: bool
) -> str:
    """Return the message about the first of `candidates`, with the other readings of `paths`.

    `has_directory_groups` says that directories are groups, which the candidates would join.
    """
    best = candidates[0]
    key, file_count = Counter(filter(None, best.keys)).most_common(1)[0]
    examples = [path for path, other in zip(paths, best.keys, strict=True) if other == key]
    pattern, alternatives = _simplify_pattern(best.pattern, key, best.keys, paths), {}
    local_keys = [
        (path.rpartition("/")[0], other) for path, other in zip(paths, best.keys, strict=True)
    ]
    ids = set(filter(None, best.keys))
    is_in_file_name = key in examples[0].rpartition("/")[2]
    if is_in_file_name and len({pair for pair in local_keys if pair[1]}) > len(ids):
        example = f"{examples[0].rpartition('/')[0].rpartition('/')[2]}/{key}"
        local_pattern = rf"^(?=(.*/)?).*?(?:{best.pattern})"
        local_pattern = _simplify_pattern(local_pattern, example, local_keys, paths)
        # If whole file names repeat too, numbers from 0 or 1 probably restart in each directory.
        is_count = all(map(str.isdecimal, ids)) and min(map(int, ids)) <= 1
        if is_count and len({path.rpartition("/")[2] for path in paths}) < len(paths):
            alternatives[pattern] = "an id means the same in every directory"
            pattern = local_pattern
        else:
            alternatives[local_pattern] = "the ids restart in each directory"
    for other in candidates[1:]:
        example = next(filter(None, other.keys))
        other_pattern = _simplify_pattern(other.pattern, example, other.keys, paths)
        alternatives[other_pattern] = f"the ids are like {example}"
    return "\n".join(
        [
            f"The paths repeat an id: {key} is in {file_count:,} of them, such as {examples[0]} "
            f"and {examples[-1]}. If it identifies a slide, video, patient or source image, set "
            "group_pattern to keep its images in one split:",
            f"  --group-pattern '{pattern}'",
            *(f"If {reason}, use '{other}' instead." for other, reason in alternatives.items()),
            "If each directory is a group of its own, set folders: groups (--folders groups)."
            if has_directory_groups
            else "If the images have no groups, set group_pattern: none (--group-pattern none).",
        ]
    )


def _simplify_pattern(
    pattern: str, example: str, keys: Sequence[object], paths: Sequence[str]
) -> str:
    """Return a pattern made from `example`, if it divides `paths` as `keys` do; else `pattern`."""
    literal = re.sub(
        r"[^\w/ -]", lambda match: "." if match[0] == "'" else rf"\{match[0]}", example
    )
    for variable_text in r"\d+", r"\d+|[A-Za-z]+":
        simple_pattern = re.sub(
            variable_text, lambda match: r"\d+" if match[0].isdigit() else "[A-Za-z]+", literal
        )
        matches = map(re.compile(simple_pattern).search, paths)
        simple_keys = [match and match[0] for match in matches]
        pair_count = len(set(zip(keys, simple_keys, strict=True)))
        if all(simple_keys) and len(set(keys)) == len(set(simple_keys)) == pair_count:
            return simple_pattern
    return pattern
