"""Detection of masks, their pairing with images, their label ids, and their alignment."""

import numpy as np
import pytest
import tifffile
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image, ImageDraw

from dataset_layouts import (
    IMAGE_COUNT,
    make_disk_mask,
    make_image,
    make_rng,
    make_volume_and_mask,
    prepare_path,
    save_image,
    save_nifti,
)
from rotsig.api import load_images
from rotsig.data.discovery.pairing import match_masks_to_images
from rotsig.data.preprocessing.resize import compute_resize_window, resize_mask
from rotsig.errors import RotsigError


def assert_masks_match_images(dataset, expected_count=IMAGE_COUNT):
    """Compare each mask with its image's bright disk, whose position is unique to that image."""
    assert len(dataset.images) == expected_count
    np.testing.assert_array_equal(dataset.images[..., 1] > 130, dataset.masks)


NAME_TEMPLATES = {
    "Cityscapes": (
        "leftImg8bit/train/ulm/ulm_{0:06}_000019_leftImg8bit.png",
        "gtFine/train/ulm/ulm_{0:06}_000019_gtFine_labelIds.png",
    ),
    "Cell Tracking Challenge": ("01/t{0:03}.tif", "01_GT/SEG/man_seg{0:03}.tif"),
    "Data Science Bowl 2018": ("{0:x}f3a/images/{0:x}f3a.png", "{0:x}f3a/masks/{1:x}.png"),
    "DeepGlobe": ("{0}_sat.png", "{0}_mask.png"),
    "Sen1Floods11": ("S1Hand/Ghana_{0}_S1Hand.tif", "LabelHand/Ghana_{0}_LabelHand.tif"),
    "Lung Mask Image Dataset": ("image/cxrimage_{0}.png", "mask/cxrmask_{0}.png"),
    "nnU-Net": ("imagesTr/case_{0:03}_0000.png", "labelsTr/case_{0:03}.png"),
    "directories with uninformative names": ("A/{0}.png", "B/{0}.png"),
    "numbered directories": ("0/{0}.png", "1/{0}.png"),
    "numeric suffixes": ("{0}_0.png", "{0}_1.png"),
    "different extension": ("{0}.bmp", "{0}.png"),
    "different zero padding": ("Bilder/{0:04}.png", "Masken/Maske {0}.png"),
    "the same ids in each split": ("{2}_images/{3}.png", "{2}_outlines/{3}.png"),
    "one mask directory per image": ("photos/p{0}.png", "drawn/p{0}/object.png"),
}


@pytest.mark.parametrize("layout", NAME_TEMPLATES)
def test_masks_are_detected_and_paired_under_any_naming_scheme(layout, tmp_path):
    for i in range(IMAGE_COUNT):
        fields = i, int(make_rng(i).integers(2**40)), ["train", "test"][i % 2], i // 2
        save_image(tmp_path, NAME_TEMPLATES[layout][0].format(*fields), make_image(i))
        save_image(tmp_path, NAME_TEMPLATES[layout][1].format(*fields), make_disk_mask(i))
    assert_masks_match_images(dataset := load_images(tmp_path))
    assert (dataset.labels == -1).all()


@pytest.mark.parametrize(
    ("scan_template", "mask_template", "expected_group_count"),
    [
        ("volume-{0}.nii", "segmentation-{0}.nii", 6),  # LiTS
        (  # CAMUS
            "patient{1:04}/patient{1:04}_2CH_{2}.nii.gz",
            "patient{1:04}/patient{1:04}_2CH_{2}_gt.nii.gz",
            3,
        ),
        ("c{0}/brain.nii.gz", "c{0}/lesion.nii.gz", 6),
    ],
)
def test_volume_masks_are_detected_under_any_naming_scheme(
    scan_template, mask_template, expected_group_count, tmp_path
):
    for i in range(6):
        for name, volume in zip(
            (scan_template, mask_template), make_volume_and_mask(i), strict=True
        ):
            save_nifti(tmp_path, name.format(i, i // 2, ["ED", "ES"][i % 2]), volume)
    assert_masks_match_images(dataset := load_images(tmp_path), 48)
    assert len(set(dataset.groups)) == expected_group_count


def test_volumes_that_share_a_mask_are_channels(tmp_path):
    for i in range(4):
        for channel, name in enumerate(["adc", "dwi"]):
            save_nifti(tmp_path, f"s{i}_{name}.nii", make_volume_and_mask(i + 35 * channel)[0])
        save_nifti(tmp_path, f"s{i}_roi.nii", make_volume_and_mask(i)[1])
    assert_masks_match_images(dataset := load_images(tmp_path), 32)
    assert dataset.images.shape[3] == 2


@pytest.mark.parametrize("mask_template", ["drawn/{}.png", "outline_{}.png", "{}.png"])
def test_unpairable_masks_raise_an_error(mask_template, tmp_path):
    for i in range(IMAGE_COUNT):
        save_image(tmp_path, f"{i + 100}.png", make_image(i))
        save_image(tmp_path, mask_template.format(i + 500), make_disk_mask(i))
    with pytest.raises(RotsigError, match="look like masks"):
        load_images(tmp_path)


def make_line_drawing(seed):
    canvas = Image.new("L", (64, 64), 255)
    ImageDraw.Draw(canvas).line(make_rng(seed).integers(64, size=10).tolist(), width=2)
    return np.asarray(canvas)


@pytest.mark.parametrize(
    "make_first_class_image", [make_image, lambda i: make_line_drawing(i + 99)]
)
def test_line_drawings_are_not_detected_as_masks(make_first_class_image, tmp_path):
    for i in range(IMAGE_COUNT):
        save_image(tmp_path, f"first/{i}.png", make_first_class_image(i))
        save_image(tmp_path, f"sketch/{i}.png", make_line_drawing(i))
    dataset = load_images(tmp_path)
    assert (len(dataset.images), dataset.masks, dataset.summary.classes) == (
        2 * IMAGE_COUNT,
        None,
        2,
    )


def test_silhouettes_are_a_class_if_configured_or_among_many_classes(tmp_path):
    for i in range(IMAGE_COUNT):
        save_image(tmp_path, f"photo/{i}.png", make_image(i))
        save_image(tmp_path, f"silhouette/{i}.png", make_disk_mask(i))
    assert load_images(tmp_path, folders="classes").summary.classes == 2
    for i, label in np.ndindex(IMAGE_COUNT, 3):
        save_image(tmp_path, f"{'abc'[label]}/{i}.png", make_image(i + 35 * (label + 1)))
    assert load_images(tmp_path).summary.classes == 5


def test_field_of_view_mask_is_not_merged_with_vessel_mask(tmp_path):
    """Uses the layout of DRIVE's training directory."""
    for i in range(IMAGE_COUNT):
        save_image(tmp_path, f"images/{i}_training.tif", make_image(i))
        save_image(tmp_path, f"1st_manual/{i}_manual1.gif", make_disk_mask(i))
        save_image(tmp_path, f"mask/{i}_training_mask.gif", make_disk_mask(i, radius=30))
    with pytest.raises(RotsigError, match="two kinds of mask.* Name one with --masks"):
        load_images(tmp_path)
    assert_masks_match_images(dataset := load_images(tmp_path, tmp_path / "1st_manual"))
    assert dataset.summary.left_out == {"masks besides those that were named": IMAGE_COUNT}


UNIQUE_STEMS = st.lists(
    st.from_regex(r"[a-c]?\d{1,2}(_\d)?", fullmatch=True), min_size=4, unique=True
)


@given(
    UNIQUE_STEMS,
    st.sampled_from(["{}", "{}_mask", "mask_{}", "{}_obs1", "{}-gt"]),
    st.integers(0, 3),
)
def test_no_mask_is_mispaired_when_some_images_lack_masks(stems, template, unmasked_count):
    expected = {
        f"m/{template.format(stem)}.png": [f"i/{stem}.jpg"] for stem in stems[unmasked_count:]
    }
    matches = match_masks_to_images([f"i/{stem}.jpg" for stem in stems], list(expected))
    assert all(
        matches[mask] == images or len(matches[mask]) != 1 for mask, images in expected.items()
    )
    assert len(expected) < 3 or template == "mask_{}" or matches == expected


def test_mask_is_not_paired_with_image_of_another_patient():
    images = ["p1/images/1.png", "p1/images/7.png", "p2/images/1.png"]
    matches = match_masks_to_images(images, ["p1/masks/1.png", "p2/masks/1.png", "p2/masks/7.png"])
    assert list(matches.values()) == [images[:1], images[2:], []]


def write_masked_dataset(directory, make_mask, mask_template="{}.png"):
    """Write images to `directory`, with the mask `make_mask(i)` for image i."""
    for i in range(IMAGE_COUNT):
        save_image(directory, f"images/{i}.png", make_image(i))
        values = make_mask(i)
        if mask_template.endswith("tif"):
            tifffile.imwrite(prepare_path(directory, f"masks/{mask_template.format(i)}"), values)
        else:
            save_image(directory, f"masks/{mask_template.format(i)}", values)
    return directory


# A 64 x 64 grid of 2 x 2 instances with the ids 0 to 1023.
INSTANCE_IDS = np.kron(np.arange(1024).reshape(32, 32), np.ones((2, 2), int))


@pytest.mark.parametrize("instance_count", [240, 250, 255, 1000])
def test_every_instance_id_is_foreground(instance_count, tmp_path):
    ids = np.where(instance_count < INSTANCE_IDS, 0, INSTANCE_IDS).astype(
        np.uint8 if instance_count < 256 else np.uint16
    )
    np.testing.assert_array_equal(
        load_images(write_masked_dataset(tmp_path, lambda _: ids)).masks[0], ids > 0
    )


def test_every_gray_level_of_a_multiclass_mask_is_foreground(tmp_path):
    def make_mask(i):
        return (make_disk_mask(i) * (21 * (1 + INSTANCE_IDS % 32 % 12))).astype(np.uint8)

    assert_masks_match_images(load_images(write_masked_dataset(tmp_path, make_mask)))


def test_negative_id_is_background(tmp_path):
    """Sen1Floods11: -1 for no data, 0 for land, 1 for water."""

    def make_mask(i):
        return (2 * make_disk_mask(i) - make_disk_mask(i, radius=15)).astype(np.int16)

    assert_masks_match_images(load_images(write_masked_dataset(tmp_path, make_mask, "{}.tif")))


def test_color_selects_foreground_as_an_id(tmp_path):
    """DeepGlobe's land cover: blue water amid yellow fields, and no background."""

    def make_mask(i):
        return np.where(make_disk_mask(i)[..., None], [0, 0, 255], [255, 255, 0]).astype(np.uint8)

    with pytest.raises(RotsigError, match="the ids #0000ff, #ffff00"):
        load_images(write_masked_dataset(tmp_path, make_mask))
    assert_masks_match_images(load_images(tmp_path, foreground=["#0000FF"]))


def test_id_255_among_small_ids_requires_foreground_setting(tmp_path):
    """Cityscapes' training ids use 255 as the ignore index."""

    def make_mask(i):
        return np.where(make_disk_mask(i), 13, 255 * make_disk_mask(i, radius=15)).astype(np.uint8)

    with pytest.raises(RotsigError, match="0, 13, 255. 255 may be an object, or a border"):
        load_images(write_masked_dataset(tmp_path, make_mask))
    assert_masks_match_images(load_images(tmp_path, foreground=[13]))
    with pytest.raises(RotsigError, match="Every mask is empty. The masks hold the ids 0, 13, 255"):
        load_images(tmp_path, foreground=[1])


def test_foreground_setting_selects_volume_slices(tmp_path):
    """LiTS: 1 for liver, and 2 for a tumor in it."""
    for i in range(6):
        scan, liver = make_volume_and_mask(i)
        liver[..., :4] *= 2
        save_nifti(tmp_path, f"volume-{i}.nii", scan)
        save_nifti(tmp_path, f"segmentation-{i}.nii", liver.astype(float))
    assert_masks_match_images(load_images(tmp_path, foreground=[2]), 24)


@pytest.mark.parametrize("is_mask_upright", [True, False])
def test_shapes_resolve_exif_quarter_turn_on_image_only(is_mask_upright, tmp_path):
    (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
    for i in range(IMAGE_COUNT):
        mask = make_disk_mask(i, 64, 80)
        save_image(tmp_path, f"images/{i}.png", make_image(i, mask), exif=exif)
        save_image(tmp_path, f"masks/{i}.png", np.rot90(mask, -1) if is_mask_upright else mask)
    assert_masks_match_images(load_images(tmp_path))


@pytest.mark.parametrize(
    ("affine", "message"),
    [
        (np.diag([0.5, 0.5, 1, 1]), "spacing or origin"),
        (np.eye(4) + 9 * np.eye(4, k=3), "or origin"),
    ],
)
def test_mask_with_mismatched_affine_is_rejected(affine, message, tmp_path):
    for i in range(4):
        for name, volume, volume_affine in zip(
            "im", make_volume_and_mask(i), [np.eye(4), affine], strict=True
        ):
            save_nifti(tmp_path, f"{name}/{i}.nii", volume, volume_affine)
    with pytest.raises(RotsigError, match=f"i/0.nii and .*m/0.nii disagree .*{message}"):
        load_images(tmp_path)


def test_mask_with_flipped_axis_is_aligned_by_its_affine(tmp_path):
    flip_affine = np.array([[-1, 0, 0, 63], [0, 1, 0, 0], [0, 0, 1, 0], [0, 0, 0, 1.0]])
    for i in range(4):
        scan, mask = make_volume_and_mask(i)
        save_nifti(tmp_path, f"{i}.nii", scan)
        save_nifti(tmp_path, f"{i}_seg.nii", mask[::-1], flip_affine)
    assert_masks_match_images(load_images(tmp_path), 32)


def test_2d_nifti_pixel_aspect_ratio_is_applied(tmp_path):
    """CAMUS has pixels with an aspect ratio of 2:1."""
    for i in range(IMAGE_COUNT):
        for name, volume in zip(["", "_gt"], make_volume_and_mask(i, 1), strict=True):
            affine = np.diag([0.308, 0.154, 1, 1])
            save_nifti(tmp_path, f"patient{i:04}/ED{name}.nii.gz", volume[::2, :, 0], affine)
    mask = load_images(tmp_path).masks[0]
    assert mask.any(axis=0).sum() == pytest.approx(mask.any(axis=1).sum(), abs=2)


@given(st.integers(40, 300), st.integers(40, 300), st.floats(0.5, 2), st.integers(48, 96))
def test_letterbox_covers_the_image_and_preserves_aspect_ratio(
    height, width, pixel_aspect_ratio, size
):
    window = compute_resize_window((height, width), pixel_aspect_ratio, size, True)
    assert window.source_shape[0] >= height - 1e-6
    assert window.source_shape[1] >= width - 1e-6
    y, x = np.indices((height, width)) - np.array([height - 1, width - 1])[:, None, None] / 2
    circle = resize_mask(
        np.hypot(y * pixel_aspect_ratio, x) < min(height * pixel_aspect_ratio, width) / 2.2, window
    )
    assert circle.shape == (size, size)
    assert circle.any(axis=0).sum() == pytest.approx(circle.any(axis=1).sum(), abs=2)


def test_one_mask_outside_center_crop_letterboxes_every_image(tmp_path):
    """Kvasir-SEG has frames with a polyp at the edge."""
    for i in range(IMAGE_COUNT):
        mask = make_disk_mask(i, 64, 128, center=(32, 64))
        save_image(tmp_path, f"images/{i:02}.png", make_image(i, mask))
        save_image(tmp_path, f"masks/{i:02}.png", mask)
    assert load_images(tmp_path).masks.mean() == pytest.approx(make_disk_mask(0).mean())
    save_image(
        tmp_path, f"masks/{IMAGE_COUNT - 1}.png", make_disk_mask(0, 64, 128, center=(32, 14))
    )
    dataset = load_images(tmp_path)
    assert dataset.masks.mean(axis=(1, 2)) == pytest.approx(make_disk_mask(0).mean() / 4, rel=0.06)
    assert not dataset.images[:, :16].any()
