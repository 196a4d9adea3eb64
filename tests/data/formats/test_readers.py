"""Tests of the TIFF, DICOM, NIfTI and array readers, and of dataset-wide intensity scaling."""

import h5py
import imagecodecs
import numpy as np
import pydicom
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from pydicom import uid
from pydicom.encaps import encapsulate

from dataset_layouts import (
    IMAGE_COUNT,
    make_disk_mask,
    make_image,
    make_rng,
    prepare_path,
    save_image,
    save_nifti,
    save_table,
)
from rotsig.api import load_images
from rotsig.data.intensity import compute_intensity_range, select_intensity_scales
from rotsig.errors import RotsigError
from study_harness import Workspace

RGB_IMAGES = np.stack([make_image(index) for index in range(IMAGE_COUNT)])
GRAY_IMAGES = RGB_IMAGES[..., 0]


def write_tiffs(directory, images, **options):
    """Write each of `images` as a numbered TIFF file, and return `directory`."""
    for index, values in enumerate(images):
        tifffile.imwrite(prepare_path(directory, f"{index:02}.tif"), values, **options)
    return directory


INVERTED_COLORMAP = np.tile(np.arange(256, dtype=np.uint16) * 257, (3, 1))[:, ::-1]
TIFF_VARIANTS = {
    "tiled zstd": (GRAY_IMAGES, {"tile": (16, 16), "compression": "zstd"}),
    "big-endian BigTIFF": (GRAY_IMAGES.astype(np.uint16), {"bigtiff": True, "byteorder": ">"}),
    "float16": (GRAY_IMAGES.astype(np.float16), {}),
    "int32": (GRAY_IMAGES.astype(np.int32), {}),
    "white is zero": (255 - GRAY_IMAGES, {"photometric": "miniswhite"}),
    "palette": (255 - GRAY_IMAGES, {"photometric": "palette", "colormap": INVERTED_COLORMAP}),
    "orientation tag": (GRAY_IMAGES[:, ::-1, ::-1], {"extratags": [(274, "H", 1, 3)]}),
    "OME channels": (
        np.stack([GRAY_IMAGES] * 3, 1),
        {"ome": True, "photometric": "minisblack", "metadata": {"axes": "CYX"}},
    ),
    "ImageJ": (GRAY_IMAGES, {"imagej": True}),
    "one page per band": (
        np.stack([GRAY_IMAGES] * 3, 1),
        {"photometric": "minisblack", "metadata": None},
    ),
}


@pytest.mark.parametrize("variant", TIFF_VARIANTS)
def test_tiff_variants_decode_to_the_same_pixels(variant, tmp_path):
    images, options = TIFF_VARIANTS[variant]
    assert (
        load_images(write_tiffs(tmp_path, images, **options)).images == GRAY_IMAGES[..., None]
    ).all()


def test_more_than_four_bands_require_a_band_selection(tmp_path):
    """EuroSAT has 13 bands."""
    bands = make_rng(0).integers(200, 4000, (IMAGE_COUNT, 64, 64, 13), dtype=np.uint16)
    write_tiffs(tmp_path, bands, photometric="minisblack", planarconfig="contig")
    with pytest.raises(RotsigError, match="has 13 bands; choose up to 4 with 'bands'"):
        load_images(tmp_path)
    with pytest.raises(RotsigError, match="asks for band 14"):
        load_images(tmp_path, bands=[14])
    selected = load_images(tmp_path, bands=[4, 3, 2]).images
    np.testing.assert_array_equal(selected, bands[..., [3, 2, 1]] >> 4)


def test_fourth_png_band_is_kept_even_if_zero_in_some_images(tmp_path):
    bands = np.concatenate([RGB_IMAGES, GRAY_IMAGES[::-1, ..., None]], axis=3)
    bands[:9, ..., 3] = 0
    for index, values in enumerate(bands):
        save_image(tmp_path, f"{index:02}.png", values)
    np.testing.assert_array_equal(load_images(tmp_path).images, bands)


def test_tiff_slices_are_grouped_by_stack(tmp_path):
    masks = np.stack([make_disk_mask(index) for index in range(IMAGE_COUNT)])
    for name, stack in {"stacks": GRAY_IMAGES, "labels": masks.astype(np.uint8)}.items():
        write_tiffs(tmp_path / name, np.split(stack, 4), imagej=True, metadata={"axes": "ZYX"})
        tifffile.imwrite(tmp_path.with_name(f"{name}.tif"), stack)
    data = load_images(tmp_path)
    assert data.groups.tolist() == np.repeat(range(4), 6).tolist()
    single_stack = load_images(tmp_path.with_name("stacks.tif"), tmp_path.with_name("labels.tif"))
    for loaded in (data, single_stack):
        np.testing.assert_array_equal(loaded.images[..., 0], GRAY_IMAGES)
        np.testing.assert_array_equal(loaded.masks, masks)


def make_ct_slice(index):
    """Return a slice in Hounsfield units: a body of 40, surrounded by air.

    Every second slice contains bone, and every third contains scanner padding.
    """
    values = np.where(
        make_disk_mask(0, radius=25, center=(32, 32)),
        40,
        make_rng(index).integers(-1010, -990, (64, 64)),
    )
    values[20:24, 20:44] = 1500 if index % 2 else 60
    values[:6, :6] = -1000 if index % 3 else -3024
    return values.astype(np.int16)


def assert_shared_ct_scale(data):
    """Assert that the body has the same gray level in all slices, and that air is black."""
    assert len(set(data.images[:, 36, 32, 0])) == 1
    assert data.images[0, 36, 32, 0] > 100
    assert data.images[:, 60, 60].max() < 5


def test_signed_slices_share_a_scale_that_ignores_padding(tmp_path):
    assert_shared_ct_scale(
        load_images(write_tiffs(tmp_path, map(make_ct_slice, range(IMAGE_COUNT))))
    )


def test_ct_volumes_share_one_scale(tmp_path):
    for index in range(6):
        save_nifti(
            tmp_path,
            f"volume-{index}.nii",
            np.dstack([make_ct_slice(index + 6 * slice_index) for slice_index in range(4)]),
        )
    assert_shared_ct_scale(load_images(tmp_path))


def test_dark_and_bright_16_bit_tiles_share_one_scale(tmp_path):
    tiles = GRAY_IMAGES.astype(np.uint16) * 15 + 1
    tiles[::2, :9] = 9001 + GRAY_IMAGES[::2, :9].astype(np.uint16)  # cloud
    np.testing.assert_array_equal(
        load_images(write_tiffs(tmp_path, tiles)).images[..., 0], tiles >> 6
    )


@pytest.mark.parametrize(
    ("dtype", "padding_value"),
    [("f4", np.nan), ("f4", -3.4e38), ("f4", -9999), ("i2", -32768), ("u2", 65535)],
)
@pytest.mark.parametrize("as_array", [False, True])
def test_undeclared_padding_does_not_affect_the_scale(dtype, padding_value, as_array, tmp_path):
    """Sen1Floods11 has NaN in its radar tiles, and SRTM has -32768 in its elevations."""
    tiles = (GRAY_IMAGES.astype(float) * 9 + 1).astype(dtype)
    reference = load_images(write_tiffs(tmp_path / "clean", tiles))
    tiles[::5, :9, :9] = padding_value
    np.save(tmp_path / "padded.npy", tiles)
    padded = load_images(
        tmp_path / "padded.npy" if as_array else write_tiffs(tmp_path / "padded", tiles)
    )
    np.testing.assert_allclose(padded.images[:, 9:], reference.images[:, 9:], atol=2)


@given(st.floats(-1e4, 1e4), st.floats(1, 1e5), st.sampled_from(["f4", "f8", "i4"]))
def test_rescaling_is_monotonic_and_keeps_contrast_for_any_range(start, width, dtype):
    values = (start + np.linspace(0, width + 100, 4096)).astype(dtype).reshape(4, -1)
    (scale,) = select_intensity_scales(
        [compute_intensity_range(subset) for subset in values]
    ).values()
    gray = scale.to_uint8(values).ravel().astype(int)
    assert (np.diff(gray) >= 0).all()
    assert np.ptp(gray) >= 30


def save_dicom(
    path, values, patient, photometric="MONOCHROME2", bits_stored=16, codec=None, **header
):
    """Write a DICOM file whose patient tags contain the word 'secret'.

    `codec` is (transfer syntax UID, encoder function), or None for uncompressed pixels.
    """
    file = pydicom.Dataset()
    file.SOPClassUID, file.SOPInstanceUID = uid.SecondaryCaptureImageStorage, uid.generate_uid()
    file.PatientID, file.PatientName = f"SECRET-{patient}", f"Secret^{patient}"
    file.set_pixel_data(values, photometric, bits_stored)
    file.update(header)
    if codec:
        file.file_meta.TransferSyntaxUID = codec[0]
        file.PixelData = encapsulate([codec[1](values)])
        file["PixelData"].VR = "OB"
    path.parent.mkdir(parents=True, exist_ok=True)
    file.save_as(path, enforce_file_format=True)


def write_ct_series(directory):
    """Write CT slices as patient/study/series, with varying rescale slopes and intercepts."""
    for index in range(IMAGE_COUNT):
        slope, intercept = [(1, -1024), (0.5, -4000)][index % 2]
        raw_values = ((make_ct_slice(index).astype(int) - intercept) / slope).astype(np.int16)
        name = (
            f"LIDC-{index // 6}/study/series {index % 2}/"
            + ["1-{}.dcm", "IM{:04}", "1.2.840.{}"][index % 3]
        )
        rescale_tags = {"RescaleSlope": slope, "RescaleIntercept": intercept}
        save_dicom(
            directory / name.format(index), raw_values, index // 6, Modality="CT", **rescale_tags
        )
    return directory


def test_dicom_series_are_rescaled_and_grouped_by_patient(tmp_path):
    assert_shared_ct_scale(data := load_images(write_ct_series(tmp_path)))
    assert (data.summary.groups, data.summary.classes) == (4, 0)


JPEG_LOSSLESS_CODEC = (
    uid.JPEGLosslessSV1,
    lambda pixels: imagecodecs.jpeg8_encode(pixels, lossless=True, bitspersample=12),
)
DICOM_VARIANTS = [
    lambda pixels: (pixels << 4, {"bits_stored": 12}),
    lambda pixels: (4095 - (pixels << 4), {"bits_stored": 12, "photometric": "MONOCHROME1"}),
    lambda pixels: (pixels << 6, {"bits_stored": 14}),
    lambda pixels: (pixels << 4, {"bits_stored": 12, "codec": JPEG_LOSSLESS_CODEC}),
    lambda pixels: (
        pixels << 4,
        {"bits_stored": 12, "codec": (uid.JPEGLSLossless, imagecodecs.jpegls_encode)},
    ),
    lambda pixels: (pixels.astype(np.uint8), {"bits_stored": 8}),
]


def test_radiograph_encodings_decode_to_the_same_pixels(tmp_path):
    for index, gray in enumerate(GRAY_IMAGES.astype(np.uint16)):
        values, options = DICOM_VARIANTS[index % len(DICOM_VARIANTS)](gray)
        save_dicom(
            tmp_path / "ab"[index // 12] / f"{index:02}.dcm",
            values,
            index // 2,
            Modality="DX",
            **options,
        )
    np.testing.assert_array_equal((data := load_images(tmp_path)).images[..., 0], GRAY_IMAGES)
    assert (data.summary.groups, data.summary.classes) == (12, 2)


def test_multi_frame_dicom_applies_pixel_spacing_and_padding(tmp_path):
    for patient, frames in enumerate(np.split(GRAY_IMAGES[:, ::2].astype(np.int16) * 16 + 1, 3)):
        frames[:, :2] = -500
        header = {"PixelSpacing": [2, 1], "PixelPaddingValue": -500}
        save_dicom(tmp_path / f"{patient}.dcm", frames, patient, **header)
    data = load_images(tmp_path)
    assert data.groups.tolist() == np.repeat(range(3), 8).tolist()
    is_bright = data.images[0, ..., 0] > data.images.max() / 2
    assert is_bright.any(axis=0).sum() == pytest.approx(is_bright.any(axis=1).sum(), abs=2)
    assert data.images[:, 8:].min() < 20


def test_csv_ids_resolve_to_dicom_files_with_png_masks(tmp_path):
    """The columns are those of ISIC 2020."""
    rows = [
        (f"ISIC_{index:07}", f"IP_{index // 3}", "male", index % 2) for index in range(IMAGE_COUNT)
    ]
    for index, (name, *_) in enumerate(rows):
        save_dicom(tmp_path / f"train/{name}.dcm", RGB_IMAGES[index], index, "RGB", 8)
        save_image(tmp_path, f"drawn/{name}_segmentation.png", make_disk_mask(index))
    listing = save_table(
        tmp_path, "train.csv", [("image_name", "patient_id", "sex", "target"), *rows]
    )
    data = load_images(
        listing, tmp_path / "drawn", columns={"path": "image_name", "label": "target"}
    )
    np.testing.assert_array_equal(data.images, RGB_IMAGES)
    np.testing.assert_array_equal(data.masks, GRAY_IMAGES > 130)
    assert (data.summary.groups, data.summary.classes) == (8, 2)


def test_dicom_header_text_appears_in_no_output(tmp_path):
    workspace = Workspace.create_hog(
        tmp_path / "work", directory := write_ct_series(tmp_path / "ct")
    )
    output = workspace.run_rotsig("inspect") + workspace.run_rotsig("run", "--cores", "1")
    assert "24 images, no classes, 4 groups; resized from 64 x 64 px to 32 px" in output
    assert "tests on 6 images from 1 group" in (workspace.results_dir / "report.html").read_text()
    save_dicom(corrupt_path := directory / "bad.dcm", GRAY_IMAGES[0], 9, bits_stored=8)
    corrupt_path.write_bytes(corrupt_path.read_bytes().replace(b"MONOCHROME2", b"SECRETxxxxx"))
    output += workspace.run_rotsig("run", "--cores", "1", expect_failure=True)
    assert "bad.dcm: is damaged, or is DICOM that cannot be decoded" in output
    file_contents = [path.read_bytes() for path in workspace.directory.rglob("*") if path.is_file()]
    assert not any(b"secret" in content.lower() for content in [output.encode(), *file_contents])


def test_hdf5_array_roles_come_from_names_or_columns(tmp_path):
    """Galaxy10 names its label array 'ans'."""
    with h5py.File(path := tmp_path / "galaxies.h5", "w") as file:
        file.create_dataset("images", data=RGB_IMAGES, compression="gzip")
        file["ans"] = np.arange(IMAGE_COUNT) % 3
        file["ra"] = np.arange(IMAGE_COUNT) / 7
        file["version"] = 2
    assert load_images(path).summary.left_out == {"arrays whose names say no role": 2}
    data = load_images(path, columns={"label": "ans"})
    np.testing.assert_array_equal(data.images, RGB_IMAGES)
    assert data.labels.tolist() == [0, 1, 2] * 8
    with pytest.raises(RotsigError, match="no array 'answer'. Did you mean 'ans'"):
        load_images(path, columns={"label": "answer"})


def test_hdf5_groups_define_splits(tmp_path):
    with h5py.File(path := tmp_path / "x.hdf5", "w") as file:
        for split, subset in {"test": slice(6), "train": slice(6, None)}.items():
            file[f"{split}/x"] = RGB_IMAGES[subset].transpose(0, 3, 1, 2)
            file[f"{split}/y"] = np.array([b"cat", b"dog"] * 12)[subset]
    np.testing.assert_array_equal((data := load_images(path)).images, RGB_IMAGES)
    assert (data.splits.tolist(), data.labels.tolist()) == ([2] * 6 + [0] * 18, [0, 1] * 12)


@pytest.mark.parametrize(
    "labels", [make_rng(0).random(IMAGE_COUNT), make_rng(0).integers(9, 50, (IMAGE_COUNT, 4))]
)
def test_regression_targets_and_boxes_are_not_classes(labels, tmp_path):
    np.savez(tmp_path / "x.npz", x=GRAY_IMAGES, y=labels)
    assert load_images(tmp_path / "x.npz").summary.classes == 0
