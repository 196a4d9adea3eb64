"""A reader of NumPy and HDF5 files, which finds the role and the split of each array."""

import re
import shutil
import tempfile
import zipfile
from collections import defaultdict
from dataclasses import replace
from functools import cache, partial
from itertools import filterfalse
from pathlib import Path
from typing import IO

import numpy as np
from numpy.typing import NDArray

from rotsig.data.formats.arrays import ImageStack, StoredArray, add_stacks, to_category_names
from rotsig.data.formats.id_columns import GROUP_COLUMN_PATTERN, reject_unused_ids
from rotsig.data.formats.split_columns import holds_splits, parse_split_value
from rotsig.data.items import (
    SPLIT_ALIASES,
    SPLIT_NAMES,
    DatasetIndex,
)
from rotsig.errors import RotsigError, format_list, format_suggestion
from rotsig.settings.sources import LocalSourceConfig

HDF5_EXTENSIONS = {".h5", ".hdf5", ".hdf"}
EXTENSIONS = {".npy", ".npz", *HDF5_EXTENSIONS}
# Both map to the field names of ImageStack.
_FIELD_BY_COLUMN_ROLE = {
    "path": "images",
    "label": "labels",
    "mask": "masks",
    "group": "groups",
}
_FIELD_BY_ARRAY_NAME = {
    **dict.fromkeys(["images", "image", "imgs", "img", "x", "data", "arr0"], "images"),
    **dict.fromkeys(["labels", "label", "y", "target", "targets"], "labels"),
    **dict.fromkeys(["masks", "mask"], "masks"),
}


def index_array_file(config: LocalSourceConfig, dataset_index: DatasetIndex) -> DatasetIndex:
    """Add the images in the array file `config.images` to `dataset_index`, and return it.

    A single array is the images. Otherwise, each array's role and split follow from
    `config.columns` or from its name, such as images, labels, x_train or val/masks.
    """
    path, arrays = config.images, _open_arrays(config.images)
    configured_fields = {
        _parse_array_key(key)[0]: _FIELD_BY_COLUMN_ROLE.get(role)
        for role, key in config.columns.items()
        if key
    }
    if unknown_names := configured_fields.keys() - {_parse_array_key(key)[0] for key in arrays}:
        name = unknown_names.pop()
        raise RotsigError(
            f"columns: {path} has no array {name!r}. {format_suggestion(name, arrays)}"
        )
    overridden_fields = {_FIELD_BY_COLUMN_ROLE.get(role) for role in config.columns}
    overridden_fields |= {"groups"} if config.has_no_groups else set()
    names = (_parse_array_key(key)[0] for key in arrays)
    group_names = filter(re.compile(f"({GROUP_COLUMN_PATTERN})s?").fullmatch, names)
    field_by_name = {
        name: field
        for name, field in (_FIELD_BY_ARRAY_NAME | dict.fromkeys(group_names, "groups")).items()
        if field not in overridden_fields
    } | configured_fields
    arrays_by_split: dict[str | None, dict[str, StoredArray]] = defaultdict(dict)
    unused_arrays: dict[str | None, dict[str, StoredArray]] = defaultdict(dict)
    for key, array in arrays.items():
        name, split = _parse_array_key(key)
        if not (field := field_by_name.get(name) or ("images" if len(arrays) == 1 else None)):
            dataset_index.record_excluded("arrays whose names say no role", [key])
            unused_arrays[split][key] = array
        elif arrays_by_split[split].setdefault(field, array) is not array:
            raise RotsigError(f"{path} has several arrays of {field}. Select one with 'columns'.")
    if not arrays_by_split or any("images" not in fields for fields in arrays_by_split.values()):
        raise RotsigError(
            f"{path} contains the arrays {format_list(list(arrays))}. Assign their roles with "
            "'columns', as in --columns path=pixels label=classes, or name them images, labels, "
            "masks and groups, optionally prefixed with train_, val_ or test_."
        )
    if config.masks:
        mask_arrays = _open_arrays(config.masks)
        if len(mask_arrays) > 1 or len(arrays_by_split) > 1:
            raise RotsigError(
                f"With a separate 'masks' file, {config.masks} must contain exactly one array, "
                f"and {path} exactly one array of images."
            )
        next(iter(arrays_by_split.values()))["masks"] = next(iter(mask_arrays.values()))
    stacks = [
        ImageStack(
            f"{path.name} {split or ''}".strip(), split=split, splits=(), **arrays_by_split[split]
        )
        for split in sorted(arrays_by_split, key=str)
    ]
    if len(stacks) == 1 and config.split != "none" and config.columns.get("split", True):
        splits = _find_split_array(path, len(stacks[0].images), arrays, config.columns.get("split"))
        stacks = [replace(stacks[0], splits=splits)]
    for stack in stacks if "groups" not in overridden_fields else ():
        _reject_unused_id_arrays(path, stack, unused_arrays[stack.split])
    return add_stacks(dataset_index, stacks)


def _find_split_array(
    path: Path, image_count: int, arrays: dict[str, StoredArray], configured_key: str | None
) -> list[str | None]:
    """Return each image's split from an array of names or flags, or of indices such as test_idx.

    Returns [] if there is none. Raises RotsigError if the array `split` has an unknown value.
    """
    splits: list[str | None] = []
    for key, array in arrays.items():
        name, split = _parse_array_key(key)
        if split and name in {"idx", "index", "indices"} and array.dtype.kind in "iu":
            is_member = np.isin(range(image_count), array)
            splits = np.where(is_member, split, np.array(splits or None, dtype=object)).tolist()
        elif array.shape == (image_count,) and name not in _FIELD_BY_ARRAY_NAME:
            values = to_category_names(array)
            get_split = cache(partial(parse_split_value, key))
            is_named = key == configured_key or name == "split"
            if is_named and (unknown := list(filterfalse(get_split, filter(None, values)))):
                raise RotsigError(
                    f"{path}: the split {min(unknown)!r} is not one of {format_list(SPLIT_NAMES)}. "
                    f"To ignore the array {key!r}, set split: none (--split none)."
                )
            if is_named or holds_splits(key, values):
                return list(map(get_split, values))
    return splits


def _reject_unused_id_arrays(path: Path, stack: ImageStack, arrays: dict[str, StoredArray]) -> None:
    """Raise RotsigError if one of `arrays` has a value per image of `stack`, and repeats IDs."""
    image_count = len(stack.images)
    columns = {
        key: to_category_names(array)
        for key, array in arrays.items()
        if array.shape in {(image_count,), (image_count, 1)}
    }
    labels, groups = (
        to_category_names(array)
        if columns and array is not None and array.shape[:1] == (image_count,) and array.ndim <= 2
        else [None] * image_count
        for array in (stack.labels, stack.groups)
    )
    reject_unused_ids(path, "array", columns, labels, groups)


def _parse_array_key(key: str) -> tuple[str, str | None]:
    """Return (normalized name, split) of an array's key: 'X_train' becomes ('x', 'train')."""
    tokens = re.split(r"[-_ /]", key.lower())
    split = next((SPLIT_ALIASES[token] for token in tokens if token in SPLIT_ALIASES), None)
    return "".join(token for token in tokens if token not in SPLIT_ALIASES), split


def _open_arrays(path: Path) -> dict[str, StoredArray]:
    """Return the arrays of a .npy, .npz or HDF5 file by key, without reading them into memory.

    Pickled objects are rejected, because unpickling can execute code.
    """
    try:
        if path.suffix.lower() in HDF5_EXTENSIONS:
            return _open_hdf5_datasets(path)
        if not zipfile.is_zipfile(path):
            return {"images": _open_memmap(path)}
        with zipfile.ZipFile(path) as archive:
            return {
                Path(name).stem: _extract_memmap(archive.open(name)) for name in archive.namelist()
            }
    except (OSError, ValueError, EOFError, zipfile.BadZipFile) as error:
        raise RotsigError(
            f"{path} is not a complete array file without pickled objects: {error}"
        ) from error


def _open_hdf5_datasets(path: Path) -> dict[str, StoredArray]:
    """Return the non-scalar datasets of an HDF5 file by path. The file stays open."""
    import h5py

    nodes: dict[str, h5py.HLObject] = {}
    # A compressed chunk may contain many images; a large cache avoids decompressing it repeatedly.
    file = h5py.File(path, rdcc_nbytes=2**28, rdcc_nslots=100_003, locking=False)
    file.visititems(nodes.__setitem__)
    return {name: node for name, node in nodes.items() if getattr(node, "shape", None)}


def _extract_memmap(member: IO[bytes]) -> NDArray:
    """Copy a .npy archive member to a temporary file, and memory-map it."""
    with member, tempfile.NamedTemporaryFile() as temporary_file:
        shutil.copyfileobj(member, temporary_file)
        temporary_file.flush()
        return _open_memmap(temporary_file.name)


def _open_memmap(path: Path | str) -> NDArray:
    """Memory-map a .npy file as a plain array, which is indexed faster than a `np.memmap`."""
    return np.asarray(np.lib.format.open_memmap(path, mode="r"))
