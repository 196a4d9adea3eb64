"""IDs in file paths whose meaning is certain, because a word or an export tool marks them."""

import re
from collections.abc import Sequence

from rotsig.data.id_words import CASE_WORDS, PERSON_WORDS, RECORDING_WORDS

type GroupKeys = Sequence[str | None]

# What follows such a word: a hash, a number or a capital letter.
_ID = (
    r"(?:[-_ ]?(?:id|no))?"
    r"(?:[-_ .#]*[a-f\d]{8,}|(?:[-_ .#]+[a-z]{0,3})?\d+|[-_ ]?(?-i:[A-Z])(?![a-z\d]))"
)
# In a directory such as case_1_07/, the first number alone may be a hospital's.
_ID_END = r"(?!\d|(?:[-_]\d+)+/)"
# In order of preference: one patient may have several cases. pT1 is a tumor's stage.
_PERSON_ID_PATTERNS = [
    re.compile(rf"(?:{pattern}){_ID_END}", re.IGNORECASE)
    for pattern in (
        rf"(?<![a-z])(?-i:(?!pT))(?:{PERSON_WORDS}){_ID}|TCGA[-_]\w\w[-_]\w{{4}}",
        rf"(?<![a-z])(?:{CASE_WORDS}){_ID}|(?<![^/])(p[-_]?\d\d+)(?!/\1)",
    )
]
RECORDING_ID_PATTERN = re.compile(rf"(?<![a-z])(?:{RECORDING_WORDS}){_ID}", re.IGNORECASE)
_ID_DIRECTORY_PATTERN = re.compile(
    rf"((?:{PERSON_WORDS}|{CASE_WORDS}|{RECORDING_WORDS}){_ID}|p[-_]?\d\d).*", re.IGNORECASE
)
# Even a few of these are no classes, unlike p53/ or lesion_A/.
_PATIENT_DIRECTORY_PATTERN = re.compile(
    r"(patient|pat|pt|case|subject|subj|sub|slide)[-_ .#]*\d.*", re.IGNORECASE
)
# An augmented copy's name holds its source's: x_jpg.rf.<hash>.jpg, or cat_original_x.jpg_<id>.jpg.
_AUGMENTED_SOURCE_PATTERN = re.compile(
    r"[^/]+(?=\.rf\.[0-9a-f]{6})|(?<=_original_)[^/]+?\.(?:jpe?g|png|tiff?|bmp)(?=_)", re.IGNORECASE
)


def is_id_directory(name: str) -> bool:
    """Return whether `name` is like that of a patient or recording, such as P001 or video3."""
    return bool(_ID_DIRECTORY_PATTERN.fullmatch(name))


def is_patient_directory(name: str) -> bool:
    """Return whether `name` can hardly be a class's, as case_07 cannot."""
    return bool(_PATIENT_DIRECTORY_PATTERN.fullmatch(name))


def find_person_ids(paths: Sequence[str], labels: GroupKeys) -> GroupKeys:
    """Return the ID in each path, such as patient07, or [] if many lack one or it is the class."""
    sample = paths[:: len(paths) // 100 + 1]
    for pattern in _PERSON_ID_PATTERNS:
        if sum(map(bool, map(pattern.search, sample))) < 0.9 * len(sample):
            continue
        keys = [match and _normalize_id(match[0]) for match in map(pattern.search, paths)]
        is_class = len(set(zip(keys, labels, strict=True))) == len(set(labels))
        if 1 < len(set(keys) - {None}) < sum(map(bool, keys)) and not is_class:
            return keys
    return []


def _normalize_id(text: str) -> str:
    """Return `text` without case, separators or leading zeros: Patient_07 becomes patient7."""
    return re.sub(r"[\W_]|(?<!\d)0+(?=\d)", "", text.casefold())


def find_augmented_sources(paths: Sequence[str]) -> GroupKeys:
    """Return the name of each file's source image, or [] if no two files have the same source.

    Roboflow and Augmentor write that name into each copy's.
    """
    matches = [
        _AUGMENTED_SOURCE_PATTERN.search(path) if ".rf." in path or "_original_" in path else None
        for path in paths
    ]
    if not (sources := {match[0] for match in matches if match}):
        return []
    names = (
        match[0] if match else path.rpartition("/")[2]
        for path, match in zip(paths, matches, strict=True)
    )
    keys = [name if name in sources else None for name in names]
    return keys if sum(map(bool, keys)) > len(sources) else []
