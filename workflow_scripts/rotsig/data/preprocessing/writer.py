"""Decoding of a deterministic subset of a source into a preprocessed dataset on disk."""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import BinaryIO

import numpy as np
from numpy.typing import NDArray

from rotsig.data.declared_split import apply_declared_split, rank_splits, select_subset_by_split
from rotsig.data.items import SPLIT_NAMES, DatasetIndex, DatasetItem
from rotsig.data.parallel import map_in_processes, map_in_threads
from rotsig.data.preprocessed import (
    MANIFEST_FILENAME,
    DatasetManifest,
    PreprocessingConfig,
    SplitOrigin,
    compute_dataset_hashes,
    hash_row,
)
from rotsig.data.preprocessing.descriptors import create_descriptors
from rotsig.data.preprocessing.groups import assign_groups
from rotsig.data.preprocessing.pipeline import (
    DatasetStatistics,
    PipelineParameters,
    PreprocessedItem,
    preprocess_item,
)
from rotsig.data.splits import UNLABELED, encode_names, select_balanced_subset
from rotsig.data.summary import DatasetSummary, MaskSummary
from rotsig.errors import RotsigError, format_list
from rotsig.files import atomic_write, write_text_atomic
from rotsig.settings.shared import MIN_IMAGE_COUNT
from rotsig.settings.sources import format_mask_id

_MIN_CHUNK_SIZE = 32  # items per parallel task
_MAX_CHUNK_PIXELS = 2**18  # in the output of a task that is larger than that
_INITIAL_SAMPLE_SIZE = 8  # items from which the pipeline parameters are first estimated
_MAX_THREADED_ITEM_COUNT = 1000  # more items than this are decoded in processes


def preprocess_dataset(
    dataset_index: DatasetIndex,
    config: PreprocessingConfig,
    output_directory: Path,
    check_source_unchanged: Callable[[], object] = tuple,
) -> DatasetManifest:
    """Preprocess a source into `output_directory`, for `load_preprocessed_dataset` to read.

    Images are streamed to temporary files as they are decoded. `check_source_unchanged` is called
    before those files are renamed into place, and must raise if the source has changed.

    Raises:
        RotsigError: If there are too few images or groups, or if an image or mask is invalid.
    """
    if (available_count := len(dataset_index.items)) < MIN_IMAGE_COUNT:
        exclusions = "".join(
            f" Left out: {reason} ({len(names)})."
            for reason, names in dataset_index.excluded.items()
        )
        raise RotsigError(
            f"There are only {available_count} images; a study needs {MIN_IMAGE_COUNT}.{exclusions}"
        )
    items = _select_items(dataset_index, config.max_images)

    with ExitStack() as exit_stack:

        def open_array(name: str) -> BinaryIO:
            temporary_path = exit_stack.enter_context(
                atomic_write(output_directory / f"{name}.npy")
            )
            return exit_stack.enter_context(temporary_path.open("wb", buffering=2**20))

        image_writer = _NpyRowWriter(open_array("images"), len(items))
        mask_writer = (
            _NpyRowWriter(open_array("masks"), len(items)) if items[0].mask_loaders else None
        )
        statistics = _write_images_and_masks(
            items, dataset_index, config.image_size, image_writer, mask_writer
        )
        labels = encode_names([item.label for item in items])
        if labels.max() < 1:
            labels[:] = UNLABELED
        descriptors = create_descriptors(statistics.dct_coefficients)
        statistics.dct_coefficients.clear()
        groups, copy_count = assign_groups(items, dataset_index, image_writer.hashes, descriptors)
        splits = _encode_splits(items)
        split_origin: SplitOrigin | None = None
        if rank_splits(splits).any():
            split_origin = "public" if dataset_index.is_public else "user"
        if split_origin == "user":
            apply_declared_split(labels, groups, splits)  # Raises if nothing can be trained on.
        for name, values in [("labels", labels), ("groups", groups), ("splits", splits)]:
            np.save(open_array(name), values)
        check_source_unchanged()

    summary = _build_summary(
        dataset_index, statistics, image_writer.row_shape, labels, groups, copy_count
    )
    manifest = DatasetManifest(
        **compute_dataset_hashes(
            image_writer.hashes, mask_writer.hashes if mask_writer else None, labels, groups, splits
        ).model_dump(),
        **summary.model_dump(include={"images", "available", "classes"}),
        split_origin=split_origin,
        summary=summary,
    )
    write_text_atomic(output_directory / MANIFEST_FILENAME, manifest.model_dump_json(indent=1))
    return manifest


def _select_items(dataset_index: DatasetIndex, max_count: int | None) -> list[DatasetItem]:
    """Return a seeded subset of up to `max_count` items, with each class and declared split."""
    items = dataset_index.items
    labels = encode_names([item.label for item in items])
    indices = (
        select_balanced_subset(labels, max_count)
        if dataset_index.is_public
        else select_subset_by_split(labels, _encode_splits(items), max_count)
    )
    return [items[index] for index in indices]


def _encode_splits(items: Sequence[DatasetItem]) -> NDArray[np.int64]:
    """Return each item's index in `SPLIT_NAMES`, or -1."""
    return np.array([SPLIT_NAMES.index(item.split) if item.split else -1 for item in items])


class _NpyRowWriter:
    """A writer that streams the rows of a .npy file and records their `hashes`.

    A memory map would keep the written pages in the process's memory.
    """

    def __init__(self, file: BinaryIO, row_count: int) -> None:
        self.file, self.hashes = file, np.zeros(row_count, dtype="V16")

    def write_row(self, index: int, row: NDArray, item_name: str) -> None:
        """Append `row`, which must have the shape of row 0. An `index` of 0 restarts the file."""
        if index == 0:
            self.first_item_name, self.row_shape = item_name, row.shape
            self.file.seek(0)
            self.file.truncate()
            header = {"descr": row.dtype.str, "fortran_order": False}
            np.lib.format.write_array_header_1_0(
                self.file, header | {"shape": (len(self.hashes), *row.shape)}
            )
        if row.shape != self.row_shape:
            raise RotsigError(
                f"{item_name} has {row.shape[-1]} channels, but {self.first_item_name} has "
                f"{self.row_shape[-1]}. Remove the images with one of these channel counts, or "
                "select common channels with 'bands'."
            )
        self.file.write(np.ascontiguousarray(row).data)
        self.hashes[index] = hash_row(row)


def _write_images_and_masks(
    items: Sequence[DatasetItem],
    dataset_index: DatasetIndex,
    image_size: int,
    image_writer: _NpyRowWriter,
    mask_writer: _NpyRowWriter | None,
) -> DatasetStatistics:
    """Preprocess and write all `items`, and return their statistics.

    The pipeline parameters are estimated from the first `_INITIAL_SAMPLE_SIZE` items. If the
    statistics of all items give different parameters, the pass is repeated with those.
    """
    statistics = DatasetStatistics()
    for _, preprocessed in _preprocess_items(
        items[:_INITIAL_SAMPLE_SIZE], dataset_index, image_size, PipelineParameters(), []
    ):
        statistics.add_item(preprocessed)
    while True:
        parameters = statistics.infer_parameters()
        statistics, error_messages = DatasetStatistics(), list[str]()
        for index, (item, preprocessed) in enumerate(
            _preprocess_items(items, dataset_index, image_size, parameters, error_messages)
        ):
            statistics.add_item(preprocessed)
            image_writer.write_row(index, preprocessed.image, item.name)
            if mask_writer and preprocessed.mask is not None:
                mask_writer.write_row(index, preprocessed.mask, item.name)
        if error_messages:
            details = format_list(error_messages, separator="\n  ")
            raise RotsigError(f"These images cannot be read:\n  {details}")
        if mask_writer:
            statistics.mask_statistics.validate_foreground(dataset_index.foreground_ids)
        if statistics.infer_parameters() == parameters:
            return statistics


def _preprocess_items(
    items: Sequence[DatasetItem],
    dataset_index: DatasetIndex,
    image_size: int,
    parameters: PipelineParameters,
    error_messages: list[str],
) -> Iterator[tuple[DatasetItem, PreprocessedItem]]:
    """Preprocess `items` in parallel, and yield each with its result, in order.

    An invalid item is skipped and described in `error_messages`, so that one error can list all.
    """

    def try_preprocess(item: DatasetItem) -> PreprocessedItem | str:
        try:
            return preprocess_item(item, dataset_index, image_size, parameters)
        except RotsigError as error:
            return f"{item.name}: {error}"

    chunk_size = max(_MIN_CHUNK_SIZE, min(_MAX_CHUNK_PIXELS // image_size**2, len(items) // 64))
    starts = range(0, len(items), chunk_size)
    parallel_map = map_in_processes if len(items) > _MAX_THREADED_ITEM_COUNT else map_in_threads
    chunks = parallel_map(
        lambda start: list(map(try_preprocess, items[start : start + chunk_size])), starts
    )
    for start, chunk in zip(starts, chunks, strict=True):
        for item, result in zip(items[start : start + chunk_size], chunk, strict=True):
            if isinstance(result, str):
                error_messages.append(result)
            else:
                yield item, result


def _build_summary(
    dataset_index: DatasetIndex,
    statistics: DatasetStatistics,
    image_shape: tuple[int, ...],
    labels: NDArray,
    groups: NDArray,
    copy_count: int,
) -> DatasetSummary:
    """Summarize a dataset whose preprocessed images have `image_shape`: (size, size, channels)."""
    parameters = statistics.infer_parameters()
    scale_descriptions = {
        f"{scale.low:.6g} is black and {scale.high:.6g} white"
        for scale in parameters.scales.values()
    }
    return DatasetSummary(
        images=len(labels),
        available=len(dataset_index.items),
        classes=labels.max() + 1,
        classes_from=dataset_index.label_source,
        unlabelled=(labels == UNLABELED).sum(),
        groups=groups.max() + 1,
        groups_from=dataset_index.group_source,
        copies=copy_count,
        citation=dataset_index.citation,
        smallest=min(statistics.original_shapes, key=lambda shape: (math.prod(shape), shape))[::-1],
        largest=max(statistics.original_shapes, key=lambda shape: (math.prod(shape), shape))[::-1],
        size=image_shape[0],
        channels=image_shape[2],
        whole=parameters.letterbox,
        scale="; ".join(sorted(scale_descriptions)) or dataset_index.scale_description,
        masks=_build_mask_summary(dataset_index, statistics) if statistics.mask_areas else None,
        left_out={reason: len(names) for reason, names in dataset_index.excluded.items()},
    )


def _build_mask_summary(dataset_index: DatasetIndex, statistics: DatasetStatistics) -> MaskSummary:
    """Summarize the masks. Those that were empty before resizing do not count toward retention."""
    expected_areas, actual_areas = np.array([pair for pair in statistics.mask_areas if pair[0]]).T
    ids = [format_mask_id(mask_id) for mask_id in sorted(statistics.mask_statistics.ids)]
    return MaskSummary(
        foreground=float(np.mean(statistics.mask_statistics.foreground_fractions)),
        ids=tuple(format_list(ids).split(", ")),
        chosen=tuple(map(format_mask_id, dataset_index.foreground_ids)),
        kept_in_all=np.minimum(actual_areas, expected_areas).sum() / expected_areas.sum(),
        kept_of_each=np.minimum(actual_areas / expected_areas, 1).mean(),
        emptied=(actual_areas == 0).sum(),
    )
