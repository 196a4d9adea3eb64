"""Recursive file listing, and change detection from file metadata."""

import hashlib
import os
import unicodedata
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

from rotsig.errors import RotsigError
from rotsig.files import MARKER_FILE_NAME

_IGNORED_NAMES = {"__macosx", "__pycache__", "@eadir", "thumbs.db", "desktop.ini"}
# A directory is rotsig's output if it contains every name in one of these sets.
_OUTPUT_DIRECTORY_CONTENTS = [
    {MARKER_FILE_NAME},
    {"runs", ".lock"},  # a study
    {"manifest.json", "images.npy", "groups.npy"},  # a preprocessed dataset
]
_DOCUMENT_EXTENSIONS = {
    ".txt",
    ".md",
    ".csv",
    ".json",
    ".yaml",
    ".yml",
    ".log",
    ".out",
    ".py",
    ".sh",
    ".ipynb",
}


def list_files(root: Path, excluded_paths: Collection[Path] = ()) -> list[str]:
    """Return the relative paths of the files under `root`, sorted by stem and then by extension.

    Hidden files, system files, rotsig's output directories and the directories in `excluded_paths`
    are skipped.
    """
    try:
        names = list(_iter_files(str(root), "", set(map(os.path.realpath, excluded_paths))))
    except OSError as error:
        raise RotsigError(f"Cannot read {error.filename}: {error.strerror}.") from error
    return sorted(names, key=split_extension)


def _iter_files(directory: str, prefix: str, excluded_real_paths: set[str]) -> Iterator[str]:
    """Yield `prefix` plus the relative path of each file under `directory`, following symlinks."""
    # Excluding the ancestors prevents symlink cycles.
    excluded_real_paths = excluded_real_paths | {os.path.realpath(directory)}
    with os.scandir(directory) as listing:
        entries = {entry.name: entry for entry in listing}
    if prefix and any(entries.keys() >= names for names in _OUTPUT_DIRECTORY_CONTENTS):
        return
    for name, entry in entries.items():
        if name.startswith(".") or name.lower() in _IGNORED_NAMES:
            continue
        if not entry.is_dir():
            yield prefix + name
        elif os.path.realpath(entry) not in excluded_real_paths:
            yield from _iter_files(entry.path, f"{prefix}{name}/", excluded_real_paths)


def split_extension(name: str) -> tuple[str, str]:
    """Return the NFC-normalized stem and lowercase extension. `.nii.gz` is a single extension."""
    name = unicodedata.normalize("NFC", name)
    uncompressed_name = name[:-3] if name.lower().endswith(".gz") else name
    stem = os.path.splitext(uncompressed_name)[0]  # noqa: PTH122 - pathlib is slow on 100,000 names
    return stem, name[len(stem) :].lower()


def is_document(name: str) -> bool:
    """Return whether `name` is a note, config, script or log, which does not affect any result."""
    return split_extension(name)[1] in _DOCUMENT_EXTENSIONS


def compute_file_stamp(root: Path, names: Iterable[str]) -> str:
    """Hash the name, size, mtime and ctime of each of `names`, which are relative to `root`.

    The hash changes when a file is added, renamed, removed or modified.
    """
    hasher = hashlib.sha256()
    for name in names:
        try:
            stat = (root / name).stat()
        except OSError as error:
            raise RotsigError(f"Cannot read {error.filename}: {error.strerror}.") from error
        hasher.update(
            os.fsencode(f"{name}\0{stat.st_size} {stat.st_mtime_ns} {stat.st_ctime_ns}\0")
        )
    return hasher.hexdigest()[:16]
