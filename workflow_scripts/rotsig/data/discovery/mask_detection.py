"""Detection of the masks among the files of an image directory.

Files are clustered by name template, and a sample of each cluster is classified by its pixels. A
cluster consists of masks if its sample looks like masks while another looks like images, or if its
names contain a mask keyword and match the image names.
"""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from statistics import mean

from rotsig.data.discovery.mask_heuristics import IMAGE_APPEARANCES, MASK_APPEARANCES, Appearance
from rotsig.data.discovery.pairing import (
    get_stem,
    match_masks_to_images,
    tokenize_name,
    tokenize_subwords,
)
from rotsig.data.parallel import map_in_threads
from rotsig.data.scan import split_extension
from rotsig.errors import RotsigError, format_list

_MASK_KEYWORDS = {"gt", "seg", "truth", "groundtruth"} | {
    word + plural
    for word in ("mask", "label", "segmentation", "annotation")
    for plural in ("", "s")
}
_DIGITS_PATTERN = re.compile(r"\d+")
_TARGET_SAMPLE_COUNT, _MAX_SAMPLES_PER_CLUSTER = 96, 12

NameTemplate = tuple[tuple[str, ...], frozenset[str]]  # (frequent tokens, mask keywords)


@dataclass(eq=False)
class FileCluster:
    """The files that share a name template. `appearances` covers only a sample of `names`."""

    names: list[str]
    has_mask_keyword: bool
    appearances: dict[str, Appearance]

    def count_appearances(self, *appearances: str) -> int:
        """Count the sampled files whose appearance is one of `appearances`."""
        return sum(appearance in appearances for appearance in self.appearances.values())

    def count_matching_images(self, image_names: list[str]) -> list[int]:
        """For each file, count the `image_names` that it would be paired with as a mask."""
        return [len(matches) for matches in match_masks_to_images(image_names, self.names).values()]


def separate_masks(
    names: Sequence[str],
    classify_file: Callable[[str], Appearance],
    directories_are_classes: bool = False,
) -> tuple[list[str], list[str]]:
    """Partition `names` into (image names, mask names), preserving their order.

    Unless `directories_are_classes`, raises RotsigError if images and masks share a name template.
    """
    clusters = _build_clusters(names, classify_file)
    mask_like = [
        cluster
        for cluster in clusters
        if cluster.count_appearances(*MASK_APPEARANCES)
        > cluster.count_appearances(*IMAGE_APPEARANCES)
    ]
    if not any(
        cluster.count_appearances(*IMAGE_APPEARANCES)
        for cluster in clusters
        if cluster not in mask_like
    ):
        # The images are drawings or flat shapes, so only a keyword can identify masks.
        mask_like = [cluster for cluster in mask_like if cluster.has_mask_keyword]
    ambiguous = [
        cluster
        for cluster in clusters
        if cluster not in mask_like
        and (
            not cluster.count_appearances("colour")
            if cluster.has_mask_keyword
            else set(cluster.appearances.values()) == {"blank"}
        )
    ]
    image_names = [
        name
        for cluster in clusters
        if cluster not in mask_like + ambiguous
        for name in cluster.names
    ]
    if not image_names:
        return list(names), []
    mask_clusters = [
        cluster
        for cluster in ambiguous
        if mean(map(bool, cluster.count_matching_images(image_names))) > 0.5
    ]
    # One class among many, such as logos, may look like masks. It is then a minority of the files,
    # and they do not each match one image.
    is_minority = sum(len(cluster.names) for cluster in mask_like) < len(image_names) / 3
    mask_clusters += [
        cluster
        for cluster in mask_like
        if cluster.has_mask_keyword
        or not is_minority
        or set(cluster.count_matching_images(image_names)) == {1}
    ]
    if directories_are_classes:
        # A directory with only mask-like files is then a class too.
        image_directories = {name.rpartition("/")[0] for name in image_names}
        mask_clusters = [
            cluster
            for cluster in mask_clusters
            if cluster.has_mask_keyword or cluster.names[0].rpartition("/")[0] in image_directories
        ]
    else:
        _reject_mixed_clusters([cluster for cluster in clusters if not cluster.has_mask_keyword])
    mask_names = {name for cluster in mask_clusters for name in cluster.names}
    return (
        [name for name in names if name not in mask_names],
        [name for name in names if name in mask_names],
    )


def _reject_mixed_clusters(clusters: list[FileCluster]) -> None:
    """Raise RotsigError if the sample of a cluster has several label maps and several images."""
    for cluster in clusters:
        minority_count = min(
            cluster.count_appearances("ids"), cluster.count_appearances(*IMAGE_APPEARANCES)
        )
        if minority_count >= max(2, len(cluster.appearances) / 5):
            mask_names = [
                name for name, appearance in cluster.appearances.items() if appearance == "ids"
            ]
            raise RotsigError(
                f"Some files look like masks, such as {format_list(mask_names, 3)}, but their "
                "names do not distinguish them from the images. Move them to a separate directory "
                "or, if they are not masks, use --folders classes or a CSV listing."
            )


def _build_clusters(
    names: Sequence[str], classify_file: Callable[[str], Appearance]
) -> list[FileCluster]:
    """Cluster `names` by template, and classify a deterministic sample of each cluster."""
    names_by_template = _group_by_template(names)
    shared_keywords = frozenset.intersection(*(keywords for _, keywords in names_by_template))
    sample_size = min(
        _MAX_SAMPLES_PER_CLUSTER, max(3, _TARGET_SAMPLE_COUNT // len(names_by_template))
    )

    def classify_sample(members: list[str]) -> dict[str, Appearance]:
        appearances = {}
        for name in random.Random(0).sample(members, min(sample_size, len(members))):
            try:
                appearances[name] = classify_file(name)
            except RotsigError:
                continue  # Preprocessing reports an unreadable file if it selects it.
        return appearances

    return [
        FileCluster(members, bool(keywords - shared_keywords), appearances)
        for ((_, keywords), members), appearances in zip(
            names_by_template.items(),
            map_in_threads(classify_sample, names_by_template.values()),
            strict=True,
        )
    ]


def _group_by_template(names: Sequence[str]) -> dict[NameTemplate, list[str]]:
    """Group paths by their frequent tokens, ignoring numbers, and by their mask keywords."""
    directory_counts = Counter(name.rpartition("/")[0] for name in names)
    names_by_pattern = defaultdict(list)  # A pattern is a path with each number replaced by 0.
    for name in names:
        directory = name.rpartition("/")[0]
        # Numbered directories stay distinct if there are few of them, such as 0/ and 1/.
        directory = directory if len(directory_counts) <= 4 else _DIGITS_PATTERN.sub("0", directory)
        extension = split_extension(name)[1]
        file_pattern = _DIGITS_PATTERN.sub("0", f"{get_stem(name)}/{extension}")
        names_by_pattern[directory, file_pattern].append(name)
    get_tokens, get_subwords = cache(tokenize_name), cache(tokenize_subwords)
    token_counts = Counter[str]()
    for (directory, file_pattern), members in names_by_pattern.items():
        token_counts.update(
            dict.fromkeys({*get_tokens(directory), *tokenize_name(file_pattern)}, len(members))
        )
    min_token_count = max(3, len(names) / 50)
    names_by_template = defaultdict[NameTemplate, list[str]](list)
    for (directory, file_pattern), members in names_by_pattern.items():
        frequent_tokens = tuple(
            token
            for token in (*get_tokens(directory), *tokenize_name(file_pattern))
            if token_counts[token] >= min_token_count
        )
        keywords = frozenset(
            _MASK_KEYWORDS.intersection(get_subwords(directory) + tokenize_subwords(file_pattern))
        )
        for numbers, subset in _group_by_role_numbers(members, len(names_by_pattern)).items():
            names_by_template[frequent_tokens + numbers, keywords] += subset
    return names_by_template


def _group_by_role_numbers(
    names: list[str], pattern_count: int
) -> dict[tuple[str, ...], list[str]]:
    """Group `names` by those numeric fields that have exactly two distinct values.

    If all files share one name pattern, such a field may distinguish images from masks. If
    `pattern_count` is not 1, the result is a single group.
    """
    numbers_per_name = (
        [_DIGITS_PATTERN.findall(get_stem(name)) for name in names] if pattern_count == 1 else []
    )
    role_indices = [
        index
        for index, values in enumerate(zip(*numbers_per_name, strict=True))
        if len(set(values)) == 2
    ]
    if not role_indices:
        return {(): names}
    names_by_role = defaultdict(list)
    for name, numbers in zip(names, numbers_per_name, strict=True):
        names_by_role[tuple(numbers[index] for index in role_indices)].append(name)
    return names_by_role
