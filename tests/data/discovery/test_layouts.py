"""Tests that each synthetic dataset layout has the result that its docstring states."""

import inspect

import numpy as np
import pytest

import dataset_layouts
import nifti_layouts
import rotsig
import tiff_layouts
from dataset_layouts import IMAGE_COUNT, make_disk_mask

DISK_FRACTION = make_disk_mask(0).mean()
WRITERS = {
    name: function
    for module in (dataset_layouts, nifti_layouts, tiff_layouts)
    for name, function in inspect.getmembers(module, inspect.isfunction)
    if name.startswith("write_")
}


def is_foreground_bright(data):
    return data.images[data.masks].mean() > 160 and data.images[~data.masks].mean() < 85


def expect_masks(image_count, foreground_fraction=DISK_FRACTION, group_count=None, class_count=0):
    """Return a check of a dataset's counts, and of its masks' area and alignment.

    `group_count` defaults to one group per image.
    """

    def check_dataset(data):
        assert len(data.images) == len(data.masks) == image_count
        assert data.masks.mean() == pytest.approx(foreground_fraction, abs=0.004)
        assert len(set(data.groups)) == (group_count or image_count)
        assert data.summary.classes == class_count
        assert data.images[data.masks].mean() > data.images[~data.masks].mean() + 15

    return check_dataset


def assert_three_distinct_channels(data):
    means = data.images.mean(axis=(0, 1, 2))
    assert means[0] / means == pytest.approx([1, 2, 3], rel=0.05)


def assert_equal_brightness(data):
    assert data.images.mean(axis=(1, 2, 3)) == pytest.approx(255 * 0.45 / 1.05, abs=4)


def assert_full_contrast(data):
    """Assert that each image has the standard deviation of a uniform distribution on 0-255."""
    assert data.images[:, 4:, 4:].std(axis=(1, 2, 3)) == pytest.approx(255 / 12**0.5, abs=3)


def assert_circular_slices(data):
    largest_mask = data.masks[data.masks.sum(axis=(1, 2)).argmax()]
    assert largest_mask.any(axis=0).sum() == largest_mask.any(axis=1).sum() == 24
    assert is_foreground_bright(data)


def assert_colors_unchanged(data):
    assert data.images.shape[3] == 4
    assert any(
        np.array_equal(data.images[0, ..., :3], dataset_layouts.make_image(index))
        for index in range(IMAGE_COUNT)
    )


def assert_crops_contain_objects(data):
    assert data.masks.any(axis=(1, 2)).all()
    assert is_foreground_bright(data)
    assert sorted(set(data.masks.any(axis=1).argmax(axis=1) // 8)) == [0, 2, 3, 6]


def assert_multi_label_images_unlabeled(data):
    positive_counts = (dataset_layouts.make_rng(0).random((2000, 14)) < 0.06).sum(axis=1)
    np.testing.assert_array_equal(data.labels == -1, positive_counts > 1)
    assert data.summary.classes == 15


def assert_unit_range_scaled_to_uint8(data):
    np.testing.assert_array_equal(
        data.images[..., 0],
        [dataset_layouts.make_image(index)[..., 0] for index in range(IMAGE_COUNT)],
    )


def assert_89_percent_foreground(data):
    assert "89% foreground" in data.summary.brief()


def expect_summary(**expected):
    """Return a check that the dataset's summary has the `expected` field values."""

    def check_dataset(data):
        assert data.summary.model_dump(include=set(expected)) == expected

    return check_dataset


def combine_checks(first_check, second_check):
    return lambda data: (first_check(data), second_check(data))


HAM_OPTIONS = {"columns": {"path": "image_id", "label": "dx", "group": "lesion_id"}}
MISSING_MASK_REASON = "images without a mask"
LARGER_DISK_FRACTION = make_disk_mask(0, radius=13).mean()
# Each case is (writer name, load_images options, check function or error message pattern).
CASES = [
    ("write_instance_masks", {}, expect_masks(IMAGE_COUNT, 9 / 16)),
    ("write_nifti_mask_without_orientation", {}, r"case0.nii.gz disagree \(axes LPS and RAS"),
    ("write_nifti_directory_per_case", {}, expect_masks(32, group_count=4)),
    ("write_nifti_modalities_in_case_directory", {}, expect_masks(32, group_count=4)),
    ("write_observer_suffix_masks", {}, expect_masks(IMAGE_COUNT, LARGER_DISK_FRACTION)),
    ("write_mask_directory_as_class", {}, expect_masks(IMAGE_COUNT)),
    ("write_voc_root", {}, expect_masks(IMAGE_COUNT)),
    ("write_exif_upside_down", {}, "only the image has this EXIF orientation tag"),
    ("write_float_tiffs_across_one", {}, assert_equal_brightness),
    ("write_float_tiffs_with_nodata", {}, assert_full_contrast),
    ("write_nifti_unequal_spacing", {}, assert_circular_slices),
    ("write_band_interleaved_tiffs", {}, assert_three_distinct_channels),
    ("write_four_band_tiffs", {}, assert_colors_unchanged),
    (
        "write_nifti_two_frames_per_patient",
        {"group_pattern": r"patient\d+"},
        expect_masks(96, group_count=6),
    ),
    ("write_nifti_two_frames_per_patient", {}, expect_masks(96, group_count=6)),
    ("write_nifti_class_directories", {}, expect_summary(images=48, classes=2, groups=6)),
    ("write_fine_vessels", {}, "Resizing from 512 x 512 px to 64 px leaves only 47% of the masks"),
    ("write_fine_vessels", {"image_size": 512}, expect_masks(IMAGE_COUNT, 34 / 512)),
    ("write_wide_images", {}, assert_crops_contain_objects),
    ("write_masks_under_y", {}, expect_masks(IMAGE_COUNT)),
    ("write_multi_label_arrays", {}, assert_multi_label_images_unlabeled),
    ("write_void_label", {}, expect_masks(IMAGE_COUNT)),
    (
        "write_void_label",
        {"foreground": [15, 255]},
        expect_masks(IMAGE_COUNT, make_disk_mask(0, radius=15).mean()),
    ),
    ("write_inverted_masks", {"foreground": [0]}, expect_masks(IMAGE_COUNT)),
    ("write_inverted_masks", {}, assert_89_percent_foreground),
    (
        "write_jpeg_class_masks",
        {},
        expect_masks(IMAGE_COUNT, DISK_FRACTION + make_disk_mask(0, radius=5).mean()),
    ),
    ("write_jpeg_class_masks", {"foreground": [100]}, expect_masks(IMAGE_COUNT)),
    ("write_nifti_csv_dataset", {}, expect_summary(images=8 * IMAGE_COUNT, groups=12)),
    ("write_float64_tiffs", {}, assert_unit_range_scaled_to_uint8),
    ("write_three_band_16_bit_tiffs", {}, assert_three_distinct_channels),
    ("write_drive_names", {}, expect_masks(IMAGE_COUNT)),
    (
        "write_several_masks_per_image",
        {},
        expect_masks(IMAGE_COUNT, (16 * DISK_FRACTION + 81 / 64**2) / IMAGE_COUNT, class_count=3),
    ),
    (
        "write_decathlon_root",
        {},
        combine_checks(
            expect_masks(32, group_count=4), expect_summary(left_out={MISSING_MASK_REASON: 2})
        ),
    ),
    (
        "write_partially_masked_images",
        {},
        combine_checks(
            expect_masks(IMAGE_COUNT), expect_summary(left_out={MISSING_MASK_REASON: IMAGE_COUNT})
        ),
    ),
    ("write_left_and_right_masks", {}, expect_masks(IMAGE_COUNT, 2 * DISK_FRACTION)),
    ("write_trimaps", {"foreground": [1]}, expect_masks(IMAGE_COUNT)),
    ("write_trimaps", {}, "hold the ids 1, 2, 3. Name the ids of the objects with 'foreground'"),
    (
        "write_ham_csv_dataset",
        HAM_OPTIONS,
        expect_summary(images=IMAGE_COUNT, classes=3, groups=12),
    ),
    (
        "write_ham_csv_dataset",
        {},
        "it has lesion_id, image_id, dx. Assign their roles with 'columns'",
    ),
]


@pytest.mark.parametrize(
    ("writer_name", "options", "expected"), CASES, ids=[case[0] for case in CASES]
)
def test_layout_loads_or_fails_as_expected(writer_name, options, expected, tmp_path):
    paths = WRITERS[writer_name](tmp_path)
    if isinstance(expected, str):
        with pytest.raises(rotsig.RotsigError, match=expected):
            rotsig.load_images(*paths, **options)
    else:
        expected(rotsig.load_images(*paths, **options))


def test_every_layout_has_a_docstring_and_a_test_case():
    assert all(writer.__doc__ for writer in WRITERS.values())
    assert set(WRITERS) == {name for name, *_ in CASES}


def test_nifti_modalities_become_channels(tmp_path):
    paths = nifti_layouts.write_nifti_modalities_in_case_directory(tmp_path)
    image = rotsig.load_images(*paths).images[0]
    assert len({channel.tobytes() for channel in np.moveaxis(image, 2, 0)}) == 3
