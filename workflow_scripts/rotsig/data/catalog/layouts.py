"""Indexing a catalog entry's files with the entry's regular expressions.

Each pattern is searched for in each file's path, ignoring case. Its named groups become fields of
that file: `label`, `group`, `split` and `id` (by default the file name without its extension).
A row of a metadata table adds fields to the image with the same `id`, or the same `number` if the
row pattern has no `id` group.
"""

import json
import pickle
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rotsig.data.catalog.datasets import CatalogEntry, MetadataTable
from rotsig.data.formats.arrays import ImageStack, add_stacks, index_idx_files
from rotsig.data.formats.decode import read_raster
from rotsig.data.formats.nifti import VolumeCase, add_volume_slices
from rotsig.data.items import SPLIT_ALIASES, DatasetIndex, DatasetItem, Raster
from rotsig.data.scan import list_files, split_extension
from rotsig.errors import RotsigError, format_list

PatternFields = dict[str, str]
_CATALOG_SPLIT_ALIASES = SPLIT_ALIASES | {
    "trnid": "train",
    "tstid": "test",
    "1": "train",
    "0": "test",
}


def index_catalog_entry(entry: CatalogEntry, root: Path) -> DatasetIndex:
    """Index the extracted copy of `entry` in the directory `root`, and attach its citation."""
    return replace(_index_files(entry, root), is_public=True, citation=entry.citation)


def _index_files(entry: CatalogEntry, root: Path) -> DatasetIndex:
    """Index the images, masks and metadata under `root`, in the format `entry.reader`."""
    if entry.reader == "idx":
        return index_idx_files(root, DatasetIndex())
    file_names = list_files(root)
    images, masks = (
        _match_files(patterns, root, file_names) for patterns in (entry.images, entry.masks)
    )
    if not images:
        raise RotsigError(
            f"{root} has no images in the layout of {entry.name}, unpacked. For another layout, "
            "list the directory under the config key 'datasets' instead."
        )
    for table in entry.tables:
        _join_metadata(table, images, root, file_names)
    if entry.reader in _STACK_READERS:
        read_stack = _STACK_READERS[entry.reader]
        stacks = [
            ImageStack(name, *read_stack(root / name), split=_get_split(fields))
            for name, fields in images.items()
        ]
        return add_stacks(DatasetIndex(), stacks)

    mask_paths = defaultdict(list)
    get_key = _get_case_key if entry.reader == "volumes" else _get_image_key
    for name, fields in masks.items():
        mask_paths[get_key(fields)].append(root / name)
    if entry.masks and (
        unpaired := [name for name, fields in images.items() if get_key(fields) not in mask_paths]
    ):
        raise RotsigError(f"These images in {root} have no mask: {format_list(unpaired)}")
    if entry.reader == "volumes":
        volume_paths = defaultdict(list)
        for name, fields in images.items():
            volume_paths[get_key(fields)].append(root / name)
        cases = [
            VolumeCase(case, tuple(paths), (mask_paths[case][0],))
            for case, paths in volume_paths.items()
        ]
        return add_volume_slices(DatasetIndex(), cases)
    items = [
        DatasetItem(
            name,
            partial(_read_image, entry, f"{root}/{name}"),
            tuple(
                partial(_read_mask, entry, str(path))
                for path in mask_paths.get(get_key(fields), ())
            ),
            fields.get("label"),
            fields.get("group"),
            _get_split(fields),
        )
        for name, fields in images.items()
    ]
    has_groups = any(item.group for item in items)
    return DatasetIndex(items, group_source="the data set's own ids" if has_groups else "")


def _match_files(
    patterns: Sequence[str], root: Path, file_names: Sequence[str]
) -> dict[str, PatternFields]:
    """Map each matching file name to the named groups of the first pattern that it matches.

    The searched path starts with `root.name`, so that `root` may be either the dataset's top-level
    directory or its parent.
    """
    regexes = [re.compile(pattern, re.IGNORECASE) for pattern in patterns]
    fields_by_file = {}
    for name in file_names:
        for regex in regexes:
            if match := regex.search(f"/{root.name}/{name}"):
                stem = split_extension(name)[0].rpartition("/")[2]
                fields_by_file[name] = {"id": stem} | match.groupdict()
                break
    return fields_by_file


def _join_metadata(
    table: MetadataTable, images: dict[str, PatternFields], root: Path, file_names: Sequence[str]
) -> None:
    """Add the fields of each row of `table` to the matching value of `images`, in place.

    Raises:
        RotsigError: If the table's files are missing and an image lacks one of their fields.
    """
    row_regex = re.compile(table.row, re.IGNORECASE | re.MULTILINE)
    join_key = "id" if "id" in row_regex.groupindex else "number"
    fields_by_key = {fields.get(join_key): fields for fields in images.values()}
    table_files = _match_files([table.file], root, file_names)
    column_names = {*row_regex.groupindex, *re.compile(table.file).groupindex}
    if not table_files and any(column_names - fields.keys() for fields in images.values()):
        raise RotsigError(f"{root} has no label or split file whose path matches {table.file}")
    for name, file_fields in table_files.items():
        del file_fields["id"]
        for match in row_regex.finditer("\n".join(_read_table_lines(root / name, table))):
            fields_by_key.get(match[join_key], {}).update(file_fields | match.groupdict())


def _read_table_lines(path: Path, table: MetadataTable) -> Iterator[str]:
    """Yield the rows of a metadata file as text.

    A MATLAB file yields 'variable index value' (1-based), and a COCO file 'file_name category_id'.
    """
    if path.suffix == ".mat":
        from scipy.io import loadmat

        for variable, values in loadmat(path, squeeze_me=True).items():
            yield from (
                f"{variable} {index} {value}" for index, value in enumerate(np.ravel(values), 1)
            )
    elif table.coco:
        coco = json.loads(path.read_bytes())
        file_names = {image["id"]: image["file_name"] for image in coco["images"]}
        yield from (
            f"{file_names[annotation['image_id']]} {annotation['category_id']}"
            for annotation in coco["annotations"]
        )
    else:
        yield from path.read_text(encoding="utf-8", errors="replace").splitlines()


def _get_split(fields: PatternFields) -> str | None:
    """Return the canonical name of the `split` field, or None if it is absent or unknown."""
    return _CATALOG_SPLIT_ALIASES.get(fields.get("split", "").lower())


def _get_case_key(fields: PatternFields) -> str:
    """Return the key that pairs the volumes of one case with their mask."""
    return fields["group"]


def _get_image_key(fields: PatternFields) -> str:
    """Return the key that pairs a 2D image with its masks."""
    return f"{fields.get('split')}/{fields['id']}"


def _read_mask(entry: CatalogEntry, path: str) -> Raster:
    """Read a mask, and allow rescaling it to its image's size if `entry.scaled_masks` is set."""
    return replace(read_raster(path), allow_rescaling=entry.scaled_masks)


def _read_image(entry: CatalogEntry, path: str) -> Raster:
    """Read an image, either stacking the files of `entry.planes` or cropping `entry.banner`."""
    if entry.planes:
        prefix, _, suffix = path.rpartition(entry.planes[0])
        planes = [read_raster(prefix + plane + suffix).values[..., 0] for plane in entry.planes]
        return Raster(np.dstack(planes))
    raster = read_raster(path)
    return replace(raster, values=raster.values[: -entry.banner or None])


class _ArrayUnpickler(pickle.Unpickler):
    """An unpickler for CIFAR batches that allows only NumPy's array constructors.

    An unrestricted pickle can call any function.
    """

    def find_class(self, module: str, name: str) -> object:
        if module.startswith("numpy") and name in {"_reconstruct", "ndarray", "dtype"}:
            return super().find_class(module.replace("numpy.core", "numpy._core"), name)
        raise RotsigError(
            f"A CIFAR batch references {module}.{name}, but only NumPy arrays may be unpickled."
        )


def _read_cifar_batch(path: Path) -> tuple[NDArray, NDArray]:
    """Return the (count, 3, 32, 32) images and the labels of a CIFAR-10 or CIFAR-100 batch."""
    with path.open("rb") as file:
        batch = _ArrayUnpickler(file, encoding="latin1").load()
    labels = batch.get("labels") or batch["fine_labels"]
    return batch["data"].reshape(-1, 3, 32, 32), np.array(labels)


def _read_svhn_file(path: Path) -> tuple[NDArray, NDArray]:
    """Return the (count, 32, 32, 3) images and the labels of an SVHN MATLAB file."""
    from scipy.io import loadmat

    matrices = loadmat(path)
    return np.moveaxis(matrices["X"], 3, 0), matrices["y"]


_STACK_READERS = {"cifar": _read_cifar_batch, "svhn": _read_svhn_file}
