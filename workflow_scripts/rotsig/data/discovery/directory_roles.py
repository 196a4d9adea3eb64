"""Inference of which directory levels are classes, and which one is groups such as patients."""

import re
from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from rotsig.data.discovery.name_ids import GroupKeys, is_id_directory, is_patient_directory
from rotsig.data.discovery.split_names import DirectoryNames
from rotsig.data.id_words import CLASS_WORDS

# Up to this many directories are always read as classes, unless `strict` is set.
_MAX_UNAMBIGUOUS_CLASS_COUNT = 4
_MAX_UNAMBIGUOUS_SUBCLASS_COUNT = 3  # per parent directory, on average
_NUMBERED_CLASS_PATTERN = re.compile(rf"({CLASS_WORDS})[-_ ]?\d+", re.IGNORECASE)


class DirectoryLevels:
    """The depths at which the files' directories differ.

    Args:
        directories: Each file's directories, without those that name a split.
        known_groups: Each file's group from another source, or [].

    Attributes:
        names: The directories' names at each such depth.
    """

    def __init__(self, directories: Sequence[DirectoryNames], known_groups: GroupKeys) -> None:
        self.names: dict[int, list[str]] = {}
        self._directories, self._depths_of_single_groups = directories, set()
        for depth in range(max(map(len, directories))):
            members = defaultdict(set)  # the groups, or else the file indices, under each directory
            for index, names in enumerate(directories):
                if len(names) > depth:
                    members[names[: depth + 1]].add(known_groups[index] if known_groups else index)
            if len(members) > 1:
                self.names[depth] = [names[-1] for names in members]
                if sum(len(keys) == 1 for keys in members.values()) >= 0.9 * len(members):
                    self._depths_of_single_groups.add(depth)

    def find_group_depth(
        self, by_content: bool, by_name: bool, allow_top_level: bool
    ) -> int | None:
        """Return the first depth whose directories are groups, or None.

        They are if each holds one group or file (`by_content`), or is named like case_07
        (`by_name`). Names count at the first depth only with `allow_top_level`.
        """
        for depth, names in self.names.items():
            is_top_level, is_few = (
                depth == min(self.names),
                len(names) <= _MAX_UNAMBIGUOUS_CLASS_COUNT,
            )
            is_id = is_patient_directory if is_top_level and is_few else is_id_directory
            if (by_content and depth in self._depths_of_single_groups) or (
                by_name and (allow_top_level or not is_top_level) and all(map(is_id, names))
            ):
                return depth
        return None

    def select_group_depth(self, detected_depth: int | None) -> int | None:
        """Return the depth of the groups under `folders: groups`, at or above `detected_depth`."""
        names_by_depth = self._get_names_above(detected_depth)
        # Under class directories, patient directories are numbered and their names rarely repeat.
        unique_name_depths = [
            depth
            for depth, names in names_by_depth.items()
            if _are_numbered(names) and len(set(names)) > 0.75 * len(names)
        ]
        # Otherwise, they have more names than their parents, which a patient's visits do not.
        nested_depths = [
            depth
            for parent_depth, depth in pairwise(names_by_depth)
            if len(set(names_by_depth[depth])) > len(names_by_depth[parent_depth])
            and not _are_numbered(names_by_depth[parent_depth])
        ]
        return next(iter(unique_name_depths or nested_depths or names_by_depth), detected_depth)

    def locate_level(self, depth: int, paths: Sequence[str]) -> tuple[int, int]:
        """Return the numbers of components before and after a directory at `depth` in `paths`."""
        index = next(index for index, names in enumerate(self._directories) if len(names) > depth)
        *components, _ = paths[index].split("/")
        name = self._directories[index][depth]
        position = components.index(name) if name in components else depth
        return position, len(components) - position

    def find_ambiguous_depth(
        self, group_depth: int | None, strict: bool, is_medical: bool
    ) -> int | None:
        """Return a depth above `group_depth` whose directories may be either classes or groups.

        Args:
            group_depth: The depth of the detected groups, if any.
            strict: Whether numbered or numerous directories are as likely patients as classes, as
                they are with masks or volumes.
            is_medical: The same, for numerous directories alone.
        """
        names_by_depth = self._get_names_above(group_depth)
        depths = list(names_by_depth)
        numbered = [depth for depth in depths if _are_numbered(names_by_depth[depth])]
        numerous = [
            depth for depth in depths if len(names_by_depth[depth]) > _MAX_UNAMBIGUOUS_CLASS_COUNT
        ]
        # A class has no subdirectories, unless those are classes too, like an alphabet's letters.
        numbered_parents = [depth for depth in numbered if depth in numerous and depth < depths[-1]]
        nested = [
            depth
            for parent_depth, depth in pairwise(depths)
            if _may_be_groups(names_by_depth[depth], len(names_by_depth[parent_depth]))
        ]
        ambiguous_depths = (
            (numbered or numerous) * strict or numbered_parents or nested or numerous * is_medical
        )
        return next(iter(ambiguous_depths), None)

    def _get_names_above(self, end_depth: int | None) -> dict[int, list[str]]:
        return {
            depth: names
            for depth, names in self.names.items()
            if end_depth is None or depth < end_depth
        }


def get_directory_group(directories: DirectoryNames, depth: int, is_configured: bool) -> str | None:
    """Return the group that the directory at `depth` identifies, or None for a shorter path.

    `is_configured` says that `folders` is groups.
    """
    if len(directories) <= depth:
        return None
    # Ignore the parents of a patient directory: one patient may appear under several classes.
    start = depth if is_configured or is_id_directory(directories[depth]) else 0
    return "/".join(directories[start : depth + 1]).casefold()


def _may_be_groups(names: Sequence[str], parent_count: int) -> bool:
    """Return whether `names`, inside `parent_count` class directories, may not be subclasses."""
    if _are_numbered(names):
        return len(names) > parent_count and not all(map(_NUMBERED_CLASS_PATTERN.fullmatch, names))
    return len(set(names)) > _MAX_UNAMBIGUOUS_SUBCLASS_COUNT * parent_count


def _are_numbered(names: Sequence[str]) -> bool:
    return all(any(map(str.isdigit, name)) for name in names)
