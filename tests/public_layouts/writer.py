"""The `Layout` record, and the writer that saves images while it records their ground truth."""

import random
import string
import uuid
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum, auto
from pathlib import Path
from typing import Any

import numpy as np

from dataset_layouts import prepare_path, save_image, save_table
from public_layouts.pixels import IMAGE_SIZE, convert_to_gray, generate_pixels, resize_pixels


class Kind(StrEnum):
    """Where a layout stores its groups or its split."""

    CONTENT_COPIES = auto()
    SOURCE_STEMS = auto()
    FILE_NAME_IDS = auto()
    PATIENT_DIRECTORIES = auto()
    LISTING_COLUMN = auto()
    LISTING_PATHS = auto()
    ID_ARRAY = auto()
    ANONYMIZED_DICOM = auto()
    DECLARED_SPLIT = auto()
    NO_GROUPS = auto()


@dataclass(frozen=True)
class Layout:
    """One miniature and its ground truth.

    `options` holds keyword arguments for `rotsig.load_images`, and never a group option. `pixels`
    holds each image as 64 x 64 x 3 uint8, before lossy encoding; gray images repeat one channel.

    `groups`, `labels` and `splits` are parallel to `pixels`. Each is None if the data set has no
    such values. A single label is None for an unlabeled image. `labels` holds only the classes
    that a directory, column or array declares, not those encoded in file names. Compare groups
    and labels as partitions, because their strings need not equal the loader's. A split is
    "train", "val" or "test".
    """

    kind: Kind
    options: dict[str, Any]
    pixels: list[np.ndarray]
    groups: list[str] | None
    labels: list[str | None] | None
    splits: list[str] | None


class LayoutWriter:
    """Saves the files of one miniature under `directory`, with randomness seeded by `name`."""

    def __init__(self, directory, name):
        self.directory = Path(directory)
        self.rng = random.Random(name)
        self.pixels, self.groups, self.labels, self.splits = [], [], [], []

    def generate_image(self, gray=False):
        """Return an image with a new seed."""
        pixels = generate_pixels(self.rng.getrandbits(64))
        return convert_to_gray(pixels) if gray else pixels

    def generate_hex(self, length):
        return f"{self.rng.getrandbits(4 * length):0{length}x}"

    def generate_letters(self, length, alphabet=string.ascii_uppercase):
        return "".join(self.rng.choices(alphabet, k=length))

    def generate_uuid(self):
        return str(uuid.UUID(int=self.rng.getrandbits(128), version=4))

    def sample_ids(self, count, start, stop):
        """Return `count` distinct integers of `range(start, stop)`, in ascending order."""
        return sorted(self.rng.sample(range(start, stop), count))

    def record_image(self, pixels, *, group=None, label=None, split=None):
        """Record the ground truth of `pixels`, which the caller saves, and return `pixels`."""
        self.pixels.append(np.ascontiguousarray(pixels))
        self.groups.append(None if group is None else str(group))
        self.labels.append(None if label is None else str(label))
        self.splits.append(split)
        return pixels

    def add_image(self, path, pixels=None, *, gray=False, size=IMAGE_SIZE, **truth):
        """Save `pixels` (default: a new image) at `size` px; pass `truth` to `record_image`."""
        if (self.directory / path).exists():
            raise FileExistsError(f"path {path!r} is already used by another image")
        pixels = self.record_image(self.generate_image(gray) if pixels is None else pixels, **truth)
        resized = resize_pixels(pixels, size)
        options = {"quality": 92} if path.lower().endswith((".jpg", ".jpeg")) else {}
        save_image(self.directory, path, resized[..., 0] if gray else resized, **options)

    def save_listing(self, path, header, rows):
        """Save a CSV file and return its path. `header` is a comma-separated string."""
        return save_table(self.directory, path, [header.split(","), *rows])

    def save_text(self, path, text):
        prepare_path(self.directory, path).write_text(text)


@dataclass(frozen=True)
class LayoutBuilder:
    """A callable that runs `write` in a directory, and returns the resulting `Layout`."""

    kind: Kind
    write: Callable[[LayoutWriter], dict[str, Any]]

    @property
    def name(self):
        return self.write.__name__.removeprefix("write_")

    def __call__(self, directory):
        writer = LayoutWriter(directory, self.name)
        options = self.write(writer)
        groups, labels, splits = (
            values if any(value is not None for value in values) else None
            for values in (writer.groups, writer.labels, writer.splits)
        )
        return Layout(self.kind, options, writer.pixels, groups, labels, splits)


def define_layout(kind):
    """Return a decorator that converts `write_<name>(writer) -> options` to a `LayoutBuilder`."""
    return lambda write: LayoutBuilder(kind, write)
