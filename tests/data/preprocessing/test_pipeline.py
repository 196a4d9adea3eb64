"""Images and masks give the same pixels regardless of their file format and encoding."""

import nibabel
import numpy as np
import pytest

from image_savers import (
    COLOR_SAVERS,
    COLOR_TILES,
    GRAY_SAVERS,
    GRAY_TILES,
    RECTANGLE_MASK,
    make_16_bit_saver,
    make_pillow_saver,
    save_images,
    save_with_color_palette,
)
from study_harness import make_photo_tiles


@pytest.mark.parametrize(
    ("images", "save"),
    [pytest.param(COLOR_TILES, save, id=f"color {name}") for name, save in COLOR_SAVERS.items()]
    + [pytest.param(GRAY_TILES, save, id=f"gray {name}") for name, save in GRAY_SAVERS.items()],
)
def test_lossless_format_gives_identical_pixels(images, save, load_dataset, tmp_path):
    expected = load_dataset(save_images(tmp_path / "expected", images))
    actual = load_dataset(save_images(tmp_path / "actual", images, save, "{:03}.JPG"))
    np.testing.assert_array_equal(actual.images, expected.images)


def test_one_bit_images_equal_their_8_bit_equivalents(load_dataset, tmp_path):
    binary = (np.median(GRAY_TILES, axis=(1, 2), keepdims=True) < GRAY_TILES) * np.uint8(255)
    expected, actual = (
        load_dataset(save_images(tmp_path / mode, binary, make_pillow_saver(mode)))
        for mode in ("L", "1")
    )
    np.testing.assert_array_equal(actual.images, expected.images)


def test_image_is_center_cropped_not_stretched(load_dataset, tmp_path):
    padded_tiles = np.pad(make_photo_tiles(24), [(0, 0), (0, 0), (16, 16), (0, 0)])
    np.testing.assert_array_equal(
        load_dataset(save_images(tmp_path, padded_tiles)).images, make_photo_tiles(24)
    )


MASK_ENCODINGS = {
    "0 and 1": (RECTANGLE_MASK, make_pillow_saver(None)),
    "0 and 255": (RECTANGLE_MASK * 255, make_pillow_saver(None)),
    "1-bit": (RECTANGLE_MASK * 255, make_pillow_saver("1")),
    "noisy jpeg": (RECTANGLE_MASK * 255, make_pillow_saver("RGB", "JPEG", quality=50)),
    "noise saved as png": (
        np.where(RECTANGLE_MASK, 255 - GRAY_TILES[1] % 9, GRAY_TILES[1] % 9),
        make_pillow_saver(None),
    ),
    "label ids": (
        RECTANGLE_MASK * (1 + np.arange(40, dtype=np.uint8) % 4),
        make_pillow_saver(None),
    ),
    "label grays": (
        RECTANGLE_MASK * np.where(np.arange(40) < 20, 85, 255).astype(np.uint8),
        make_pillow_saver(None),
    ),
    "color map": (RECTANGLE_MASK, save_with_color_palette),
    "16-bit ids": (RECTANGLE_MASK * (1 + np.arange(40, dtype=np.uint8)), make_16_bit_saver(1)),
    "colors": (RECTANGLE_MASK[..., None] * np.uint8([0, 0, 128]), make_pillow_saver(None)),
}


@pytest.mark.parametrize("encoding", MASK_ENCODINGS)
def test_every_mask_encoding_gives_identical_foreground(encoding, load_dataset, tmp_path):
    images, (values, save) = save_images(tmp_path / "images", COLOR_TILES), MASK_ENCODINGS[encoding]
    expected = load_dataset(images, save_images(tmp_path / "expected", [RECTANGLE_MASK * 255] * 24))
    actual = load_dataset(
        images, save_images(tmp_path / "actual", [values] * 24, save, "{:03}_mask.jpg")
    )
    assert expected.masks.mean() == pytest.approx(16 * 24 / 36**2, abs=0.02)
    np.testing.assert_array_equal(actual.masks, expected.masks)


@pytest.mark.parametrize(
    "array",
    [
        COLOR_TILES,
        COLOR_TILES.transpose(0, 3, 1, 2),
        COLOR_TILES / 255,
        COLOR_TILES.astype(int),
        COLOR_TILES.astype(">f4"),
    ],
)
def test_npy_array_gives_same_pixels_as_image_directory(array, load_dataset, tmp_path):
    np.save(tmp_path / "x.npy", array)
    expected = load_dataset(save_images(tmp_path / "expected", COLOR_TILES))
    np.testing.assert_array_equal(load_dataset(tmp_path / "x.npy").images, expected.images)


def test_volume_slices_are_independent_of_stored_axis_order(load_dataset, tmp_path):
    for case, is_reoriented in np.ndindex(3, 2):
        scans = np.random.default_rng(case).integers(0, 900, (2, 32, 32, 12)).astype(np.int16)
        tumor = np.zeros((32, 32, 12), np.int16)
        tumor[:, 24:, 2:10] = 2  # anterior
        for name, volume in {"t1": scans[0], "flair": scans[1], "seg": tumor}.items():
            image = nibabel.Nifti1Image(volume, np.eye(4))
            (directory := tmp_path / str(is_reoriented) / f"case{case}").mkdir(
                parents=True, exist_ok=True
            )
            image = (
                image.as_reoriented(np.array([[2, -1], [0, -1], [1, 1]]))
                if is_reoriented
                else image
            )
            image.to_filename(directory / f"case{case}_{name}.nii{'.gz' * is_reoriented}")
    original, reoriented = load_dataset(tmp_path / "0"), load_dataset(tmp_path / "1")
    assert original.images.shape == (24, 32, 32, 2)
    assert original.groups.tolist() == np.repeat([0, 1, 2], 8).tolist()
    assert original.masks[:, :8].all()
    assert not original.masks[:, 8:].any()
    np.testing.assert_array_equal(reoriented.images, original.images)
