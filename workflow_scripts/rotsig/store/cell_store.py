"""The stored results of one cell: its curve, and its points under all past and current settings."""

from collections.abc import Callable, Iterable
from itertools import chain
from pathlib import Path

from rotsig.data.preprocessed import DatasetHashes, DatasetManifest, PreprocessingConfig
from rotsig.errors import RESUME_HINT, RotsigError
from rotsig.store.cells import CacheKey, Cell, Evaluator, Point, RecordKey
from rotsig.store.curves import (
    CorruptCurveError,
    Curve,
    build_curve,
    read_curve,
    read_curve_header,
    write_curve,
)
from rotsig.store.examples import save_examples
from rotsig.store.journals import (
    Journals,
    ResultRecord,
    ResultRecords,
    filter_new_records,
    merge_records,
)
from rotsig.store.migrations import infer_cache_key

# In a study's directory: cached metadata of its files, which avoids reading them again.
CACHE_DIRECTORY = ".made"


def find_missing_keys(
    cell: Cell, points: Iterable[Point], stored_records: ResultRecords
) -> list[RecordKey]:
    """Return the record keys of `points` for which `stored_records` lacks any metric.

    A record with a gap counts as complete, because the failure is itself a result.
    """
    return [
        key
        for key in cell.get_record_keys(points)
        if (record := stored_records.get(key)) is None
        or not (record.gap or record.metrics.keys() >= cell.parts[key[2]].stored_names)
    ]


def get_curve_path(study_directory: Path, cell: Cell) -> Path:
    return study_directory / "curves" / f"{cell.key}.h5"


def get_retired_path(study_directory: Path, curve_path: Path) -> Path:
    """Return the path under points/ to which a curve moves when the config no longer has it."""
    cell_key = curve_path.relative_to(study_directory / "curves").with_suffix("")
    return study_directory / "points" / cell_key / "retired.h5"


class CellStore:
    """The curve file and journals of one cell in a study's directory.

    `weights_digest` is the hash of the cell's initial weights, or None if their file is absent.

    A curve that the current config does not request is retired: moved next to the cell's journals.
    It is read from there like any other curve, until a new curve replaces it.
    """

    def __init__(
        self, study_directory: Path, cell: Cell, weights_digest: str | None = None
    ) -> None:
        self.cell = cell
        self.weights_digest = weights_digest
        self.points_directory = study_directory / "points" / cell.key
        self.study_directory = study_directory
        self.cache_directory = study_directory / CACHE_DIRECTORY
        self.curve_path = get_curve_path(study_directory, cell)
        self.retired_path = get_retired_path(study_directory, self.curve_path)

    @property
    def stored_path(self) -> Path:
        """`retired_path` if only that file exists, and otherwise `curve_path`."""
        use_curve_path = self.curve_path.exists() or not self.retired_path.exists()
        return self.curve_path if use_curve_path else self.retired_path

    def load_curve(self, header_only: bool = False) -> Curve | None:
        """Return the stored curve regardless of its settings, or None if absent or corrupt.

        With `header_only`, it has only its angles, seeds and provenance.
        """
        try:
            path = self.stored_path
            return (
                read_curve_header(path, self.cache_directory) if header_only else read_curve(path)
            )
        except (FileNotFoundError, CorruptCurveError):
            return None

    def resolve_cache_key(self, dataset_hashes: DatasetHashes, curve: Curve | None) -> CacheKey:
        """Return the cache key of the cell's points for `dataset_hashes` and the current weights.

        The key is marked `replaced` if stored points with the same settings and data used other
        weights. `curve` is the stored curve or its header.
        """
        cache_key = self.cell.build_cache_key(dataset_hashes)
        curve_key = curve and self._build_curve_cache_key(curve)
        cache_key = cache_key.model_copy(
            update={"weights": self.weights_digest or (curve_key and curve_key.weights)}
        )
        stored_keys = [self.get_journals(cache_key).read_cache_key(), curve_key]
        stored_keys = [key for key in stored_keys if key and key.identity == cache_key.identity]
        weights_differ = not all(
            key and cache_key.has_compatible_weights(key) for key in stored_keys
        )
        replaced_key = cache_key.model_copy(update={"replaced": True})
        if weights_differ or (curve_key and curve_key.identity == replaced_key.identity):
            return replaced_key
        return cache_key

    def get_journals(self, cache_key: CacheKey) -> Journals:
        return Journals(self.points_directory / cache_key.identity)

    def open_journals(self, dataset_hashes: DatasetHashes) -> Journals:
        """Record the current cache key, and return the journals that new points are written to.

        Related journals that have no weights digest are assigned the current one.
        """
        cache_key = self.resolve_cache_key(dataset_hashes, self.load_curve(header_only=True))
        for key in [cache_key, *self._find_related_keys(cache_key)]:
            self.get_journals(key).write_cache_key(
                key.model_copy(update={"weights": cache_key.weights})
            )
        return self.get_journals(cache_key)

    def load_records(self, dataset_hashes: DatasetHashes) -> ResultRecords:
        """Return all records that are valid for the current settings, from journals and curve.

        They include metrics computed under other settings that do not affect their evaluator.
        """
        cache_key = self.resolve_cache_key(dataset_hashes, curve := self.load_curve())
        records = self.get_journals(cache_key).read_records()
        sources = [
            (key, self.get_journals(key).read_records) for key in self._find_related_keys(cache_key)
        ]
        sources += [(self._build_curve_cache_key(curve), curve.to_records)] if curve else []
        for source_key, read_records in sources:
            if evaluators := self._find_reusable_evaluators(cache_key, source_key):
                candidates = (
                    read_records()
                    if source_key.identity == cache_key.identity
                    else self._filter_by_evaluators(evaluators, read_records())
                )
                records = merge_records(
                    chain(records.items(), filter_new_records(candidates, records).items())
                )
        return records

    def externalize_examples(self, records: ResultRecords) -> ResultRecords:
        """Save the example arrays of `records` in pictures/; return records with the file names."""
        return records | {
            key: record._replace(examples=save_examples(self.study_directory, record.examples))
            for key, record in records.items()
            if record.examples and isinstance(record.examples, dict)
        }

    def copy_curve_to_journals(self) -> None:
        """Write the records that only the curve has to a journal, so that it can be replaced."""
        if curve := self.load_curve():
            journals = Journals(self.points_directory / curve.provenance.identity)
            cache_key = self._build_curve_cache_key(curve)
            if cache_key.identity == curve.provenance.identity:
                journals.write_cache_key(cache_key)
            if new_records := filter_new_records(curve.to_records(), journals.read_records()):
                with journals.open_writer("from-curve") as append:
                    append(self.externalize_examples(new_records))

    def save_curve(self, dataset_manifest: DatasetManifest, source_stamp: str) -> None:
        """Build the curve from the stored records, write it, and delete any retired curve.

        Raises:
            RotsigError: A record is missing.
        """
        points = self.cell.get_points()
        records = self.load_records(dataset_manifest)
        if find_missing_keys(self.cell, points, records):
            raise RotsigError(
                f"The inputs or points of {self.cell.key} changed during the run. {RESUME_HINT}"
            )
        cache_key = self.resolve_cache_key(dataset_manifest, self.load_curve(header_only=True))
        curve = build_curve(
            self.cell, self.externalize_examples(records), dataset_manifest, source_stamp, cache_key
        )
        write_curve(self.curve_path, curve)
        self.retired_path.unlink(missing_ok=True)

    def invalidate(
        self, dataset_hashes: DatasetHashes | None, should_invalidate: Callable[[RecordKey], bool]
    ) -> None:
        """Delete the curve, and archive the records whose key satisfies `should_invalidate`.

        This applies to the journals of the current settings and all related ones or, if
        `dataset_hashes` is None, to all of the cell's journals.
        """
        self.copy_curve_to_journals()
        affected_journals = [Journals(directory) for directory in self.points_directory.glob("*/")]
        if dataset_hashes:
            cache_key = self.resolve_cache_key(dataset_hashes, self.load_curve(header_only=True))
            affected_journals = [
                self.get_journals(key) for key in [cache_key, *self._find_related_keys(cache_key)]
            ]
        for journals in affected_journals:
            journals.archive_records(should_invalidate)
        for path in (self.curve_path, self.retired_path):
            path.unlink(missing_ok=True)

    def _build_curve_cache_key(self, curve: Curve) -> CacheKey:
        """Reconstruct from its provenance the cache key under which `curve` was computed."""
        provenance = curve.provenance
        settings = {
            name: value
            for name, value in provenance.settings.items()
            if name not in PreprocessingConfig.model_fields
        }
        cache_key = self.cell.build_cache_key(provenance.data, settings)
        replaced = cache_key.identity != provenance.identity
        return cache_key.model_copy(
            update={"weights": provenance.weights_digest or None, "replaced": replaced}
        )

    def _find_related_keys(self, cache_key: CacheKey) -> list[CacheKey]:
        """Return the keys of the cell's other journals with metrics that `cache_key` can reuse."""
        directories = sorted(self.points_directory.glob("*/"))
        float32_key = self._to_float32_key(cache_key)
        stored_keys = (
            Journals(directory).read_cache_key() or infer_cache_key(directory, float32_key)
            for directory in directories
        )
        return [
            key
            for key in stored_keys
            if key
            and key.identity != cache_key.identity
            and self._find_reusable_evaluators(cache_key, key)
        ]

    def _to_float32_key(self, cache_key: CacheKey) -> CacheKey:
        """Return `cache_key` with the cell's settings, and `precision: auto` set to float32."""
        return cache_key.model_copy(update={"settings": self.cell.float32_settings})

    def _find_reusable_evaluators(
        self, cache_key: CacheKey, source_key: CacheKey
    ) -> list[Evaluator]:
        """Return the evaluators whose metrics under `source_key` are valid under `cache_key`."""
        if not cache_key.has_compatible_weights(source_key) or (
            cache_key.replaced and not source_key.weights
        ):
            return []
        get_identity = self.cell.get_evaluator_identity
        accepted_keys = cache_key, self._to_float32_key(cache_key)
        return [
            evaluator
            for evaluator in self.cell.evaluators
            if any(
                get_identity(evaluator, key) == get_identity(evaluator, source_key)
                for key in accepted_keys
            )
        ]

    def _filter_by_evaluators(
        self, evaluators: list[Evaluator], records: ResultRecords
    ) -> ResultRecords:
        """Return `records` with only the metrics that `evaluators` compute.

        If a part also has other evaluators, its gap is dropped: one of them may have caused it.
        """
        metric_names = {name for evaluator in evaluators for name in evaluator.stored_names}
        complete_parts = {
            name
            for name, part in self.cell.parts.items()
            if all(evaluator in evaluators for evaluator in part.evaluators)
        }
        filtered = {}
        for key, record in records.items():
            if key[2] in complete_parts:
                filtered[key] = record
            elif metrics := {
                name: value for name, value in record.metrics.items() if name in metric_names
            }:
                filtered[key] = ResultRecord(metrics, environment=record.environment)
        return filtered
