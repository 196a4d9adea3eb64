"""The on-disk format of a preprocessed dataset: memory-mappable arrays and a manifest."""

import hashlib
from dataclasses import dataclass, field
from pathlib import Path
from tokenize import TokenError
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import Field

from rotsig.data.splits import needs_balancing
from rotsig.data.summary import DatasetSummary
from rotsig.files import read_json_model
from rotsig.settings.fields import FrozenModel
from rotsig.settings.identity import compute_digest

MANIFEST_FILENAME = "manifest.json"
# Increment this whenever the format of the files in a preprocessed directory changes.
_FORMAT_VERSION = 1

# Who declared held-out images: the user, or the publishers of a catalog entry.
SplitOrigin = Literal["user", "public"]


class PreprocessingConfig(FrozenModel):
    """The side length in pixels, and the maximum number of images, to preprocess a source to."""

    image_size: int
    max_images: int | None


class DatasetHashes(FrozenModel):
    """Content hashes of a preprocessed dataset. They do not depend on file names."""

    digest: str  # covers the images, labels and groups
    mask_digest: str | None
    split_digest: str
    # Whether holdout splits are stratified by class across groups. If so, stored points that were
    # computed with unstratified splits are not reused.
    balanced: bool = Field(False, exclude_if=lambda balanced: not balanced)
    split_origin: SplitOrigin | None = Field(default=None, exclude_if=lambda origin: not origin)


class DatasetManifest(DatasetHashes):
    """The hashes and counts of a preprocessed dataset, written after its arrays are complete.

    `images` is the number of images selected, out of the `available` ones in the source.
    """

    images: int
    available: int
    classes: int
    summary: DatasetSummary | None = Field(None, exclude_if=lambda summary: not summary)


@dataclass(frozen=True)
class PreprocessedDataset:
    """The arrays of a preprocessed dataset, with one row per image."""

    images: NDArray[np.uint8]  # (count, size, size, channels)
    masks: NDArray[np.bool_] | None  # (count, size, size)
    labels: NDArray[np.int64]  # class index, or UNLABELED
    groups: NDArray[np.int64]  # group id, shared by one patient's images and by copies
    splits: NDArray[np.int64]  # the declared split as an index into SPLIT_NAMES, or -1
    split_origin: SplitOrigin | None = field(default=None, kw_only=True)


def is_split_followed(split_origin: SplitOrigin | None, uses_public_split: bool) -> bool:
    """Return whether an experiment follows a source's split, instead of pooling its images."""
    return split_origin == "user" or (split_origin == "public" and uses_public_split)


def get_preprocessed_directory(
    data_directory: Path, dataset_name: str, source_stamp: str, config: PreprocessingConfig
) -> Path:
    """Return the cache directory for a source in the state `source_stamp`, under `config`."""
    digest = compute_digest(source_stamp, config, _FORMAT_VERSION)
    return data_directory / "prepared" / f"{dataset_name}-{digest}"


def read_manifest(directory: Path) -> DatasetManifest | None:
    """Return the manifest in `directory`, or None if it is missing or invalid."""
    return read_json_model(DatasetManifest, directory / MANIFEST_FILENAME)


def load_preprocessed_dataset(directory: Path) -> PreprocessedDataset:
    """Memory-map the arrays in `directory` copy-on-write, without verifying them."""

    def load_array(name: str) -> NDArray:
        return np.load(directory / f"{name}.npy", mmap_mode="c")

    masks = load_array("masks") if (directory / "masks.npy").exists() else None
    manifest = read_manifest(directory)
    return PreprocessedDataset(
        load_array("images"),
        masks,
        load_array("labels"),
        load_array("groups"),
        load_array("splits"),
        split_origin=manifest.split_origin if manifest else None,
    )


def load_verified_dataset(directory: Path) -> PreprocessedDataset | None:
    """Load the arrays in `directory`, or return None if they do not match the manifest's hashes."""
    try:
        manifest, dataset = read_manifest(directory), load_preprocessed_dataset(directory)
        image_hashes, mask_hashes = (
            None if rows is None else np.array([hash_row(row) for row in rows], dtype="V16")
            for rows in (dataset.images, dataset.masks)
        )
    except (FileNotFoundError, EOFError, ValueError, SyntaxError, TokenError):
        return None
    assert image_hashes is not None
    hashes = compute_dataset_hashes(
        image_hashes, mask_hashes, dataset.labels, dataset.groups, dataset.splits
    )
    is_valid = manifest and hashes.model_dump().items() <= manifest.model_dump().items()
    return dataset if is_valid else None


def hash_row(row: NDArray) -> bytes:
    """Return the first 16 bytes of the SHA-256 of one image or mask."""
    return hashlib.sha256(np.ascontiguousarray(row).data).digest()[:16]


def compute_dataset_hashes(
    image_hashes: NDArray,
    mask_hashes: NDArray | None,
    labels: NDArray,
    groups: NDArray,
    splits: NDArray,
) -> DatasetHashes:
    """Hash a dataset's content. `image_hashes` and `mask_hashes` hold `hash_row` of each row."""

    def hash_arrays(*arrays: NDArray) -> str:
        return hashlib.sha256(b"".join(array.tobytes() for array in arrays)).hexdigest()[:16]

    mask_digest = None if mask_hashes is None else hash_arrays(mask_hashes)
    return DatasetHashes(
        digest=hash_arrays(image_hashes, labels, groups),
        mask_digest=mask_digest,
        split_digest=hash_arrays(splits),
        balanced=needs_balancing(labels, groups),
    )
