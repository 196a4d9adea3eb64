"""Conversion of stacked arrays to dataset items, and a reader of IDX files."""

import gzip
import os
import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import NDArray

from rotsig.data.intensity import IntensityRange, compute_intensity_range, merge_intensity_ranges
from rotsig.data.items import (
    MAX_CHANNELS,
    SPLIT_ALIASES,
    DatasetIndex,
    DatasetItem,
    Raster,
)
from rotsig.data.scan import list_files
from rotsig.errors import RotsigError

if TYPE_CHECKING:
    import h5py

type StoredArray = NDArray | h5py.Dataset

IDX_IMAGES_PATTERN = re.compile(r"(train|t10k)-images[-.]idx3-ubyte(\.gz)?$")
_VALUES_PER_READ = 2**22


@dataclass(frozen=True)
class ImageStack:
    """The arrays of one split, each with one entry per image.

    `images` is (count, height, width), optionally with a band axis after `count` or last. `splits`
    names each image's split, and overrides `split`.
    """

    name: str
    images: StoredArray
    labels: StoredArray | None = None
    masks: StoredArray | None = None
    groups: StoredArray | None = None
    split: str | None = None
    splits: Sequence[str | None] = ()


def add_stacks(dataset_index: DatasetIndex, stacks: Sequence[ImageStack]) -> DatasetIndex:
    """Append one item per image of `stacks` to `dataset_index`, and return it."""
    bands_first_flags = [_has_bands_first(stack.name, stack.images) for stack in stacks]
    intensity_range = _compute_global_range([stack.images for stack in stacks])
    for stack, bands_first in zip(stacks, bands_first_flags, strict=True):
        image_count, labels, masks = len(stack.images), stack.labels, stack.masks
        for field in ("labels", "masks", "groups"):
            if (array := getattr(stack, field)) is not None and array.shape[:1] != (image_count,):
                raise RotsigError(
                    f"{stack.name} has {image_count} images, but {field} has shape {array.shape}. "
                    "Expected one entry per image."
                )
        if labels is not None and sum(length > MAX_CHANNELS for length in labels.shape[1:]) > 1:
            # Labels with two spatial axes are masks.
            labels, masks = None, labels if masks is None else masks
        class_names = _to_class_names(labels, stack.name, dataset_index)
        groups = to_category_names(stack.groups)
        splits = stack.splits or [stack.split] * image_count
        load_mask = masks is not None and partial(
            _read_raster, masks, _has_bands_first(stack.name, masks)
        )
        dataset_index.items += [
            DatasetItem(
                f"{stack.name}[{index}]",
                partial(_read_raster, stack.images, bands_first, index, intensity_range),
                (partial(load_mask, index),) if load_mask else (),
                class_names[index] if class_names else None,
                groups[index] if groups else None,
                splits[index],
            )
            for index in range(image_count)
        ]
        dataset_index.group_source = "the array of groups" if groups else dataset_index.group_source
    return dataset_index


def _compute_global_range(arrays: Sequence[StoredArray]) -> IntensityRange | None:
    """Return the intensity range of all images, including those that `max_images` will drop.

    Returns None if every array is uint8 or uint16, or if there is no valid value.
    """
    if all(images.dtype in (np.uint8, np.uint16) for images in arrays):
        return None
    ranges = []
    for images in arrays:
        batch_size = max(1, _VALUES_PER_READ * len(images) // images.size)
        ranges += [
            compute_intensity_range(images[start : start + batch_size])
            for start in range(0, len(images), batch_size)
        ]
    valid_ranges = list(filter(None, ranges))
    return merge_intensity_ranges(valid_ranges) if valid_ranges else None


def _read_raster(
    array: StoredArray, bands_first: bool, index: int, intensity_range: IntensityRange | None = None
) -> Raster:
    """Return `array[index]` as a (height, width, bands) raster."""
    try:
        values = np.array(array[index])
    except OSError as error:
        raise RotsigError(f"is damaged ({error})") from error
    return Raster(
        np.moveaxis(values, 0, 2) if bands_first else np.atleast_3d(values),
        intensity_range=intensity_range,
    )


def _to_class_names(
    labels: StoredArray | None, stack_name: str, dataset_index: DatasetIndex
) -> list[str | None]:
    """Return the class of each row of `labels`; a multi-hot row with several ones has None.

    Returns an empty list if there are no labels, or if they are regression targets, which are
    recorded as excluded in `dataset_index`.
    """
    if labels is None:
        return []
    rows = np.asarray(labels).reshape(len(labels), -1)
    if rows.dtype.kind in "biuf":
        is_continuous = (
            rows.dtype.kind == "f" and len(np.unique(rows[rows % 1 > 0])) > len(rows) / 2
        )
        if is_continuous or (rows.shape[1] > 1 and not np.isin(rows, [0, 1]).all()):
            dataset_index.record_excluded(
                "labels that are measurements and not classes", [stack_name]
            )
            return []
        if rows.shape[1] > 1:
            return [
                name if row.sum() <= 1 else None
                for name, row in zip(to_category_names(rows), rows, strict=True)
            ]
    return to_category_names(rows)


def to_category_names(values: StoredArray | None) -> list[str | None]:
    """Format each row of `values` as a string, or as None if it is empty, NaN or -1."""
    if values is None:
        return []
    values = np.asarray(values)
    missing_markers = {"", "nan"}
    # -1 is a valid class only in binary labels without 0, such as -1 and 1.
    if (values == 0).any() or len(np.unique(values)) > 2:
        missing_markers |= {"-1", "-1.0"}
    names = (
        " ".join(os.fsdecode(value) if isinstance(value, bytes) else str(value) for value in row)
        for row in values.reshape(len(values), -1).tolist()
    )
    return [None if name in missing_markers else name for name in names]


def _has_bands_first(stack_name: str, images: StoredArray) -> bool:
    """Return whether `images` is (count, bands, height, width).

    Raises RotsigError if it is not a numeric array of images.
    """
    shape = images.shape
    if images.dtype.kind in "biuf" and images.size:
        if len(shape) == 3 and min(shape[1:]) > MAX_CHANNELS:
            return False
        if len(shape) == 4:
            return shape[3] > MAX_CHANNELS and (
                shape[1] < shape[3] or shape[2] == shape[3] != shape[1]
            )
    raise RotsigError(
        f"{stack_name} has dtype {images.dtype} and shape {shape}. Expected numbers of shape "
        "(images, height, width), optionally with a channel axis second or last."
    )


def index_idx_files(root: Path, dataset_index: DatasetIndex) -> DatasetIndex:
    """Add the images of the IDX files (MNIST's format) under `root` to `dataset_index`.

    A file that exists both compressed and uncompressed is read once.
    """
    names_by_prefix = {
        match[1]: name for name in list_files(root) if (match := IDX_IMAGES_PATTERN.search(name))
    }
    stacks = []
    for prefix, name in names_by_prefix.items():
        labels_path = root / re.sub(r"images(.)idx3", r"labels\1idx1", name)
        stacks.append(
            ImageStack(
                name,
                _read_idx(root / name),
                _read_idx(labels_path) if labels_path.exists() else None,
                split=SPLIT_ALIASES[prefix],
            )
        )
    return add_stacks(dataset_index, stacks)


def _read_idx(path: Path) -> NDArray[np.uint8]:
    try:
        content = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        shape = np.frombuffer(content, ">u4", count=content[3], offset=4)
        return np.frombuffer(content, np.uint8, offset=4 + shape.nbytes).reshape(shape.tolist())
    except (OSError, EOFError, ValueError, IndexError) as error:
        raise RotsigError(f"{path} is not a complete IDX file: {error}") from error
