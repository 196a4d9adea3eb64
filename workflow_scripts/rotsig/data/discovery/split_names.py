"""Inference of the declared split (train, val or test) from directory and file names."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rotsig.data.discovery.pairing import get_stem
from rotsig.data.formats.split_columns import parse_split_words

DirectoryNames = tuple[str, ...]

_IMAGE_DIRECTORY_PATTERN = re.compile(r"im(age|g)s?(t[rs])?", re.IGNORECASE)
# Besides SPLIT_ALIASES: nnU-Net's imagesTr and imagesTs, and unlabeled images to predict.
_DIRECTORY_ALIASES = {
    **dict.fromkeys(["tr", "trn"], "train"),
    **dict.fromkeys(["ts", "tst", "tests", "pred", "predict", "prediction"], "test"),
}
_PLAIN_SPLIT_PATTERN = re.compile("(train|test)(ing)?|val(id(ation)?)?|t10k", re.IGNORECASE)
_EXTRA_TRAINING_PATTERN = re.compile("extra|aug", re.IGNORECASE)
_HOLDOUT_WORD_PATTERN = re.compile("test|val|dev|holdout", re.IGNORECASE)


class ParsedPath(NamedTuple):
    """A file's split, and its directories without the split's and generic ones such as images/."""

    directories: DirectoryNames
    split: str | None


def parse_paths(paths: Sequence[str]) -> list[ParsedPath]:
    """Parse each of the relative `paths`. File names declare the split if no directory does."""
    parents = [path.rpartition("/")[0] for path in paths]
    parsed_by_parent = _parse_directories(set(parents))
    parsed_paths = [parsed_by_parent[parent] for parent in parents]
    if any(parsed.split for parsed in parsed_by_parent.values()):
        return parsed_paths
    return [
        ParsedPath(parsed.directories, split) if split else parsed
        for parsed, split in zip(parsed_paths, _parse_file_names(paths), strict=True)
    ]


def _parse_file_names(paths: Sequence[str]) -> Sequence[str | None]:
    """Return the split that each file's name declares, if held-out and other files share a parent.

    Otherwise the word is a class, or a stray file's.
    """
    no_splits, names = [None] * len(paths), [path.rpartition("/")[2] for path in paths]
    if sum(map(bool, map(_HOLDOUT_WORD_PATTERN.search, names))) < 0.02 * len(paths):
        return no_splits
    splits = [parse_split_words(get_stem(name))[0] for name in names]
    is_held_out = [split in {"val", "test"} for split in splits]
    parents = [path.rpartition("/")[0] for path in paths]
    mixed_parent_count = len(set(zip(parents, is_held_out, strict=True))) - len(set(parents))
    is_declared = sum(is_held_out) > 1 and mixed_parent_count > len(set(parents)) / 2
    return splits if is_declared else no_splits


def _parse_directory_name(name: str) -> tuple[str | None, DirectoryNames]:
    """Return the split that `name` may name, and its other words."""
    split, words = parse_split_words(name)
    if not split and words and words[-1] in _DIRECTORY_ALIASES:
        return _DIRECTORY_ALIASES[words[-1]], words[:-1]
    return split, words


def _parse_directories(directories: set[str]) -> dict[str, ParsedPath]:
    """Parse each directory path. Only its first split counts: test/train/ is a class of vehicle."""
    names_by_directory = {path: tuple(filter(None, path.split("/"))) for path in directories}
    children: dict[DirectoryNames, set[str]] = defaultdict(set)
    for names in names_by_directory.values():
        for depth, name in enumerate(names):
            children[names[:depth]].add(name)
    split_by_directory = _find_split_directories(children)
    parsed_by_directory = {}
    for path, names in names_by_directory.items():
        remaining_names, split = list[str](), None
        for depth, name in enumerate(names):
            # Extracting seg_train.zip makes seg_train/seg_train/.
            is_doubled = depth and children[names[:depth]] == {names[depth - 1]}
            if not split and names[: depth + 1] in split_by_directory:
                class_names, split = split_by_directory[names[: depth + 1]]
                remaining_names += class_names
            elif not (is_doubled or _IMAGE_DIRECTORY_PATTERN.fullmatch(name)):
                remaining_names.append(name)
        parsed_by_directory[path] = ParsedPath(tuple(remaining_names), split)
    return parsed_by_directory


def _find_split_directories(
    children: dict[DirectoryNames, set[str]],
) -> dict[DirectoryNames, ParsedPath]:
    """Map each directory that is a split to that split, and to a class in its name, if any.

    `children` has the subdirectories of each directory.
    """
    parsed_names = {name: _parse_directory_name(name) for name in set().union(*children.values())}
    splits_by_other_words: dict[DirectoryNames, set[str]] = defaultdict(set)
    for split, other_words in parsed_names.values():
        splits_by_other_words[other_words].update(filter(None, [split]))
    paired_words = {words for words, splits in splits_by_other_words.items() if len(splits) > 1}
    parsed_by_directory: dict[DirectoryNames, ParsedPath] = {}
    for parent, names in children.items():
        sibling_splits = {parsed_names[name][0] for name in names}
        are_all_splits = None not in sibling_splits and len(sibling_splits) > 1
        has_class_words = len({parsed_names[name][1] for name in names} & paired_words) > 1
        splits_here = {}
        for name in names:
            split, words = parsed_names[name]
            # A name that is not plain needs a counterpart: seg_train and seg_test, train and dev.
            if split and (
                _PLAIN_SPLIT_PATTERN.fullmatch(name) or words in paired_words or are_all_splits
            ):
                splits_here[name] = ParsedPath((" ".join(words),) * has_class_words, split)
        shared_names = set().union(*(children.get((*parent, name), ()) for name in splits_here))
        # A directory of any name is a split if it has the subdirectories of a split beside it.
        for name in names - splits_here.keys() if shared_names else ():
            own_names = children.get((*parent, name), set())
            if own_names <= shared_names and len(own_names) > (len(names) > 2):
                is_training = _EXTRA_TRAINING_PATTERN.match(name) or "train" not in sibling_splits
                split = parsed_names[name][0] or ("train" if is_training else "test")
                splits_here[name] = ParsedPath((), split)
        parsed_by_directory |= {(*parent, name): parsed for name, parsed in splits_here.items()}
    return parsed_by_directory
