"""A study on disk: the paths of each cell's files, and the status of its stored curve."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache
from pathlib import Path

from filelock import BaseFileLock, Timeout

from rotsig.config.schema import Settings, build_study_cells
from rotsig.controls.standard import FROZEN_CONTROL
from rotsig.data.preprocessed import (
    DatasetHashes,
    DatasetManifest,
    get_preprocessed_directory,
    read_manifest,
)
from rotsig.data.sources import (
    DownloadSource,
    describe_missing_source,
    is_known_to_lack_masks,
    resolve_source,
)
from rotsig.errors import RotsigError
from rotsig.experiments import EXPERIMENTS
from rotsig.files import create_file_lock, create_marked_directory
from rotsig.models.weights_digest import get_cached_weights_digest, get_checkpoint_digest
from rotsig.settings.encoders import (
    get_custom_weights_key,
    get_timm_model_name,
    is_random,
    to_path_component,
)
from rotsig.settings.identity import compute_digest
from rotsig.settings.shared import CheckpointConfig
from rotsig.store.cell_store import CellStore, find_missing_keys, get_curve_path
from rotsig.store.cells import Cell
from rotsig.store.curves import Curve
from rotsig.store.journals import ResultRecords
from rotsig.store.migrations import is_earlier_stamp, is_outdated_format, restrict_to_stored_metrics

# The attributes, of both Cell and Provenance, that together identify a cell.
_CELL_NAME_FIELDS = "experiment", "dataset", "encoder", "method", "variant", "partner"


@dataclass(frozen=True)
class CurveStatus:
    """The status of a cell's stored curve.

    Attributes:
        source_stamps: The stamp of each of the cell's sources. For a missing source, the stamp
            recorded in the curve, if any.
        header: The curve's header, if the file is intact and belongs to this cell.
        dataset_manifest: The curve's dataset manifest, if its settings and sources are the cell's.
        is_complete: Whether no point remains to compute. The curve may still be retired, or have
            an older format.
        legacy_cell: For a complete curve that lacks newer metrics, which cannot be computed
            because its images are unavailable, the cell without those metrics.
        is_up_to_date: Whether the curve is complete, and its file needs no rewriting.
        error_message: A sentence that says why the curve is invalid, or "".
    """

    source_stamps: list[str | None]
    header: Curve | None = None
    dataset_manifest: DatasetManifest | None = None
    is_complete: bool = False
    legacy_cell: Cell | None = None
    is_up_to_date: bool = False
    error_message: str = ""


class Study:
    """The cells and dataset sources that `settings` define, and their files.

    Args:
        source_stamps: By dataset, the source stamps recorded when the run was planned. By default
            they are computed from the current files.

    Attributes:
        get_curve_status: Maps a cell's key to its CurveStatus, which is cached per instance.
    """

    def __init__(
        self, settings: Settings, source_stamps: Mapping[str, str | None] | None = None
    ) -> None:
        self.settings, self.directory = settings, settings.results_dir
        self.cells = {cell.key: cell for cell in build_study_cells(settings)}
        self.sources = {
            dataset: resolve_source(dataset, settings, f"{cell.experiment}.datasets")
            for cell in self.cells.values()
            for dataset in cell.datasets
        }
        self.source_stamps = source_stamps or {
            dataset: source.compute_stamp() for dataset, source in self.sources.items()
        }
        self.get_curve_status = cache(self._compute_curve_status)
        self._get_checkpoint_digest = cache(self._compute_checkpoint_digest)
        self._weights_digests: dict[Path, str | None] = {}

    def get_cells(self, experiment: str) -> list[Cell]:
        return [cell for cell in self.cells.values() if cell.experiment == experiment]

    def get_cell_store(self, cell: Cell) -> CellStore:
        """Return the cell's store, with the digest of its initial weights if their file exists."""
        if checkpoint := self.get_checkpoint_config(cell):
            return CellStore(self.directory, cell, self._get_checkpoint_digest(checkpoint))
        path = self.get_weights_path(cell)
        if path and not self._weights_digests.get(path):  # a missing file may be fetched later
            self._weights_digests[path] = get_cached_weights_digest(path)
        return CellStore(self.directory, cell, self._weights_digests[path] if path else None)

    def get_curve_path(self, cell: Cell) -> Path:
        return get_curve_path(self.directory, cell)

    def _compute_curve_status(self, key: str) -> CurveStatus:
        """Compare cell `key` with its curve's names, settings, sources, weights and points."""
        cell, cell_store = self.cells[key], self.get_cell_store(self.cells[key])
        stamps = [self.source_stamps[dataset] for dataset in cell.datasets]
        path = cell_store.stored_path
        if not (curve := cell_store.load_curve(header_only=True)):
            return CurveStatus(stamps, error_message=f"{path} is damaged." * path.exists())
        provenance = curve.provenance
        if any(getattr(provenance, name) != getattr(cell, name) for name in _CELL_NAME_FIELDS):
            stored_cell_name = " ".join(
                filter(None, (getattr(provenance, name) for name in _CELL_NAME_FIELDS))
            )
            return CurveStatus(
                stamps, error_message=f"{path} is the curve of another cell, {stored_cell_name}."
            )

        recorded_stamps = provenance.source_signature.split(" ")
        stamps = [
            current or recorded for current, recorded in zip(stamps, recorded_stamps, strict=True)
        ]
        has_same_sources = all(map(self._is_same_source, cell.datasets, stamps, recorded_stamps))
        if not cell.is_compatible_digest(provenance.settings_digest) or not has_same_sources:
            return CurveStatus(stamps, curve)
        weights_digest = cell_store.weights_digest
        if weights_digest and provenance.weights_digest not in {"", weights_digest}:
            checkpoint = self.get_checkpoint_config(cell)
            weights_path = checkpoint.file if checkpoint else self.get_weights_path(cell)
            message = f"{weights_path} holds other weights than {path} was made from."
            return CurveStatus(stamps, curve, provenance.data, error_message=message)

        stored_grid = tuple(curve.angle.tolist()), tuple(curve.seed.tolist())
        selected_parts = {name for name, part in cell.parts.items() if part.is_user_selected}
        stored_metrics = {
            name for part in provenance.parts.values() for name in (*part.metrics, *part.series)
        }
        has_all_metrics = all(
            name in provenance.parts and part.stored_names <= stored_metrics
            for name, part in cell.parts.items()
        )
        has_same_controls = selected_parts <= provenance.parts.keys() <= cell.parts.keys()
        matches_config = has_same_controls and stored_grid == (cell.columns, cell.seeds)
        if has_all_metrics or all(map(self.is_available, cell.datasets)):
            is_complete, legacy_cell = matches_config and has_all_metrics, None
        else:
            # The metrics that an older curve lacks cannot be computed without its images.
            legacy_cell = restrict_to_stored_metrics(cell, stored_metrics)
            is_complete = matches_config or not find_missing_keys(
                legacy_cell, cell.get_points(), cell_store.load_records(provenance.data)
            )
        needs_migration = has_all_metrics and is_outdated_format(provenance.format_version)
        is_up_to_date = (
            is_complete and matches_config and path == cell_store.curve_path and not needs_migration
        )
        return CurveStatus(
            stamps,
            curve,
            provenance.data,
            is_complete,
            legacy_cell if is_complete else None,
            is_up_to_date,
        )

    def _is_same_source(self, dataset: str, current_stamp: str | None, recorded_stamp: str) -> bool:
        """Return whether a curve with `recorded_stamp` is valid for the current source."""
        if current_stamp == recorded_stamp or not isinstance(
            source := self.sources[dataset], DownloadSource
        ):
            return current_stamp == recorded_stamp
        # A change in how a public dataset is read must not by itself trigger its download.
        is_earlier = is_earlier_stamp(recorded_stamp, source.entry.name, source.entry.layout_digest)
        return is_earlier and not self.is_available(dataset)

    def is_available(self, dataset: str) -> bool:
        """Return whether the dataset's source images can be read without a download."""
        source = self.sources[dataset]
        return (
            source.is_downloaded()
            if isinstance(source, DownloadSource)
            else bool(self.source_stamps[dataset])
        )

    def get_unverified_datasets(self) -> list[str]:
        """Return the datasets that have usable stored curves, but no images to verify them."""
        stored_cells = (
            cell for key, cell in self.cells.items() if self.get_curve_status(key).dataset_manifest
        )
        names = dict.fromkeys(dataset for cell in stored_cells for dataset in cell.datasets)
        return [name for name in names if not self.is_available(name)]

    def get_preprocessed_directories(self, cell: Cell) -> dict[str, Path]:
        """Return, by dataset name, the preprocessed directory of each of the cell's datasets."""
        stamps = [self.source_stamps[dataset] for dataset in cell.datasets]
        stamps = stamps if all(stamps) else self.get_curve_status(cell.key).source_stamps
        return {
            dataset: get_preprocessed_directory(
                self.settings.data_dir, dataset, stamp or "", cell.preprocessing
            )
            for dataset, stamp in zip(cell.datasets, stamps, strict=True)
        }

    def get_preprocessed_directory(self, cell: Cell) -> Path:
        """Return the preprocessed directory of the cell's primary dataset."""
        return self.get_preprocessed_directories(cell)[cell.dataset]

    def require_inputs(self, cell: Cell) -> None:
        """Raise RotsigError if the cell's images, checkpoint or annotations cannot be obtained."""
        for dataset, directory in self.get_preprocessed_directories(cell).items():
            if not (self.source_stamps[dataset] or read_manifest(directory)):
                curve_error = self.get_curve_status(cell.key).error_message
                raise RotsigError(
                    f"{curve_error} {describe_missing_source(self.sources[dataset])}, and "
                    f"{cell.key} has points to compute. Correct the path.".strip()
                )
        checkpoint = self.get_checkpoint_config(cell)
        if checkpoint and not self._get_checkpoint_digest(checkpoint):
            raise RotsigError(
                f"weights.{cell.encoder}.file: {checkpoint.file} does not exist. Correct the path."
            )
        self.require_annotations(cell)

    def require_annotations(self, cell: Cell) -> None:
        """Raise RotsigError if a dataset is known to lack the masks or labels that `cell` needs.

        Also raises it if the cell needs masks, and resizing to `image_size` shrinks them too much.
        """
        for dataset, directory in self.get_preprocessed_directories(cell).items():
            manifest = read_manifest(directory)
            lacks_masks = (
                manifest.mask_digest is None
                if manifest
                else is_known_to_lack_masks(self.sources[dataset])
            )
            is_missing = {"masks": lacks_masks, "class labels": manifest and not manifest.classes}
            is_missing["class labels or masks"] = all(is_missing.values())
            required = EXPERIMENTS[cell.experiment].data.required_annotations
            if required and is_missing[required]:
                raise RotsigError(
                    f"{cell.experiment}.datasets: {dataset!r} has no {required}. Add them, or "
                    "use another dataset."
                )
            if (
                "masks" in (required or "")
                and manifest
                and manifest.summary
                and (shrinkage := manifest.summary.describe_mask_shrinkage())
            ):
                raise RotsigError(f"{cell.experiment}.image_size: {dataset!r}: {shrinkage}")

    def get_dataset_manifest(self, cell: Cell) -> DatasetManifest | None:
        """Return the manifest of the cell's dataset, with a digest that covers any partner dataset.

        Before preprocessing, return the stored curve's manifest if that has the cell's settings
        and sources, and otherwise None.
        """
        manifest, *partners = map(read_manifest, self.get_preprocessed_directories(cell).values())
        if not manifest or not all(partners):
            return self.get_curve_status(cell.key).dataset_manifest
        partner_fields = [
            partner.model_dump(exclude={"summary"}) for partner in partners if partner
        ]
        return (
            manifest.model_copy(update={"digest": compute_digest(manifest.digest, *partner_fields)})
            if partners
            else manifest
        )

    def get_weights_path(self, cell: Cell) -> Path | None:
        """Return the cache path of the cell's initial weights; None if it uses no weights file."""
        if not cell.weights or is_random(cell.weights):
            return None
        name = to_path_component(cell.weights)
        if checkpoint := self.get_checkpoint_config(cell):
            name = f"{get_timm_model_name(cell.weights)}-{self._get_checkpoint_digest(checkpoint)}"
        return self.settings.data_dir / "weights" / f"{name}.safetensors"

    def get_checkpoint_config(self, cell: Cell) -> CheckpointConfig | None:
        """Return the config of the user's checkpoint that initializes the cell, if it has one."""
        return self.settings.weights.get(get_custom_weights_key(cell.weights))

    def _compute_checkpoint_digest(self, checkpoint: CheckpointConfig) -> str | None:
        """Return a digest of the checkpoint's file and key prefix; None if the file is missing."""
        file_digest = get_checkpoint_digest(checkpoint.file, self.settings.data_dir / "weights")
        return file_digest and compute_digest(file_digest, checkpoint.prefix)

    def get_models_directory(self, cell: Cell, dataset_hashes: DatasetHashes) -> Path:
        """Return the directory of trained models that all cells with this training identity share.

        `dataset_hashes` are those of the cell's primary dataset, not of its partner.
        """
        identity = cell.get_training_identity(cell.build_cache_key(dataset_hashes))
        return self.directory / "points" / "trunks" / cell.dataset / cell.model_name / identity

    def load_shared_records(self, cell: Cell) -> ResultRecords:
        """Load the frozen-control records of other cells with this dataset and initial encoder."""
        untrained_identity, records = cell.recipe.get_untrained_identity(), ResultRecords()
        frozen_parts = {name for name, part in cell.parts.items() if part.control is FROZEN_CONTROL}
        for other_cell in self.get_cells(cell.experiment) if untrained_identity else []:
            is_sibling = other_cell.dataset == cell.dataset and other_cell.key != cell.key
            if is_sibling and other_cell.recipe.get_untrained_identity() == untrained_identity:
                records |= {
                    key: record
                    for key, record in self.load_records(other_cell).items()
                    if key[2] in frozen_parts
                }
        return records

    def load_records(self, cell: Cell) -> ResultRecords:
        """Load the cell's stored records; there are none while its dataset manifest is unknown."""
        manifest = self.get_dataset_manifest(cell)
        return self.get_cell_store(cell).load_records(manifest) if manifest else {}


def lock_study(study_directory: Path) -> BaseFileLock:
    """Acquire the study's exclusive lock, or raise RotsigError if another run holds it.

    The operating system releases the lock when the process exits, even if it is killed.
    """
    create_marked_directory(study_directory)
    lock = create_file_lock(study_directory / ".lock", thread_local=False)
    try:
        lock.acquire(blocking=False)
    except Timeout:
        raise RotsigError(
            f"Another run is working on {study_directory}. Wait for it, stop it, or use another "
            "name. 'rotsig status' shows its progress."
        ) from None
    return lock
