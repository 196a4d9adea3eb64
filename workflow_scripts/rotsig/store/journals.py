"""Append-only journals of result records: one directory per identity, one file per shard."""

import json
import os
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

import numpy as np
from filelock import BaseFileLock, Timeout
from numpy.typing import ArrayLike, NDArray
from pydantic_core import from_json

from rotsig.files import create_file_lock, read_json_model, write_text_atomic
from rotsig.store.cells import CacheKey, RecordKey
from rotsig.store.examples import NPZ_READ_ERRORS, ExampleArrays
from rotsig.store.migrations import decode_examples, encode_examples

Environment = dict[str, str]
_CACHE_KEY_FILE = "origin.json"


class ResultRecord(NamedTuple):
    """The result of one part of one point.

    Attributes:
        metrics: A value is None where it does not apply, and a string if it is a packed series.
        gap: The reason why some metrics are missing.
        seconds: The computation time, or 0 if unknown.
        examples: The example arrays or, once they are saved, their file name.
    """

    metrics: dict[str, float | str | None]
    gap: str | None = None
    seconds: float = 0.0
    environment: Environment | None = None
    examples: ExampleArrays | str | None = None


ResultRecords = dict[RecordKey, ResultRecord]


def merge_records(entries: Iterable[tuple[RecordKey, ResultRecord]]) -> ResultRecords:
    """Merge `entries` by key. A later record adds metrics to an earlier one, but replaces none."""
    records: ResultRecords = {}
    for key, later in entries:
        if (earlier := records.setdefault(key, later)) is not later:
            records[key] = earlier._replace(
                metrics=later.metrics | earlier.metrics,
                gap=earlier.gap or later.gap,
                seconds=earlier.seconds + later.seconds,
                environment=merge_environments([earlier.environment, later.environment]),
            )
    return records


def filter_new_records(candidates: ResultRecords, stored_records: ResultRecords) -> ResultRecords:
    """Return the `candidates` whose key, or any of whose metrics, is not in `stored_records`."""
    return {
        key: record
        for key, record in candidates.items()
        if key not in stored_records
        or not record.metrics.keys() <= stored_records[key].metrics.keys()
    }


def merge_environments(environments: Sequence[Environment | None]) -> Environment:
    """Return one environment in which each key has its distinct values joined by " or "."""
    values_by_key: dict[str, set[str]] = defaultdict(set)
    for key, value in (
        item for environment in environments for item in (environment or {}).items()
    ):
        values_by_key[key].update(value.split(" or "))
    return {key: " or ".join(sorted(values)) for key, values in values_by_key.items()}


def pack_series(values: ArrayLike) -> str:
    """Encode `values` as little-endian float32 in base64."""
    return b64encode(np.asarray(values, "<f4").tobytes()).decode()


def unpack_series(text: str) -> NDArray[np.float32]:
    """Invert `pack_series`."""
    return np.frombuffer(b64decode(text), "<f4")


class Journals:
    """The journal files in `directory`, which contain every point of one identity.

    A line is either an environment (a JSON object), which applies to the lines after it, or a
    record: [seed, angle, part, metrics, gap, seconds], followed by the file name of any examples.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def read_records(self) -> ResultRecords:
        return merge_records(
            entry for path in self._list_journal_paths() for entry in _parse_journal(path)
        )

    def read_cache_key(self) -> CacheKey | None:
        """Return the cache key of these points, or None if none is recorded."""
        return read_json_model(CacheKey, self.directory / _CACHE_KEY_FILE)

    def write_cache_key(self, cache_key: CacheKey) -> None:
        """Record `cache_key` if none is recorded, or if it adds a missing weights digest."""
        if not (recorded := self.read_cache_key()) or (cache_key.weights and not recorded.weights):
            write_text_atomic(self.directory / _CACHE_KEY_FILE, cache_key.model_dump_json())

    @contextmanager
    def open_writer(
        self, shard_name: str, blocking: bool = True
    ) -> Iterator[Callable[[ResultRecords], None]]:
        """Lock the journal of `shard_name`, and yield a function that durably appends records.

        If another job holds the lock, wait if `blocking`, and otherwise raise filelock.Timeout.
        """
        self.directory.mkdir(parents=True, exist_ok=True)
        path = self.directory / f"{shard_name}.jsonl"
        environment: Environment | None = None
        with (
            _create_journal_lock(path).acquire(blocking=blocking),
            path.open("a", encoding="utf-8") as journal,
        ):

            def append(records: ResultRecords) -> None:
                nonlocal environment
                journal.write(_format_lines(records.items(), environment))
                environment = next(reversed(records.values())).environment
                journal.flush()
                os.fsync(journal.fileno())

            journal.write("\n")  # terminates any partial line from a killed writer
            yield append

    def count_active_writers(self) -> int:
        """Return the number of journal files that are currently locked."""
        writer_count = 0
        for path in self._list_journal_paths():
            try:
                with _create_journal_lock(path).acquire(blocking=False):
                    pass
            except Timeout:
                writer_count += 1
            except OSError:
                pass  # the lock cannot be tested in a read-only directory
        return writer_count

    def archive_records(self, should_archive: Callable[[RecordKey], bool]) -> None:
        """Move the records whose key satisfies `should_archive` to replaced.txt."""
        for path in self._list_journal_paths():
            with _create_journal_lock(path):
                entries = list(_parse_journal(path))
                with (self.directory / "replaced.txt").open("a", encoding="utf-8") as archive:
                    archive.write(
                        _format_lines(entry for entry in entries if should_archive(entry[0]))
                    )
                write_text_atomic(
                    path, _format_lines(entry for entry in entries if not should_archive(entry[0]))
                )

    def _list_journal_paths(self) -> list[Path]:
        return sorted(self.directory.glob("[!.]*.jsonl"))


def _create_journal_lock(journal_path: Path) -> BaseFileLock:
    return create_file_lock(journal_path.with_suffix(".lock"))


def _format_lines(
    entries: Iterable[tuple[RecordKey, ResultRecord]], environment: Environment | None = None
) -> str:
    """Return `entries` as journal lines, with an environment line wherever it changes.

    `environment` is the one in effect before the first entry.
    """
    lines: list[object] = []
    for key, record in entries:
        if record.environment not in (None, environment):
            lines.append(environment := record.environment)
        examples = [encode_examples(record.examples)] if record.examples else []
        lines.append([*key, record.metrics, record.gap, round(record.seconds, 3), *examples])
    return "".join(json.dumps(line, separators=(",", ":")) + "\n" for line in lines)


def _parse_journal(path: Path) -> Iterator[tuple[RecordKey, ResultRecord]]:
    """Yield the (key, record) of every valid record line in the journal at `path`."""
    environment = None
    for line in filter(None, path.read_bytes().split(b"\n")):
        try:
            if isinstance(entry := from_json(line), dict):
                environment = entry
                continue
            seed, angle, part, metrics, gap, seconds, *optional_fields = entry
            for value in metrics.values():
                if isinstance(value, str):
                    unpack_series(value)
            examples = decode_examples(optional_fields[0]) if optional_fields else None
        except (TypeError, AttributeError, *NPZ_READ_ERRORS):
            continue  # truncated by a kill or a full disk, or corrupt; it will be recomputed
        yield (seed, angle, part), ResultRecord(metrics, gap, seconds, environment, examples)
