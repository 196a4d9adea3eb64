"""The components of mock datasets: splits, and in-memory images, tables and archives."""

import io
import itertools
import tarfile
import zipfile
from dataclasses import dataclass, field

import nibabel
import numpy as np
from PIL import Image
from scipy.io import savemat

IMAGE_COUNT = 24
# TRAIN_INDICES applies without a validation split, and SHORT_TRAIN_INDICES with one.
SHORT_TRAIN_INDICES, VAL_INDICES, TEST_INDICES = range(14), range(14, 18), range(18, 24)
TRAIN_INDICES = range(18)
THREE_SPLIT_INDICES = {"train": SHORT_TRAIN_INDICES, "val": VAL_INDICES, "test": TEST_INDICES}
THREE_SPLIT_SIZES = {"train": 14, "val": 4, "test": 6}
TWO_SPLIT_SIZES = {"train": 18, "test": 6}
_seed_counter = itertools.count()


@dataclass
class MockDataset:
    """The files to download, by name, and the expected statistics of the preprocessed dataset."""

    downloads: dict[str, bytes]
    class_count: int = 2
    split_sizes: dict[str, int] = field(default_factory=dict)
    group_count: int = IMAGE_COUNT
    channel_count: int = 3
    foreground_fraction: float | None = None


def make_noise(*shape):
    """Return nonzero random uint8 values, which differ between calls."""
    return np.random.default_rng(next(_seed_counter)).integers(1, 256, shape, dtype=np.uint8)


def encode_image(pixels, file_format="JPEG", mode=None):
    Image.fromarray(pixels).convert(mode).save(file := io.BytesIO(), file_format)
    return file.getvalue()


def make_image(file_format="JPEG", mode=None):
    """Return the bytes of a 32 x 32 image of noise, converted to the Pillow `mode`."""
    return encode_image(make_noise(32, 32, 3), file_format, mode)


def make_mask(file_format, columns=slice(0, 16), mode=None):
    """Return the bytes of a 32 x 32 mask whose foreground is `columns`."""
    pixels = np.zeros((32, 32), np.uint8)
    pixels[:, columns] = 255
    return encode_image(pixels, file_format, mode)


def format_template(template, index):
    """Substitute `index` for {i}, its class (0 or 1) for {c}, and its group (of two) for {g}."""
    return template.format(i=index, c=index % 2, g=index // 2)


def make_files(path_template, make_content=make_image, indices=range(IMAGE_COUNT)):
    """Return {path: make_content()} with one path for each index; see `format_template`."""
    return {format_template(path_template, i): make_content() for i in indices}


def make_table(row_template, indices=range(IMAGE_COUNT), header=""):
    """Return the bytes of a text file with one row for each index; see `format_template`."""
    rows = "".join(format_template(row_template, i) + "\n" for i in indices)
    return (header + rows).encode()


def make_zip(members):
    """Return the bytes of a zip archive of `members`, which maps names to contents."""
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        for name, data in members.items():
            archive.writestr(name, data)
    return file.getvalue()


def make_tar(members, mode="w:gz"):
    """Return the bytes of a tar archive of `members`, which maps names to contents."""
    with tarfile.open(fileobj=(file := io.BytesIO()), mode=mode) as archive:
        for name, data in members.items():
            (info := tarfile.TarInfo(name)).size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def encode_matlab(**variables):
    savemat(file := io.BytesIO(), variables)
    return file.getvalue()


def encode_nifti(volume):
    return nibabel.Nifti1Image(volume, np.eye(4)).to_bytes()


def make_tumor_mask():
    """Return a NIfTI mask in which two labels cover half of each of 6 slices, out of 9."""
    volume = np.zeros((32, 32, 9), np.uint8)
    volume[:8, :, 2:8], volume[8:16, :, 2:8] = 1, 4
    return encode_nifti(volume)
