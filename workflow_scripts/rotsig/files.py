"""Atomic writes, corruption-tolerant reads, file locks and directory markers."""

import os
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import BaseFileLock, FileLock
from pydantic import BaseModel, ValidationError

MARKER_FILE_NAME = ".rotsig"


@contextmanager
def atomic_write(path: Path) -> Iterator[Path]:
    """Yield a temporary path to write, which replaces `path` unless the block raises."""
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary_path = path.with_name(f".{uuid.uuid4().hex[:8]}-{path.name}")
    try:
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file.fileno())
        temporary_path.replace(path)
    finally:
        temporary_path.unlink(missing_ok=True)


def write_bytes_atomic(path: Path, content: bytes) -> None:
    with atomic_write(path) as temporary_path:
        temporary_path.write_bytes(content)


def write_text_atomic(path: Path, text: str) -> None:
    write_bytes_atomic(path, text.encode())


def read_json_model[Record: BaseModel](model_type: type[Record], path: Path) -> Record | None:
    """Parse the JSON file `path`. Return None if it is missing or invalid, to have it rebuilt."""
    try:
        return model_type.model_validate_json(path.read_bytes())
    except (FileNotFoundError, ValidationError):
        return None


class _StatCacheEntry(BaseModel):
    """The content of a cache file. The field names are its JSON keys."""

    stamp: tuple[int, ...]  # inode, size, mtime and ctime of the source file
    found: str  # the cached result


def cache_by_file_stat(path: Path, cache_path: Path, compute: Callable[[Path], str]) -> str:
    """Return `compute(path)`, cached in `cache_path` while the file's stat is unchanged."""
    stat = path.stat()
    stat_key = stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    if (cached := read_json_model(_StatCacheEntry, cache_path)) and cached.stamp == stat_key:
        return cached.found
    result = compute(path)
    with suppress(OSError):  # the directory may be read-only
        write_text_atomic(
            cache_path, _StatCacheEntry(stamp=stat_key, found=result).model_dump_json()
        )
    return result


def create_file_lock(
    path: Path, *, thread_local: bool = True, is_singleton: bool = False
) -> BaseFileLock:
    """Return an unacquired lock that the operating system releases when its process exits.

    The fallback to filelock's soft lock is disabled: its marker file remains after a process is
    killed, and would block a job on another node indefinitely.
    """
    return FileLock(
        path, fallback_to_soft=False, thread_local=thread_local, is_singleton=is_singleton
    )


def create_marked_directory(directory: Path) -> None:
    """Create `directory` with a marker file, which excludes it from scans for a user's images."""
    directory.mkdir(parents=True, exist_ok=True)
    if not (directory / MARKER_FILE_NAME).exists():
        (directory / MARKER_FILE_NAME).touch()
