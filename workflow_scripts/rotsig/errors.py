"""User-facing errors, and formatting for their messages."""

import errno
import re
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from difflib import get_close_matches

RESUME_HINT = "Finished points are kept; run the same command to resume."
DISK_FULL_MESSAGE = f"the disk is full. Free disk space. {RESUME_HINT}"
NO_FILE_LOCKS_MESSAGE = (
    "this file system has no file locks, which prevent concurrent writes to a file. Put results/ "
    "and data_dir on one that supports them; Lustre needs the mount option flock."
)
OUT_OF_MEMORY_HINT = (
    "Lower batch_size, image_size or max_images; or, to keep the finished points, lower "
    "jobs_per_gpu or --cores, or use a larger device."
)


class RotsigError(Exception):
    """An error that the user can fix. Its message, shown without a traceback, names the fix."""


class DivergenceError(Exception):
    """Training gave non-finite or collapsed values. The sweep records a gap and continues."""


@dataclass(frozen=True)
class TrainingFailure:
    """The result of a training call that diverged. `reason` is recorded as the gap."""

    reason: str


def require_trained[Model](result: Model | TrainingFailure) -> Model:
    """Return the model that a training call returned, or raise DivergenceError if it failed."""
    if isinstance(result, TrainingFailure):
        raise DivergenceError(result.reason)
    return result


@contextmanager
def exit_on_user_error() -> Iterator[None]:
    """Exit with a message and no traceback on an error that the user can fix.

    These are RotsigError, memory exhaustion, a full disk, missing file locks, and an OSError that
    names a file. Other exceptions propagate.
    """
    try:
        yield
    except RotsigError as error:
        sys.exit(f"rotsig: {error}")
    except (MemoryError, RuntimeError) as error:
        # Match torch's out-of-memory errors by message, because this module must not import torch.
        if isinstance(error, RuntimeError) and not re.search(
            "out of memory|allocate memory", str(error)
        ):
            raise
        sys.exit(f"rotsig: out of memory. {OUT_OF_MEMORY_HINT}")
    except OSError as error:
        if error.errno in {errno.ENOSPC, errno.EDQUOT}:
            sys.exit(f"rotsig: {DISK_FULL_MESSAGE}")
        if error.errno in {errno.ENOSYS, errno.ENOLCK}:
            sys.exit(f"rotsig: {NO_FILE_LOCKS_MESSAGE}")
        if not error.filename:
            raise
        sys.exit(
            f"rotsig: cannot access {error.filename}: {error.strerror}. "
            f"Check the path and its permissions. {RESUME_HINT}"
        )


def format_suggestion(name: str, valid_names: Iterable[str]) -> str:
    """Return a sentence that suggests the valid name closest to `name`, or lists the choices."""
    choices = sorted(valid_names)
    anagrams = [choice for choice in choices if sorted(choice) == sorted(name.lower())]
    if matches := anagrams or get_close_matches(name.lower(), choices, n=1):
        return f"Did you mean {matches[0]!r}?"
    return f"Choose from: {format_list(choices, 50)}."


def format_list(items: Sequence[object], limit: int = 10, separator: str = ", ") -> str:
    """Join the first `limit` of `items`, and append the number of omitted items."""
    suffix = f"{separator}and {len(items) - limit} more" if len(items) > limit else ""
    return separator.join(map(str, items[:limit])) + suffix


def summarize_error(error: Exception) -> str:
    """Return the first line of the message of `error`, or its type's name if it has none."""
    return str(error).strip().partition("\n")[0] or type(error).__name__


def format_count(count: int, noun: str) -> str:
    """Return `count` and `noun`, pluralized if needed, such as '1,024 images'."""
    return f"{count:,} {noun}{'' if count == 1 else 's'}"
