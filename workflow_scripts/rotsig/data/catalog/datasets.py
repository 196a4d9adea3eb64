"""The catalog of public datasets, loaded from datasets.yaml."""

from functools import cache, cached_property
from pathlib import Path
from typing import Literal
from urllib.parse import urlsplit

import yaml

from rotsig.settings.fields import FrozenModel, RawConfig, normalize_name
from rotsig.settings.identity import compute_digest

UNPACKED_DIRECTORY_NAME = "unpacked"
# Prefer the faster C parser, because planning and every job load the catalog.
_YAML_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)


class RemoteFile(FrozenModel):
    """A file that is downloaded from the first working URL in `urls`.

    It must match one of `checksums`, if any are listed. `confirmed=False` means that the publisher
    has not confirmed them; a mismatching file is then kept so that the user can accept it.
    """

    name: str
    urls: tuple[str, ...]
    checksums: tuple[str, ...] = ()
    confirmed: bool = True


class MetadataTable(FrozenModel):
    """Files that assign labels, groups or splits to images."""

    file: str  # regular expression for the files' paths
    row: str  # regular expression for one row, searched for in the whole text
    coco: bool = False  # whether the files are COCO annotations


class CatalogEntry(FrozenModel):
    """A public dataset: its citation, its download sources and the layout of its files."""

    name: str
    citation: str
    licence: str
    count: str  # number of images, for display
    megabytes: int | None = None
    folder: str  # subdirectory of downloads/; several datasets may use the same one
    files: tuple[RemoteFile, ...] = ()
    kaggle: str | None = None  # 'owner/name' for a dataset, 'name' for a competition
    kaggle_mirror: str | None = None  # fallback if `files` cannot be downloaded
    page: str | None = None  # web page for a manual download
    nested: tuple[str, ...] = ()  # glob patterns for archives inside the download
    reader: Literal["pictures", "volumes", "cifar", "idx", "svhn"] = "pictures"
    images: tuple[str, ...] = ()  # regular expressions for paths; see layouts.py
    masks: tuple[str, ...] = ()
    scaled_masks: bool = False  # whether masks may differ in size, at the same aspect ratio
    tables: tuple[MetadataTable, ...] = ()
    planes: tuple[str, ...] = ()  # one grayscale file per channel; `images` matches the first
    banner: int = 0  # bottom rows to crop: their credits text would reveal the orientation

    @cached_property
    def layout_digest(self) -> str:
        """A digest of the fields that determine which images and labels are read."""
        excluded_fields = {
            "citation",
            "licence",
            "count",
            "megabytes",
            "page",
            "files",
            "kaggle_mirror",
            "scaled_masks",
        }
        return compute_digest(
            self.model_dump(exclude=excluded_fields), [file.name for file in self.files]
        )

    @property
    def access(self) -> str:
        """The access requirement for display: "open", "Kaggle" or "Kaggle login"."""
        if not self.kaggle:
            return "open"
        return "Kaggle" if "/" in self.kaggle else "Kaggle login"


@cache
def load_catalog() -> dict[str, CatalogEntry]:
    """Return the entries of datasets.yaml by dataset name."""
    raw_entries = yaml.load(Path(__file__).with_suffix(".yaml").read_bytes(), _YAML_LOADER)
    return {name: _parse_entry(name, dict(raw_entry)) for name, raw_entry in raw_entries.items()}


def find_catalog_entry(name: str) -> CatalogEntry | None:
    """Look up a dataset, ignoring case and punctuation: "CIFAR-10" matches cifar10."""
    return _get_entries_by_normalized_name().get(normalize_name(name))


@cache
def _get_entries_by_normalized_name() -> dict[str, CatalogEntry]:
    return {normalize_name(name): entry for name, entry in load_catalog().items()}


def _parse_entry(name: str, raw_entry: RawConfig) -> CatalogEntry:
    """Validate one entry of datasets.yaml, removing `bases` and `files` from `raw_entry`.

    A file's `urls` default to its name appended to each URL in `bases`, and its `name` defaults
    to the last path component of its first URL.
    """
    base_urls = raw_entry.pop("bases", [])
    files = []
    for file in raw_entry.pop("files", []):
        urls = file.get("urls") or [base_url + file["name"] for base_url in base_urls]
        files.append({"name": Path(urlsplit(urls[0]).path).name, "urls": urls} | file)
    return CatalogEntry.model_validate({"name": name, "folder": name, "files": files} | raw_entry)
