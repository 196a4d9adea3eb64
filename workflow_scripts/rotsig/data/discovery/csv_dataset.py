"""Indexing of a CSV listing, which refers to images by path or by ID."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import replace
from functools import cache, cached_property, partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple, get_args

from rotsig.data.discovery.directory_dataset import (
    attach_masks_from_directory,
    classify_file_appearance,
)
from rotsig.data.discovery.grouping import (
    GroupEvidence,
    ItemMetadata,
    infer_groups,
    match_group_pattern,
)
from rotsig.data.discovery.image_files import (
    ImageFile,
    add_image_files,
    attach_dicom_headers,
    collect_header_groups,
    exclude_unmasked_files,
)
from rotsig.data.discovery.mask_detection import separate_masks
from rotsig.data.discovery.name_ids import GroupKeys
from rotsig.data.discovery.pairing import get_stem
from rotsig.data.discovery.split_names import parse_paths
from rotsig.data.formats.csv_table import CsvTable, normalize_spelling, read_csv_table
from rotsig.data.formats.decode import FileKind, detect_file_kind
from rotsig.data.formats.id_columns import reject_unused_ids
from rotsig.data.formats.split_columns import holds_splits, parse_split_value
from rotsig.data.items import SPLIT_NAMES, DatasetIndex
from rotsig.data.scan import list_files, split_extension
from rotsig.errors import RotsigError, format_list
from rotsig.settings.fields import normalize_name
from rotsig.settings.sources import ColumnRole, LocalSourceConfig


class ListingRow(NamedTuple):
    """One row of a listing.

    `path` and `mask` are the raw cell values. `image_candidates` and `mask_candidates` are all
    files that match them.
    """

    line_number: int
    path: str
    mask: str
    label: str
    group: str
    split: str
    image_candidates: list[str]
    mask_candidates: list[str]


class _FileResolver:
    """A lookup from cell values to the image files under `directory`.

    The directory is scanned only if a value is not the path of an existing file.
    """

    def __init__(self, directory: Path) -> None:
        self.directory = directory

    def find_candidates(self, cell_value: str, is_mask: bool = False) -> list[str]:
        """Return the files that match a path, a path suffix or an ID in `cell_value`.

        Of several matches, prefer masks if `is_mask` is true, and otherwise images.
        """
        path = cell_value.replace("\\", "/").removeprefix("./")
        # macOS stores accented characters in decomposed form (NFD).
        variants = (
            [path]
            if path.isascii()
            else [unicodedata.normalize(form, path) for form in ("NFC", "NFD")]
        )
        # A path may also start at the parent of the listing's directory.
        variants += [name.removeprefix(f"{self.directory.name}/") for name in variants]
        if not path or (exact_matches := list(islice(filter(self._is_file, variants), 1))):
            return exact_matches if path else []
        suffix = unicodedata.normalize("NFC", f"/{path}")
        matches = [
            name
            for name in self._files_by_key.get(_make_lookup_key(suffix.rpartition("/")[2]), [])
            if "/" not in path
            or any(f"/{variant}".endswith(suffix) for variant in _get_name_variants(name))
        ]
        preferred_matches = (
            [name for name in matches if (name in self._mask_names) == is_mask]
            if matches[1:]
            else []
        )
        return preferred_matches or matches

    def _is_file(self, name: str) -> bool:
        return (self.directory / name).is_file()

    @cached_property
    def _file_kinds(self) -> dict[str, FileKind]:
        return {
            name: kind
            for name in list_files(self.directory)
            if (kind := detect_file_kind(self.directory, name))
        }

    @cached_property
    def _files_by_key(self) -> dict[str, list[str]]:
        """The files by the lookup key of their base name, with and without the extension."""
        files_by_key = defaultdict(list)
        for name in self._file_kinds:
            base_name = name.rpartition("/")[2]
            for key in {_make_lookup_key(get_stem(name)), _make_lookup_key(base_name)}:
                files_by_key[key].append(name)
        return files_by_key

    @cached_property
    def _mask_names(self) -> set[str]:
        has_volumes = "volume" in self._file_kinds.values()
        classify_file = partial(classify_file_appearance, self.directory, has_volumes)
        return set(separate_masks(list(self._file_kinds), classify_file)[1])


def _make_lookup_key(name: str) -> str:
    """Return a key for a file name or ID that ignores case and number formatting.

    Spreadsheets drop the leading zeros of a numeric ID, and may add a decimal point.
    """
    return (
        (_normalize_cell(name) or "")
        if name[:1].isdigit()
        else unicodedata.normalize("NFC", name).casefold()
    )


def _get_name_variants(name: str) -> tuple[str, str]:
    """Return `name` in Unicode form NFC, and `name` without its extension."""
    return unicodedata.normalize("NFC", name), split_extension(name)[0]


def index_csv_listing(
    config: LocalSourceConfig, dataset_index: DatasetIndex, excluded_paths: Collection[Path] = ()
) -> DatasetIndex:
    """Add the images in the CSV file `config.images` to `dataset_index`, and return it.

    `excluded_paths` are skipped when scanning the directory `config.masks`.
    """
    directory, table = config.images.parent, _read_listing(config)
    if config.masks and "mask" in table.column_indices:
        raise RotsigError(
            f"{config.images} has a mask column, and 'masks' is also set ({config.masks}). "
            "Remove one of them."
        )
    rows = _parse_rows(table)
    if row_errors := list(_iter_row_errors(table, rows)):
        raise RotsigError(
            f"{config.images} has invalid rows:\n  " + format_list(row_errors, separator="\n  ")
        )
    dataset_index.record_excluded("columns that are not used", table.unused_columns)
    rows_by_file = {
        row.image_candidates[0]: row
        for row in sorted(rows, key=lambda row: split_extension(row.image_candidates[0]))
    }
    kinds: set[FileKind] = {
        detect_file_kind(directory, name) or "picture" for name in rows_by_file
    } or {"picture"}
    if len(kinds) > 1:
        raise RotsigError(
            f"{config.images} lists files of several kinds: {format_list(sorted(kinds))}. "
            "List only one kind."
        )
    kind = kinds.pop()
    image_files = [
        ImageFile(
            name,
            (str(directory / name),),
            tuple(str(directory / mask) for mask in row.mask_candidates),
        )
        for name, row in rows_by_file.items()
    ]
    if kind == "dicom":
        image_files = attach_dicom_headers(image_files, dataset_index)
    if config.masks:
        image_files = attach_masks_from_directory(
            image_files, config.masks, kind, dataset_index, excluded_paths
        )
    image_files = exclude_unmasked_files(image_files, dataset_index)
    rows = [rows_by_file[file.name] for file in image_files]

    if not image_files:
        return dataset_index
    paths = [file.name for file in image_files]
    labels = [_parse_label(row.label) for row in rows]
    if "label" in table.column_indices:
        dataset_index.label_source = _describe_column(table, "label")
    evidence = _collect_groups(table, rows, image_files, config, kind == "dicom")
    has_masks = bool(image_files[0].mask_paths)
    groups = infer_groups(paths, labels, config, dataset_index, evidence, has_masks)
    if not (config.group_pattern or "group" in config.columns):
        known_groups = [None] * len(rows) if dataset_index.group_question else groups
        _reject_unused_id_columns(table, rows, labels, known_groups)
    splits = [row.split or None for row in rows]
    if not (any(splits) or "split" in config.columns):
        path_splits = [parsed.split for parsed in parse_paths(paths)]
        splits = path_splits if len(set(path_splits)) > 1 else splits
    item_metadata = list(map(ItemMetadata, labels, groups, splits))
    return add_image_files(dataset_index, image_files, item_metadata, kind)


def _collect_groups(
    table: CsvTable,
    rows: list[ListingRow],
    image_files: list[ImageFile],
    config: LocalSourceConfig,
    is_dicom: bool,
) -> GroupEvidence:
    """Return the groups of the first of `group_pattern`, the group column and the DICOM headers."""
    if config.group_regex:
        return match_group_pattern([file.name for file in image_files], config.group_regex)
    if any(keys := [_normalize_cell(row.group) for row in rows]):
        return GroupEvidence({_describe_column(table, "group"): keys}, is_complete=True)
    return collect_header_groups(image_files, is_dicom)


def _reject_unused_id_columns(
    table: CsvTable, rows: list[ListingRow], labels: GroupKeys, groups: GroupKeys
) -> None:
    """Raise RotsigError if a column without a role may identify groups other than `groups`."""
    index_by_line = {row.line_number: index for index, row in enumerate(rows)}
    table = replace(
        table, records=[record for record in table.records if record[0] in index_by_line]
    )
    indices = [index_by_line[line_number] for line_number, _ in table.records]
    labels, groups = ([values[index] for index in indices] for values in (labels, groups))
    reject_unused_ids(table.path, "column", table.get_unused_values(), labels, groups)


def _parse_label(cell: str) -> str | None:
    """Return the class in `cell`. A multi-label image, such as 'Effusion|Mass', has none."""
    return None if "|" in cell else _normalize_cell(cell)


def _describe_column(table: CsvTable, role: ColumnRole) -> str:
    return f"the column {table.header[table.column_indices[role]]!r}"


def _read_listing(config: LocalSourceConfig) -> CsvTable:
    """Read `config.images`. Without a split column, one that holds only splits gets that role."""
    columns = dict(config.columns)
    columns |= {"group": None} if config.has_no_groups else {}
    columns |= {"split": None} if config.split == "none" else {}
    table = read_csv_table(config.images, columns)
    if "split" in columns or "split" in table.column_indices:
        return table
    titles = (
        title for title, cells in table.get_unused_values().items() if holds_splits(title, cells)
    )
    title = next(titles, None)
    return read_csv_table(config.images, columns | {"split": title}) if title else table


def find_listed_files(config: LocalSourceConfig) -> list[str]:
    """Return the existing image and mask files that the CSV file `config.images` refers to."""
    rows = _parse_rows(_read_listing(config))
    return [name for row in rows for name in (*row.image_candidates, *row.mask_candidates)]


def _parse_rows(table: CsvTable) -> list[ListingRow]:
    """Return the rows of `table`, with their path and mask cells resolved to files."""
    resolver = _FileResolver(table.path.parent)
    columns = (table.get_column(table.column_indices.get(role)) for role in get_args(ColumnRole))
    split_title = table.header[table.column_indices.get("split", 0)]
    get_split = cache(partial(parse_split_value, split_title))
    # In a column that was recognized by its values, the few other values mean no split.
    is_split_strict = not holds_splits(
        split_title, table.get_column(table.column_indices.get("split"))
    )
    is_split_strict |= normalize_name(split_title) == "split"
    return [
        ListingRow(
            line_number,
            path,
            mask,
            label,
            group,
            get_split(split) or split * is_split_strict,
            resolver.find_candidates(path),
            resolver.find_candidates(mask, is_mask=True),
        )
        for (line_number, _), path, label, group, mask, split in zip(
            table.records, *columns, strict=True
        )
    ]


def _iter_row_errors(table: CsvTable, rows: list[ListingRow]) -> Iterator[str]:
    """Yield a message, with its line number, for each validation error in a listing."""
    for line_number in table.find_overlong_lines():
        yield f"line {line_number}: more cells than the header has; quote values with commas"
    # A blank group may mean 'same as above' or 'unknown'. Guessing could leak a patient across
    # splits.
    required_roles = ["path", *["group"] * any(row.group for row in rows)]
    first_line_by_file: dict[str, int] = {}
    for row in rows:
        location, images = f"line {row.line_number}", row.image_candidates
        yield from (
            f"{location}: no {role}; fill in the cell"
            for role in required_roles
            if not getattr(row, role)
        )
        for name, candidates in [(row.path, images), (row.mask, row.mask_candidates)]:
            if name and not candidates:
                yield f"{location}: there is no file {name!r} in or under the listing's directory"
            elif candidates[1:]:
                alternatives = format_list(candidates, 3, " or ")
                yield f"{location}: {name!r} may be {alternatives}; give its full path"
        if images and first_line_by_file.setdefault(images[0], row.line_number) != row.line_number:
            yield f"{location}: {row.path!r} is also on line {first_line_by_file[images[0]]}"
        if images and images == row.mask_candidates:
            yield f"{location}: {row.path!r} is both the image and the mask"
        if row.split and row.split not in SPLIT_NAMES:
            yield (
                f"{location}: the split {row.split!r} is not one of {format_list(SPLIT_NAMES)}; "
                "correct it, or set split: none (--split none)"
            )


def _normalize_cell(value: str) -> str | None:
    """Return the canonical spelling of `value`, or None if it is blank. 007 and 7.0 become 7."""
    if integer_match := re.fullmatch(r"0*(\d+)([.,]00?)?", unicodedata.normalize("NFKC", value)):
        return integer_match[1]
    return normalize_spelling(value) or None
