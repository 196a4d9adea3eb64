"""Curves: self-describing HDF5 files that can be read without the journals of their points."""

import json
import math
from base64 import b64decode, b64encode
from collections import defaultdict
from dataclasses import dataclass, field
from functools import cache, partial
from io import BytesIO
from itertools import product
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

from rotsig.data.preprocessed import DatasetManifest
from rotsig.errors import RotsigError
from rotsig.files import cache_by_file_stat, write_bytes_atomic
from rotsig.settings.fields import FrozenModel
from rotsig.settings.identity import compute_digest
from rotsig.store.cells import CacheKey, Cell, MetricScope, SettingsJSON, get_record_key
from rotsig.store.checksum import CHECKSUM_HEADER_BYTES, add_checksum, has_checksum
from rotsig.store.examples import ExampleArrays
from rotsig.store.journals import (
    Environment,
    ResultRecord,
    ResultRecords,
    merge_environments,
    pack_series,
    unpack_series,
)
from rotsig.store.migrations import (
    FORMAT_VERSION,
    RawCurve,
    fill_missing_precision,
    is_safe_to_parse,
    upgrade_curve,
)


class CorruptCurveError(RotsigError):
    """A curve file is truncated or corrupt."""


class StoredMetricGroup(FrozenModel):
    """The metric names, series names and scope of one part, as a curve file records them."""

    metrics: tuple[str, ...]
    per: MetricScope
    series: tuple[str, ...] = ()


class Provenance(FrozenModel):
    """A curve's HDF5 attributes. Those that are not strings or numbers are stored as JSON."""

    format_version: int = FORMAT_VERSION
    experiment: str
    dataset: str
    encoder: str
    method: str
    variant: str = ""
    partner: str
    weights: str
    weights_digest: str = ""  # empty for random or unknown weights
    settings: SettingsJSON
    settings_digest: str
    identity: str
    data_digest: str
    data: DatasetManifest
    source_signature: str
    parts: dict[str, StoredMetricGroup]
    gaps: tuple[tuple[int, float, str, str], ...]  # seed, angle, part, reason
    environments: tuple[Environment, ...]
    examples: str = ""  # a file name in the study's pictures/examples/


_JSON_ATTRIBUTES = {"settings", "data", "parts", "gaps", "environments"}


@dataclass(frozen=True)
class Curve:
    """The results of one cell over S seeds and T angles. `curve["accuracy"]` is one metric.

    Attributes:
        angle: (T,), in degrees.
        seed: (S,).
        metrics: Each is (S, T), with NaN at gaps.
        examples: Example arrays that have no file under pictures/ yet; otherwise
            `provenance.examples` names their file.
        series: Each is (S, T, steps), with NaN after a training run's last step.
        environment: (S, T); each point's index in `provenance.environments`.
    """

    angle: NDArray[np.float64]
    seed: NDArray[np.int64]
    metrics: dict[str, NDArray[np.float64]]
    provenance: Provenance
    examples: dict[str, NDArray] = field(default_factory=dict)
    series: dict[str, NDArray[np.float32]] = field(default_factory=dict)
    environment: NDArray[np.int64] | None = None

    def __getitem__(self, metric: str) -> NDArray[np.float64]:
        return self.metrics[metric]

    def reindex_metric(self, metric: str, seeds: NDArray, angles: NDArray) -> NDArray[np.float64]:
        """Return `metric` on a superset of the curve's seeds and angles, with NaN at new points."""
        values = np.full((len(seeds), len(angles)), np.nan)
        values[np.ix_(np.isin(seeds, self.seed), np.isin(angles, self.angle))] = self[metric]
        return values

    def used(self, key: str) -> NDArray[np.str_] | None:
        """Return each point's "device" or "precision" as (S, T), or None if not recorded."""
        values = [environment.get(key, "") for environment in self.provenance.environments]
        is_recorded = self.environment is not None and any(values)
        return np.array([*values, ""])[self.environment] if is_recorded else None

    def has_metrics(self, *metrics: str) -> bool:
        """Return whether every one of `metrics` has at least one finite value.

        For example, class accuracy has none for an unlabelled dataset.
        """
        return all(name in self.metrics and np.isfinite(self[name]).any() for name in metrics)

    @property
    def model_name(self) -> str:
        """The encoder, method and any variant."""
        provenance = self.provenance
        return " ".join(filter(None, [provenance.encoder, provenance.method, provenance.variant]))

    def to_records(self) -> ResultRecords:
        """Convert the curve back to the records of its points, without computation times."""
        provenance = self.provenance
        gaps = {(seed, angle, part): reason for seed, angle, part, reason in provenance.gaps}
        environments = [*provenance.environments, merge_environments(provenance.environments)]
        records, seeds, angles = {}, self.seed.tolist(), self.angle.tolist()
        for row, column in np.ndindex(len(seeds), len(angles)):
            environment = environments[
                -1 if self.environment is None else self.environment[row, column]
            ]
            for name, part in provenance.parts.items():
                key = get_record_key(name, part.per, seeds[row], angles[column], seeds[0])
                values: dict[str, float | str | None] = {}
                for metric in part.metrics:
                    value = float(self[metric][row, column])
                    values[metric] = None if math.isnan(value) else value
                for metric in part.series:
                    steps = self.series[metric][row, column]
                    values[metric] = pack_series(steps[~np.isnan(steps)]) or None
                if key in gaps:
                    values = {name: value for name, value in values.items() if value is not None}
                examples = (self.examples or provenance.examples) if part.per == "curve" else None
                records[key] = ResultRecord(values, gaps.get(key), 0, environment, examples)
        return records


def build_curve(
    cell: Cell,
    records: ResultRecords,
    dataset_manifest: DatasetManifest,
    source_stamp: str,
    cache_key: CacheKey | None = None,
) -> Curve:
    """Assemble the curve of `cell` from `records`, with NaN for gaps and missing records."""
    cache_key = cache_key or cell.build_cache_key(dataset_manifest)
    shape = len(cell.seeds), len(cell.columns)
    metrics_by_part = {name: dict.fromkeys(part.metrics) for name, part in cell.parts.items()}
    metrics = {
        metric: np.full(shape, np.nan) for names in metrics_by_part.values() for metric in names
    }
    series_by_point: dict[str, dict] = {
        name: {} for part in cell.parts.values() for name in part.series
    }
    gaps = {}
    environments_by_point = defaultdict[tuple[int, int], dict](dict)
    examples = ""
    for (row, seed), (column, angle) in product(enumerate(cell.seeds), enumerate(cell.columns)):
        for name, part in cell.parts.items():
            key = get_record_key(name, part.per, seed, angle, cell.seeds[0])
            if (record := records.get(key)) is None:
                continue
            for metric, value in record.metrics.items():
                if isinstance(value, str):
                    series_by_point[metric][row, column] = unpack_series(value)
                elif value is not None:
                    if metric not in metrics:
                        metrics_by_part[name][metric], metrics[metric] = (
                            None,
                            np.full(shape, np.nan),
                        )
                    metrics[metric][row, column] = value
            if record.gap:
                gaps[key] = record.gap
            if isinstance(record.examples, str):
                examples = record.examples
            if record.environment:
                environments_by_point[row, column][id(record.environment)] = record.environment
    environments, environment_indices = _index_environments(environments_by_point, shape)
    provenance = Provenance(
        experiment=cell.experiment,
        dataset=cell.dataset,
        encoder=cell.encoder,
        method=cell.method,
        variant=cell.variant,
        partner=cell.partner,
        weights=cell.weights,
        settings=cell.settings | cell.preprocessing.model_dump(),
        settings_digest=cell.settings_digest,
        identity=cache_key.identity,
        weights_digest=cache_key.weights or "",
        data_digest=dataset_manifest.digest,
        data=dataset_manifest,
        source_signature=source_stamp,
        parts={
            name: StoredMetricGroup(
                metrics=tuple(metrics_by_part[name]), per=part.per, series=part.series
            )
            for name, part in cell.parts.items()
        },
        gaps=tuple((*key, reason) for key, reason in gaps.items()),
        environments=environments,
        examples=examples,
    )
    series = {name: _pad_series(values, shape) for name, values in series_by_point.items()}
    return Curve(
        np.array(cell.columns),
        np.array(cell.seeds),
        metrics,
        provenance,
        {},
        series,
        environment_indices,
    )


def _index_environments(
    environments_by_point: dict[tuple[int, int], dict[int, Environment]], shape: tuple[int, int]
) -> tuple[tuple[Environment, ...], NDArray[np.int64]]:
    """Merge the environments of each point's parts, and deduplicate the results.

    Args:
        environments_by_point: For each (row, column), its parts' environments by `id()`.
        shape: The curve's (seed count, angle count).

    Returns:
        The distinct environments, and each point's index into them (-1 if it has none).
    """
    by_id = {
        object_id: environment
        for environments in environments_by_point.values()
        for object_id, environment in environments.items()
    }
    by_id = dict(zip(by_id, fill_missing_precision(by_id.values()), strict=True))
    combinations = {tuple(environments) for environments in environments_by_point.values()}
    json_by_combination = {
        combination: json.dumps(merge_environments([by_id[object_id] for object_id in combination]))
        for combination in combinations
    }
    distinct, indices = sorted(set(json_by_combination.values())), np.full(shape, -1)
    for point, environments in environments_by_point.items():
        indices[point] = distinct.index(json_by_combination[tuple(environments)])
    return tuple(map(json.loads, distinct)), indices


def _pad_series(
    series_by_point: dict[tuple[int, int], NDArray], shape: tuple[int, int]
) -> NDArray[np.float32]:
    """Stack the series of each (row, column) into (*shape, longest length), padded with NaN.

    Lengths can differ because each seed splits the groups differently.
    """
    step_count = max(map(len, series_by_point.values()), default=0)
    padded = np.full((*shape, step_count), np.nan, np.float32)
    for point, values in series_by_point.items():
        padded[point][: len(values)] = values
    return padded


def write_curve(path: Path, curve: Curve) -> None:
    """Atomically write `curve` in the current format, with a checksum header."""
    # Serialize in memory: HDF5 neither reports a full disk correctly nor recovers from it.
    with h5py.File(
        content := BytesIO(), "w", track_order=True, userblock_size=CHECKSUM_HEADER_BYTES
    ) as file:
        for name, values in {"angle": curve.angle, "seed": curve.seed, **curve.metrics}.items():
            file[name] = values
        for name, steps in curve.series.items():
            file[f"series/{name}"] = steps
        if curve.environment is not None:
            file["points/environment"] = curve.environment.astype(np.int16)
        attributes = curve.provenance.model_dump(mode="json") | {"format_version": FORMAT_VERSION}
        for name, value in attributes.items():
            file.attrs[name] = json.dumps(value) if name in _JSON_ATTRIBUTES else value
    write_bytes_atomic(path, add_checksum(content.getvalue()))


def read_curve(path: str | Path, series: bool = True) -> Curve:
    """Read the curve at `path`. `series=False` skips the series, which dominate a large file.

    Raises:
        CorruptCurveError: The file is truncated or corrupt.
        RotsigError: Its format is newer than this release supports.
    """
    return _read_curve_file(Path(path), {"", "points", "series"} if series else {"", "points"})


def read_curve_header(path: Path, cache_directory: Path) -> Curve:
    """Read only a curve's angles, seeds and provenance, which are cached in `cache_directory`."""

    def serialize_header(_: Path) -> str:
        curve = _read_curve_file(path, set())
        angle = b64encode(curve.angle.astype("<f8").tobytes()).decode()
        return "\n".join([angle, str(curve.seed.tolist()), curve.provenance.model_dump_json()])

    cache_path = cache_directory / f"{compute_digest(str(path), FORMAT_VERSION)}.json"
    header = cache_by_file_stat(path, cache_path, serialize_header)
    angle_base64, seed_json, provenance_json = header.split("\n")
    axes = np.frombuffer(b64decode(angle_base64), "<f8"), np.array(json.loads(seed_json))
    return Curve(*axes, {}, Provenance.model_validate_json(provenance_json))


def _read_curve_file(path: Path, group_names: set[str]) -> Curve:
    """Verify and parse a curve file, loading only the HDF5 groups in `group_names`.

    "" names the root group, which contains the metrics.
    """
    content = path.read_bytes()
    corrupt_error = CorruptCurveError(f"{path} is damaged.")
    parse = partial(_parse_curve, path, content, group_names)
    if not is_safe_to_parse(content, parse):
        raise corrupt_error
    try:
        return parse()
    except (OSError, KeyError, ValueError, TypeError, RuntimeError) as error:
        raise corrupt_error from error


def _parse_curve(path: Path, content: bytes, group_names: set[str]) -> Curve:
    """Decode a curve file's `content` in the current format. `path` is only for error messages."""
    with h5py.File(BytesIO(content)) as file:
        stored_attributes = dict(file.attrs)
        if (format_version := stored_attributes["format_version"]) > FORMAT_VERSION:
            raise RotsigError(
                f"{path} has format_version={format_version}, but this release of rotsig supports "
                f"at most {FORMAT_VERSION}. Upgrade rotsig."
            )
        read_group = cache(partial(_read_group, file))
        raw = RawCurve(
            stored_attributes,
            file["angle"][()],
            file["seed"][()],
            read_group,
            has_checksum(content),
        )
        upgrade_curve(raw)
        metrics, series, points = (
            raw.read_group(name) if name in group_names else {} for name in ("", "series", "points")
        )
    attributes = {
        name: json.loads(str(value)) if name in _JSON_ATTRIBUTES else value
        for name, value in raw.attributes.items()
        if name in Provenance.model_fields
    }
    provenance, environment = Provenance.model_validate(attributes), points.get("environment")
    return Curve(raw.angle, raw.seed, metrics, provenance, raw.examples, series, environment)


def _read_group(file: h5py.File, group_name: str) -> ExampleArrays:
    """Return the arrays in a group of `file`, except `angle` and `seed`; none if it is absent."""
    return {
        name: values[()]
        for name, values in file.get(f"/{group_name}", {}).items()
        if name not in {"angle", "seed"} and isinstance(values, h5py.Dataset)
    }
