"""The label, group and split of each file, combined from its path, its header and the settings."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from rotsig.data.discovery.directory_roles import DirectoryLevels, get_directory_group
from rotsig.data.discovery.group_question import format_directory_question, format_group_question
from rotsig.data.discovery.id_candidates import IdSearch, find_id_candidates
from rotsig.data.discovery.name_ids import GroupKeys, find_augmented_sources, find_person_ids
from rotsig.data.discovery.split_names import parse_paths
from rotsig.data.items import DatasetIndex
from rotsig.data.splits import encode_names, merge_groups
from rotsig.errors import RotsigError, format_list
from rotsig.settings.sources import LocalSourceConfig

_DIRECTORY_SOURCE = "the folders"
_NAMES_SOURCE = "the ids in the paths"
_PERSON_IDS_SOURCE = "the patients or cases in the paths"


class ItemMetadata(NamedTuple):
    """The label, group and split of an image, each None if unknown."""

    label: str | None
    group: str | None
    split: str | None


@dataclass
class GroupEvidence:
    """What links the files of a dataset into groups.

    Attributes:
        keys_by_source: Each file's key or None, by the source's description in the summary.
        is_complete: Whether these keys identify the patients, so that no other ID is sought.
        lacks_patients: Whether the files are DICOM, and their headers identify no patients.
        is_one_study: Whether all headers name the same patient or study. That is believed only if
            the paths have no groups.
        levels_below_groups: If directories are groups and were not configured to be, the number of
            path components after them. Their names may then hold a coarser ID.
    """

    keys_by_source: dict[str, GroupKeys] = field(default_factory=dict)
    is_complete: bool = False
    lacks_patients: bool = False
    is_one_study: bool = False
    levels_below_groups: int = 0

    def merge_keys(self) -> GroupKeys:
        """Return one key per file, shared by files that any source links; or [] without sources."""
        groupings = list(map(encode_names, self.keys_by_source.values()))
        return list(map(str, merge_groups(*groupings))) if groupings else []


def infer_item_metadata(
    paths: Sequence[str],
    config: LocalSourceConfig,
    dataset_index: DatasetIndex,
    evidence: GroupEvidence,
    strict: bool,
) -> list[ItemMetadata]:
    """Infer the label, group and split of each file of a directory dataset.

    Args:
        paths: File paths, relative to the dataset root.
        config: Supplies `group_pattern` and `folders`.
        dataset_index: Its `label_source` and its fields on groups are updated.
        evidence: The groups that the files' headers declare.
        strict: Whether the dataset has masks or volumes; see `find_ambiguous_depth`.
    """
    parsed_paths = parse_paths(paths)
    directories = [parsed.directories for parsed in parsed_paths]
    if config.group_regex:
        evidence = match_group_pattern(paths, config.group_regex)
    elif config.folders == "groups":
        evidence = GroupEvidence()
    known_groups = evidence.merge_keys()
    levels = DirectoryLevels(directories, known_groups)
    depth = levels.find_group_depth(
        by_content=bool(known_groups) or config.folders != "classes",
        by_name=not (config.folders or config.group_regex),
        allow_top_level=not config.has_no_groups,
    )
    if config.folders == "groups" and not config.group_regex:
        depth = levels.select_group_depth(depth)
    elif not (config.folders or config.group_pattern or evidence.is_complete):
        ambiguous_depth = levels.find_ambiguous_depth(depth, strict, evidence.lacks_patients)
        if ambiguous_depth is not None:
            raise RotsigError(format_directory_question(paths, levels, ambiguous_depth))
    if depth is not None and not evidence.is_complete:
        is_configured = config.folders == "groups"
        keys = [get_directory_group(names, depth, is_configured) for names in directories]
        evidence = GroupEvidence(
            {_DIRECTORY_SOURCE: keys} | evidence.keys_by_source,
            is_complete=is_configured,
            levels_below_groups=levels.locate_level(depth, paths)[1],
        )

    class_paths = [names[:depth] for names in directories]
    if config.folders == "classes" and depth is not None:
        class_paths = [names[:depth] + names[depth + 1 :] for names in directories]
        class_paths = class_paths if len(set(class_paths)) > 1 else directories
    labels = ["/".join(names) or None for names in class_paths]
    if any(parsed.split for parsed in parsed_paths):  # train/cat/ and TEST/CAT/ are one class
        labels = [label and label.casefold() for label in labels]
    dataset_index.label_source = _DIRECTORY_SOURCE
    groups = infer_groups(paths, labels, config, dataset_index, evidence, has_masks=strict)
    return [
        ItemMetadata(label, group, parsed.split)
        for label, group, parsed in zip(labels, groups, parsed_paths, strict=True)
    ]


def match_group_pattern(paths: Sequence[str], pattern: str) -> GroupEvidence:
    """Return a group key per path: the capture groups of `pattern`, or else its entire match.

    Raises RotsigError if any path does not match.
    """
    matches = list(map(re.compile(pattern).search, paths))
    if unmatched := [path for path, match in zip(paths, matches, strict=True) if not match]:
        raise RotsigError(
            f"group_pattern: '{pattern}' is not found in {format_list(unmatched, 5)}."
        )
    keys = [str(match.groups() or match[0]).casefold() for match in matches if match]
    return GroupEvidence({"group_pattern": keys}, is_complete=True)


def infer_groups(
    paths: Sequence[str],
    labels: GroupKeys,
    config: LocalSourceConfig,
    dataset_index: DatasetIndex,
    evidence: GroupEvidence,
    has_masks: bool,
) -> GroupKeys:
    """Return each file's group or None, from `evidence` and the IDs in `paths`.

    Sets `dataset_index.group_source`, and `dataset_index.group_question` if an ID is uncertain.
    """
    if config.has_no_groups:
        return [None] * len(paths)
    keys_by_source = dict(evidence.keys_by_source)
    is_configured = config.group_regex or config.columns.get("group")
    if person_ids := [] if is_configured else find_person_ids(paths, labels):
        keys_by_source[_PERSON_IDS_SOURCE] = person_ids
    if not (evidence.is_complete or (person_ids and all(person_ids))):
        if sources := find_augmented_sources(paths):
            keys_by_source["the source images in the names"] = sources
        directory_groups = keys_by_source.get(_DIRECTORY_SOURCE, [])
        search = IdSearch(
            in_directories=not config.images.is_dir(),
            # Without labels or masks, a word that repeats is most likely an undeclared class.
            in_words=(has_masks or len(set(labels)) > 1) and not directory_groups,
            levels_below=evidence.levels_below_groups,
        )
        known_groups = directory_groups or person_ids or sources
        if candidates := find_id_candidates(paths, labels, known_groups, search):
            keys_by_source[_NAMES_SOURCE] = candidates[0].keys
            if not candidates[0].is_certain:
                question = format_group_question(paths, candidates, bool(directory_groups))
                dataset_index.group_question = question
    if evidence.is_one_study and not keys_by_source:
        keys_by_source["the DICOM headers"] = ["patient"] * len(paths)
    groups = GroupEvidence(keys_by_source).merge_keys()
    # A source that alone gives these groups makes the others redundant.
    sufficient_sources = [
        source
        for source, keys in keys_by_source.items()
        if len(set(keys) - {None}) + keys.count(None) == len(set(groups))
    ]
    dataset_index.group_source = " and ".join(sufficient_sources[:1] or keys_by_source)
    return groups or [None] * len(paths)
