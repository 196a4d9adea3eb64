"""Preparation and verification of a cell's inputs: preprocessed datasets and initial weights."""

import logging
from collections.abc import Sequence
from pathlib import Path

from rotsig.data.preprocessed import (
    MANIFEST_FILENAME,
    PreprocessedDataset,
    PreprocessingConfig,
    load_verified_dataset,
    read_manifest,
)
from rotsig.data.sources import DatasetSource, DownloadSource, describe_missing_source
from rotsig.data.splits import UNLABELED
from rotsig.data.summary import DatasetSummary, SplitSummary
from rotsig.errors import RESUME_HINT, RotsigError, format_list
from rotsig.execution.devices import acquire_gpu_slot, resolve_device
from rotsig.experiments import EXPERIMENTS
from rotsig.experiments.experiment import CellInputs
from rotsig.files import create_file_lock, create_marked_directory
from rotsig.models.weights_digest import compute_weights_digest, get_cached_weights_digest
from rotsig.planning.study import Study
from rotsig.settings.fields import FrozenModel
from rotsig.settings.identity import compute_digest
from rotsig.store.cells import Cell
from rotsig.store.environment import describe_environment
from rotsig.store.journals import Environment

log = logging.getLogger(__name__)

_MAX_SUMMARIZED_SEEDS = 10


class InputManifest(FrozenModel):
    """The path and digest of a verified preprocessed directory or weights file.

    Rules declare these manifests as outputs instead of the files themselves, which are shared
    between studies and which Snakemake would otherwise delete.
    """

    path: Path
    digest: str


def download_source(source: DatasetSource) -> None:
    """Download and extract `source` if it is a DownloadSource; otherwise do nothing."""
    if isinstance(source, DownloadSource):
        from rotsig.data.catalog.download import download_dataset

        create_marked_directory(source.directory.parent)
        download_dataset(source.entry, source.directory)


def ensure_preprocessed(
    study: Study, dataset: str, preprocessing: PreprocessingConfig, directory: Path
) -> InputManifest:
    """Preprocess `dataset` into `directory` unless an intact copy is there; return its manifest."""
    source, stamp = study.sources[dataset], study.source_stamps[dataset]

    def require_unchanged_source() -> None:
        """Raise RotsigError if the source's files have changed since the run was planned."""
        if source.compute_stamp() != stamp:
            raise RotsigError(f"its files changed during the run. {RESUME_HINT}")

    if not load_verified_dataset(directory):
        from rotsig.data.preprocessing.writer import preprocess_dataset

        if not stamp:
            raise RotsigError(
                f"{directory} is damaged, and {describe_missing_source(source)}. Correct the path."
            )
        download_source(source)
        create_marked_directory(directory.parent)
        with create_file_lock(directory / ".lock"):
            if not load_verified_dataset(directory):  # another study may have just written it
                if (directory / MANIFEST_FILENAME).exists():
                    log.warning("%s is damaged. It is made again.", directory)
                try:
                    require_unchanged_source()
                    index = source.build_index()
                    log.info(
                        "%s",
                        preprocess_dataset(
                            index, preprocessing, directory, require_unchanged_source
                        ),
                    )
                    for reason, names in index.excluded.items():
                        log.info("Left out as %s: %s", reason, format_list(names, 100))
                except RotsigError as error:
                    raise RotsigError(f"dataset {dataset!r}: {error}") from error
    return InputManifest(path=directory, digest=compute_digest(read_manifest(directory)))


def add_split_summaries(
    summary: DatasetSummary, dataset: PreprocessedDataset, cell: Cell
) -> DatasetSummary:
    """Return `summary` with the train and test split sizes of the cell's first few seeds."""
    splitter, splits = EXPERIMENTS[cell.experiment].data.split, []
    declared = splitter.get_declared_split(dataset)
    for seed in cell.seeds[:_MAX_SUMMARIZED_SEEDS]:
        train, *_, test = splitter(dataset, seed)
        groups, classes = set(dataset.groups[test]), set(dataset.labels[test]) - {UNLABELED}
        splits.append(
            SplitSummary(
                seed=seed,
                train=len(train),
                test=len(test),
                test_groups=len(groups),
                test_classes=len(classes),
                is_declared=bool(declared.holdouts),
                leaking=declared.leaking_count,
            )
        )
    return summary.model_copy(update={"splits": tuple(splits)})


def ensure_weights(study: Study, cell: Cell, weights_path: Path) -> InputManifest:
    """Fetch or import the cell's initial weights unless they are cached; return their manifest."""
    checkpoint = study.get_checkpoint_config(cell)
    # A corrupt copy of a user's checkpoint has no digest, and is imported again.
    if not (get_cached_weights_digest(weights_path) if checkpoint else weights_path.exists()):
        from rotsig.models.encoders import fetch_weights, import_checkpoint

        create_marked_directory(weights_path.parent)
        if checkpoint:
            import_checkpoint(cell.weights, checkpoint, weights_path)
        else:
            fetch_weights(cell.weights, weights_path)
    return InputManifest(
        path=weights_path,
        digest=get_cached_weights_digest(weights_path) or compute_weights_digest(weights_path),
    )


def ensure_inputs(study: Study, cell: Cell) -> list[InputManifest]:
    """Prepare the cell's datasets and weights in this process, without Snakemake.

    Returns the manifests of its datasets, followed by that of its weights file, if any.
    """
    study.require_inputs(cell)
    directories = study.get_preprocessed_directories(cell).items()
    manifests = [
        ensure_preprocessed(study, dataset, cell.preprocessing, directory)
        for dataset, directory in directories
    ]
    study.require_annotations(cell)
    weights_path = study.get_weights_path(cell)
    return [*manifests, ensure_weights(study, cell, weights_path)] if weights_path else manifests


def get_cached_inputs(study: Study, cell: Cell) -> list[InputManifest]:
    """Return the cell's input manifests if all its inputs are cached and intact, otherwise [].

    The result is always [] for a cell with a partner dataset.
    """
    directory = study.get_preprocessed_directory(cell)
    dataset_manifest, weights_path = read_manifest(directory), study.get_weights_path(cell)
    weights_digest = get_cached_weights_digest(weights_path) if weights_path else None
    if (
        cell.partner
        or (weights_path and not weights_digest)
        or not (dataset_manifest and load_verified_dataset(directory))
    ):
        return []
    manifests = [InputManifest(path=directory, digest=compute_digest(dataset_manifest))]
    return (
        [*manifests, InputManifest(path=weights_path, digest=weights_digest)]
        if weights_path and weights_digest
        else manifests
    )


def create_context(
    study: Study, cell: Cell, input_manifests: Sequence[InputManifest]
) -> tuple[object, Environment]:
    """Acquire a device and load the cell's inputs; return its evaluation context and environment.

    `input_manifests` are those of the cell's datasets, followed by that of its weights, if any.

    Raises:
        RotsigError: If an input no longer matches its manifest.
    """
    if (experiment := EXPERIMENTS[cell.experiment]).execution.uses_gpu:
        acquire_gpu_slot(study.settings)
    from rotsig.acceleration import get_device_name, initialize_device

    device = (
        resolve_device(study.settings)
        if experiment.execution.uses_gpu
        else initialize_device("cpu")
    )
    # Verify the inputs again: a job may start days after their manifests were written.
    dataset, *partners = map(_load_dataset, input_manifests[: len(cell.datasets)])
    weights_manifest = next(iter(input_manifests[len(cell.datasets) :]), None)
    if (
        weights_manifest
        and compute_weights_digest(weights_manifest.path) != weights_manifest.digest
    ):
        raise _build_changed_input_error(weights_manifest)
    dataset_manifest = read_manifest(input_manifests[0].path)
    assert dataset_manifest
    models_directory = study.get_models_directory(cell, dataset_manifest)
    weights_path = weights_manifest.path if weights_manifest else None
    inputs = CellInputs(dataset, device, weights_path, next(iter(partners), None), models_directory)
    context = experiment.execution.create_context(cell, inputs)
    return context, describe_environment(get_device_name(device), getattr(context, "precision", ""))


def _load_dataset(manifest: InputManifest) -> PreprocessedDataset:
    """Load the dataset at `manifest.path`; raise RotsigError if it is corrupt or has changed."""
    dataset = load_verified_dataset(manifest.path)
    if not dataset or compute_digest(read_manifest(manifest.path)) != manifest.digest:
        raise _build_changed_input_error(manifest)
    return dataset


def _build_changed_input_error(manifest: InputManifest) -> RotsigError:
    """Return the error for an input that no longer matches `manifest`."""
    return RotsigError(f"{manifest.path} was changed or damaged during the run. {RESUME_HINT}")
