"""The kinds of dataset source, and the resolution of a dataset name to one.

Each source has `build_index`, which lists its images, and `compute_stamp`, which returns a string
that changes whenever its files or reading options may have changed.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import filterfalse
from pathlib import Path

from rotsig.data.catalog.builtin import BUILTIN_DATASETS, BUILTIN_DATASETS_WITH_MASKS
from rotsig.data.catalog.datasets import (
    UNPACKED_DIRECTORY_NAME,
    CatalogEntry,
    find_catalog_entry,
    load_catalog,
)
from rotsig.data.catalog.layouts import index_catalog_entry
from rotsig.data.discovery.csv_dataset import find_listed_files, index_csv_listing
from rotsig.data.discovery.directory_dataset import index_directory
from rotsig.data.discovery.grouping import ItemMetadata
from rotsig.data.discovery.image_files import ImageFile, add_image_files
from rotsig.data.formats import array_files, tiff
from rotsig.data.items import DatasetIndex, DatasetItem
from rotsig.data.scan import compute_file_stamp, is_document, list_files
from rotsig.errors import RotsigError, format_suggestion
from rotsig.settings.identity import compute_digest
from rotsig.settings.shared import StudySettings
from rotsig.settings.sources import LocalSourceConfig

_LISTING_EXTENSIONS = {".csv", ".tsv", ".txt"}
# Increment this whenever a reader's output changes for some input. Every source is then
# preprocessed again, and datasets whose content is unchanged keep their stored points.
_READER_VERSION = "r3"


@dataclass(frozen=True)
class BuiltinSource:
    """A dataset that rotsig provides without a download."""

    name: str
    load_items: Callable[[], list[DatasetItem]]

    def compute_stamp(self) -> str:
        return self.name

    def build_index(self) -> DatasetIndex:
        return DatasetIndex(self.load_items())


@dataclass(frozen=True, eq=False)
class LocalSource:
    """A user's directory, array file, TIFF stack or CSV listing.

    `excluded_paths` are rotsig's output directories, which are never scanned for images.
    """

    name: str
    config: LocalSourceConfig
    excluded_paths: tuple[Path, ...] = ()

    def compute_stamp(self) -> str | None:
        """Return a digest of the files' metadata and the options, or None if the source is missing.

        Raises:
            RotsigError: If both images and masks are configured, but only one of them is present.
        """
        stamps = [
            self.compute_path_stamp(path)
            for path in (self.config.images, self.config.masks)
            if path
        ]
        if any(stamps) and not all(stamps):
            raise RotsigError(f"{describe_missing_source(self)}. Correct the path.")
        return compute_digest(stamps, self.config.options, _READER_VERSION) if any(stamps) else None

    def compute_path_stamp(self, path: Path) -> str | None:
        """Return a digest of the metadata of the files at `path`, or None if they are missing.

        An empty directory (such as an unmounted mount point) counts as missing, and so does a
        listing of which no image exists.
        """
        if not path.exists():
            return None
        if path.is_dir():
            names = list(filterfalse(is_document, list_files(path, self.excluded_paths)))
            return compute_file_stamp(path, names) if names else None
        if path != self.config.images or path.suffix.lower() not in _LISTING_EXTENSIONS:
            return compute_file_stamp(path.parent, [path.name])
        names = find_listed_files(self.config)
        return compute_file_stamp(path.parent, [path.name, *names]) if names else None

    def build_index(self) -> DatasetIndex:
        """List the source's images, with the reader that its type and extension select."""
        config, suffix = self.config, self.config.images.suffix.lower()
        index = DatasetIndex(foreground_ids=config.foreground, bands=config.bands)
        has_paths = config.images.is_dir() or suffix in _LISTING_EXTENSIONS
        if config.group_regex and not has_paths:
            self._reject_options("a single file", "group_pattern")
        if config.images.is_dir():
            self._reject_options("a folder", "columns")
            index = index_directory(config, index, self.excluded_paths)
        elif suffix in _LISTING_EXTENSIONS:
            self._reject_options("a listing", "folders")
            index = index_csv_listing(config, index, self.excluded_paths)
        elif suffix in array_files.EXTENSIONS:
            self._reject_options("a file of arrays", "folders")
            index = array_files.index_array_file(config, index)
        elif suffix in tiff.EXTENSIONS:
            self._reject_options("one stack", "columns", "folders")
            mask_paths = (str(config.masks),) if config.masks else ()
            stack = ImageFile(config.images.name, (str(config.images),), mask_paths)
            index = add_image_files(index, [stack], [ItemMetadata(None, None, None)], "picture")
        else:
            raise RotsigError(
                f"{config.images} is not a directory, a .csv listing, a TIFF stack, or a .npy, "
                ".npz or .h5 file. Extract an archive first; save a workbook as 'CSV UTF-8'."
            )
        if index.items and not index.items[0].mask_loaders:
            self._reject_options("without masks", "foreground")
        if config.split == "none":
            index.items = [replace(item, split=None) for item in index.items]
        return index

    def _reject_options(self, source_kind: str, *options: str) -> None:
        """Raise RotsigError if the config sets any of `options`, which `source_kind` lacks."""
        if unsupported := [option for option in options if option in self.config.options]:
            raise RotsigError(
                f"{self.config.images} is {source_kind}, so '{unsupported[0]}' does not apply."
            )


@dataclass(frozen=True)
class DownloadSource:
    """A catalog entry that rotsig downloads into `directory`. Its content is immutable."""

    entry: CatalogEntry
    directory: Path

    def compute_stamp(self) -> str:
        return f"{self.entry.name}-{self.entry.layout_digest}-{_READER_VERSION}"

    def is_downloaded(self) -> bool:
        return (self.directory / UNPACKED_DIRECTORY_NAME).exists()

    def build_index(self) -> DatasetIndex:
        """List the images of the unpacked download, which must exist already."""
        return index_catalog_entry(self.entry, self.directory / UNPACKED_DIRECTORY_NAME)


@dataclass(frozen=True)
class CatalogCopySource:
    """A catalog entry that the user has extracted at `root`."""

    entry: CatalogEntry
    root: Path

    def compute_stamp(self) -> str | None:
        """Return a stamp of the files' metadata, or None if `root` is missing or empty."""
        names = list_files(self.root) if self.root.exists() else []
        return (
            f"{compute_file_stamp(self.root, names)}-{self.entry.layout_digest}-{_READER_VERSION}"
            if names
            else None
        )

    def build_index(self) -> DatasetIndex:
        return index_catalog_entry(self.entry, self.root)


DatasetSource = BuiltinSource | LocalSource | DownloadSource | CatalogCopySource


def describe_source(source: DatasetSource, name: str) -> tuple[str, ...]:
    """Return the table row (name, image count, download size, access, has masks, is present)."""
    yes_no = {True: "yes", False: "no"}
    if isinstance(source, BuiltinSource):
        return name, "", "", "built in", yes_no[not is_known_to_lack_masks(source)], "yes"
    if isinstance(source, LocalSource):
        present = yes_no[source.config.images.exists()]
        return name, "", "", "your own", "yes" if source.config.masks else "", present
    entry = source.entry
    root = (
        source.root
        if isinstance(source, CatalogCopySource)
        else source.directory / UNPACKED_DIRECTORY_NAME
    )
    size = f"{entry.megabytes:,} MB" if entry.megabytes else "not known"
    return name, entry.count, size, entry.access, yes_no[bool(entry.masks)], yes_no[root.exists()]


def is_known_to_lack_masks(source: DatasetSource) -> bool:
    """Return whether `source` has no masks. A local source gives False: only indexing can tell."""
    if isinstance(source, BuiltinSource):
        return source.name not in BUILTIN_DATASETS_WITH_MASKS
    return not isinstance(source, LocalSource) and not source.entry.masks


def describe_missing_source(source: DatasetSource) -> str:
    """Return a message that names the config key and the missing path, when a stamp is None."""
    assert isinstance(source, LocalSource | CatalogCopySource)
    if isinstance(source, CatalogCopySource):
        key, path = f"copies.{source.entry.name}", source.root
    elif source.config.masks and source.compute_path_stamp(source.config.images):
        key, path = f"datasets.{source.name}.masks", source.config.masks
    else:
        key, path = f"datasets.{source.name}.images", source.config.images
    if path.is_file():
        return f"{key}: none of the files that {path} lists exists in or under its folder"
    return f"{key}: {path} {'holds no images' if path.exists() else 'does not exist'}"


def resolve_source(
    name: str, settings: StudySettings, config_key: str = "datasets"
) -> DatasetSource:
    """Look up `name` in the user's datasets, then the built-in ones, then the catalog.

    Raises:
        RotsigError: If `name` is unknown. The message cites `config_key` as the setting to correct.
    """
    if name in settings.datasets:
        return LocalSource(
            name, settings.datasets[name], (settings.data_dir, settings.results_dir.parent)
        )
    if name in BUILTIN_DATASETS:
        return BuiltinSource(name, BUILTIN_DATASETS[name])
    if entry := find_catalog_entry(name):
        for copy_name, root in settings.copies.items():
            if (copied_entry := find_catalog_entry(copy_name)) is None:
                suggestion = format_suggestion(copy_name, load_catalog())
                raise RotsigError(f"copies: unknown dataset {copy_name!r}. {suggestion}")
            if copied_entry is entry:
                return CatalogCopySource(entry, root)
        return DownloadSource(entry, settings.data_dir / "downloads" / entry.folder)
    suggestion = format_suggestion(name, [*settings.datasets, *BUILTIN_DATASETS, *load_catalog()])
    raise RotsigError(
        f"{config_key}: unknown dataset {name!r}. {suggestion} "
        "Define a local dataset under 'datasets'."
    )
