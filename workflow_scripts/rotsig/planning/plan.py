"""A study's pending shards, and its stale and obsolete files. This module does not import torch."""

import math
import os
import random
import time
import uuid
from collections.abc import Collection
from contextlib import suppress
from functools import cache, cached_property, partial
from itertools import pairwise
from pathlib import Path

from rotsig.config.schema import Settings
from rotsig.data.preprocessed import PreprocessingConfig
from rotsig.errors import RotsigError
from rotsig.experiments import EXPERIMENTS
from rotsig.planning.output_rules import (
    ALL_OUTPUT_FILES,
    PROGRESS_FIGURE_FILE,
    OutputRule,
    OutputRules,
)
from rotsig.planning.staleness import get_cached_checksum, is_up_to_date
from rotsig.planning.study import Study
from rotsig.settings.fields import FrozenModel
from rotsig.store.cell_store import find_missing_keys, get_retired_path
from rotsig.store.cells import Cell, Point
from rotsig.store.checksum import compute_file_checksum

MANIFEST_ENV_VARIABLE = "ROTSIG_PLAN"
_MAX_SHARD_POINTS = 300
_MIN_SHARD_POINTS = 8  # starting a job takes about as long as computing a small point


class RunManifest(FrozenModel):
    """The snapshot that jobs read, so that edits to the config or data cannot alter a running run.

    Attributes:
        run: The run's unique ID.
        stamps: By dataset, the stamp of its source; None if the source is missing.
        shard_size: The maximum number of points in a shard.
        mixed_devices: Whether the jobs may run on devices that round differently.
        trusted: The datasets whose stored curves cannot be verified against their images.
        open_shards: The (cell key, shard index) pairs that any job may compute.
    """

    run: str
    settings: Settings
    stamps: dict[str, str | None]
    shard_size: int
    mixed_devices: bool = False
    trusted: tuple[str, ...] = ()
    open_shards: tuple[tuple[str, int], ...] = ()


class Plan:
    """The work of one run: the shards to compute and the output files to rebuild.

    Attributes:
        pending_shards: By the key of each cell whose curve is not up to date, the indices of the
            shards with missing points. Filled by `split_into_shards`.
    """

    def __init__(self, manifest: RunManifest, study: Study | None = None) -> None:
        self.manifest = manifest
        self.study = study or Study(manifest.settings, manifest.stamps)
        self.output_rules = OutputRules(self.study.cells.values())
        self.pending_shards: dict[str, list[int]] = {}

    @classmethod
    def from_environment(cls) -> "Plan":
        """In a job, load its run's plan from the file that `MANIFEST_ENV_VARIABLE` names."""
        return cls(
            RunManifest.model_validate_json(Path(os.environ[MANIFEST_ENV_VARIABLE]).read_bytes())
        )

    @classmethod
    def from_settings(
        cls, settings: Settings, cores: int | None, mixed_devices: bool = False
    ) -> "Plan":
        """Plan a new run from `settings` and the stored results. `cores` is None on a cluster.

        Raises:
            RotsigError: If no experiment is enabled, or a pending cell's inputs are missing.
        """
        study = Study(settings)
        if not study.cells:
            first_experiment = next(iter(EXPERIMENTS))
            raise RotsigError(
                "Every experiment is disabled: all `datasets` lists are empty. Add a dataset to "
                f"one, such as {first_experiment}.datasets."
            )
        manifest = RunManifest(
            run=f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}",
            settings=settings,
            stamps=dict(study.source_stamps),
            shard_size=_MAX_SHARD_POINTS,
        )
        plan = cls(manifest, study)
        plan.split_into_shards(cores, mixed_devices)
        cells_to_train = (
            study.cells[key] for key, shard_indices in plan.pending_shards.items() if shard_indices
        )
        datasets_to_fetch = {
            name for cell in cells_to_train for name in cell.datasets if study.source_stamps[name]
        }
        unverified_datasets = tuple(
            name for name in study.get_unverified_datasets() if name not in datasets_to_fetch
        )
        plan.manifest = plan.manifest.model_copy(update={"trusted": unverified_datasets})
        return plan

    def split_into_shards(self, cores: int | None, mixed_devices: bool) -> None:
        """Set the shard size and fill `pending_shards`. `cores` is None on a cluster."""
        study = self.study
        unfinished_cells = [
            cell
            for cell in study.cells.values()
            if not study.get_curve_status(cell.key).is_up_to_date
        ]
        # With four jobs per core, few cores are idle at the end of the run.
        balanced_size = (
            math.ceil(sum(cell.point_count for cell in unfinished_cells) / (4 * cores))
            if cores
            else math.inf
        )
        shard_size = study.settings.shard_size or int(
            min(_MAX_SHARD_POINTS, max(_MIN_SHARD_POINTS, balanced_size))
        )
        self.manifest = self.manifest.model_copy(
            update={"shard_size": shard_size, "mixed_devices": mixed_devices}
        )
        for cell in unfinished_cells:
            if study.get_curve_status(cell.key).is_complete:
                self.pending_shards[cell.key] = []
                continue
            stored_records = study.load_records(cell)
            shard_indices = list(range(self.count_shards(cell)))
            if stored_records:
                shard_indices = [
                    index
                    for index, points in enumerate(self.get_shards(cell))
                    if find_missing_keys(cell, points, stored_records)
                ]
            if shard_indices:
                study.require_inputs(cell)
            self.pending_shards[cell.key] = shard_indices

    def count_shards(self, cell: Cell) -> int:
        """Return the total number of shards of `cell`, both completed and pending."""
        shard_size = (
            1
            if EXPERIMENTS[cell.experiment].planning.one_point_per_shard
            else self.manifest.shard_size
        )
        if self.manifest.mixed_devices:
            return len(cell.seeds) * math.ceil(len(cell.columns) / shard_size)
        return math.ceil(cell.point_count / shard_size)

    def get_shards(self, cell: Cell) -> list[list[Point]]:
        """Partition the cell's points into shards of near-equal size that each span the angles."""
        points, shard_count = cell.get_points(), self.count_shards(cell)
        order = list(range(len(points)))
        if self.manifest.mixed_devices:
            # Give each shard one seed, and shuffle angles across shards independently per seed, so
            # that per-device rounding bias is noise between seeds, not confounded with the angle.
            random.Random(0).shuffle(order)
            order.sort(key=lambda index: points[index][0])
        bounds = pairwise(index * len(points) // shard_count for index in range(shard_count + 1))
        return [[points[index] for index in sorted(order[start:stop])] for start, stop in bounds]

    def find_preprocessed_dataset(
        self, directory_name: str
    ) -> tuple[str, PreprocessingConfig, Path]:
        """Return the dataset name, preprocessing config and path of a preprocessed directory."""
        return next(
            (dataset, cell.preprocessing, directory)
            for cell in self.study.cells.values()
            if directory_name.startswith(tuple(cell.datasets))
            for dataset, directory in self.study.get_preprocessed_directories(cell).items()
            if directory.name == directory_name
        )

    def get_rule_paths(self, rule: OutputRule) -> tuple[list[Path], list[Path]]:
        """Return the input paths of `rule`, including its curves, and its output paths."""
        curve_paths = [path for name in rule.experiments for path in self._curve_paths[name]]
        input_paths, output_paths = (
            [self.study.directory / name for name in names]
            for names in (rule.input_files, rule.output_files)
        )
        return curve_paths + input_paths, output_paths

    @cached_property
    def _curve_paths(self) -> dict[str, list[Path]]:
        """The paths of each experiment's curves, by experiment name."""
        study = self.study
        return {
            name: list(map(study.get_curve_path, study.get_cells(name))) for name in EXPERIMENTS
        }

    def get_rule_parameters(self, rule_name: str) -> object:
        """Return the values other than its input files that a rule's outputs depend on."""
        settings = self.study.settings
        if rule_name == self.output_rules.report_rule.name:
            return settings.name, self.manifest.trusted
        has_figures = any(
            output.figures
            for _, output in self.output_rules.enabled_outputs
            if output.rule_name == rule_name
        )
        return (
            compute_file_checksum(settings.figure_style)
            if has_figures and settings.figure_style
            else None
        )

    def cache_checksums(self) -> None:
        """Verify the curves and hash the outputs, so that later plans need only stat them."""
        for key in self.study.cells:
            self.study.get_curve_status(key)
        for rule in self.output_rules.all_rules:
            for path in filter(Path.exists, self.get_rule_paths(rule)[1]):
                get_cached_checksum(self.study.directory, path)

    def find_stale_files(self) -> set[Path]:
        """Return the curves and outputs of this config that are missing or out of date.

        Caches the checksums that it computes in the study's directory.
        """
        study, get_checksum = self.study, cache(partial(get_cached_checksum, self.study.directory))
        stale_files = {study.get_curve_path(study.cells[key]) for key in self.pending_shards}
        for rule in self.output_rules.all_rules:
            inputs, outputs = self.get_rule_paths(rule)
            parameters = self.get_rule_parameters(rule.name)
            if not (
                stale_files.isdisjoint(inputs)
                and is_up_to_date(study.directory, inputs, outputs, parameters, get_checksum)
            ):
                stale_files.update(outputs)
        return stale_files

    def find_obsolete_files(self, stale_files: set[Path]) -> set[Path]:
        """Return the existing curves and outputs that are stale, or not part of this config."""
        study = self.study
        candidates = {
            *study.directory.glob("curves/**/[!.]*.h5"),
            *(study.directory / name for name in ALL_OUTPUT_FILES),
        }
        configured_files = {
            study.directory / name
            for rule in self.output_rules.all_rules
            for name in rule.output_files
        }
        configured_files.update(map(study.get_curve_path, study.cells.values()))
        return set(filter(Path.exists, candidates - (configured_files - stale_files)))

    def remove_obsolete_outputs(
        self, obsolete_files: Collection[Path], keys_to_merge: Collection[str]
    ) -> None:
        """Remove `obsolete_files`, except the curves of `keys_to_merge`, which the run replaces.

        No result is lost: outputs can be rebuilt from curves, an obsolete curve is moved to its
        cell's points directory, and a curve that will be replaced is first copied to journals.
        """
        study = self.study
        (study.directory / PROGRESS_FIGURE_FILE).unlink(missing_ok=True)
        for key in keys_to_merge:
            study.get_cell_store(study.cells[key]).copy_curve_to_journals()
        curves_to_replace = {study.get_curve_path(study.cells[key]) for key in keys_to_merge}
        for path in set(obsolete_files) - curves_to_replace:
            if path.suffix == ".h5":
                retired_path = get_retired_path(study.directory, path)
                retired_path.parent.mkdir(parents=True, exist_ok=True)
                path.replace(retired_path)
                with suppress(OSError):  # the directory may not be empty
                    os.removedirs(path.parent)
            else:
                path.unlink()
