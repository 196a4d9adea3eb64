"""Grouping of copies by content, and of no images that merely look alike."""

import io

import numpy as np
import pytest
import skimage.data
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy.fft import dctn
from sklearn.datasets import load_digits

import rotsig
from dataset_layouts import make_image, save_image
from public_layouts.pixels import generate_pixels, resize_pixels, scale_brightness
from rotsig.data.preprocessing.copies import group_copies
from rotsig.data.preprocessing.descriptors import (
    compute_dct_coefficients,
    compute_invariant_features,
    compute_pairwise_similarities,
    create_descriptors,
)
from study_harness import make_photo_tiles


def describe_images(images):
    return create_descriptors(b"".join(compute_dct_coefficients(np.atleast_3d(x)) for x in images))


def list_orientations(pixels):
    return [np.rot90(view, count) for view in (pixels, pixels[::-1]) for count in range(4)]


def encode_jpeg(pixels, quality):
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", quality=quality)
    return np.asarray(Image.open(file))


def augment_image(pixels, rng):
    oriented = np.ascontiguousarray(list_orientations(pixels)[rng.integers(8)])
    resized = resize_pixels(oriented, rng.integers(40, 100))
    return encode_jpeg(scale_brightness(resized, rng.uniform(0.7, 1.2)), int(rng.integers(70, 95)))


@pytest.mark.parametrize("shape", [(20, 31), (300, 200)])
def test_coefficients_equal_scipys_dct(shape):
    pixels = np.random.default_rng(0).integers(256, size=(*shape, 1), dtype=np.uint8)
    coefficients = np.frombuffer(compute_dct_coefficients(pixels), np.float32).reshape(12, 12)
    expected = dctn(pixels[..., 0].astype(float))[:12, :12] / (4 * pixels.size)
    np.testing.assert_allclose(coefficients, expected, atol=1e-3)


@given(st.integers(0, 999))
def test_similarity_is_the_maximum_over_the_orientations_of_the_pixels(seed):
    first, second = generate_pixels(seed)[:50], generate_pixels(seed + 1)
    descriptors = describe_images([first, *list_orientations(second)])
    similarities = compute_pairwise_similarities(descriptors)
    expected = max(0, np.einsum("ij,nij->n", descriptors[0], descriptors[1:]).max())
    np.testing.assert_allclose(similarities[0, 1:], expected, atol=1e-4)
    np.testing.assert_allclose(similarities[1:, 1:], 1, atol=1e-4)
    assert np.ptp(compute_invariant_features(descriptors)[1:], axis=0).max() < 1e-4


@pytest.mark.parametrize(("source_count", "copy_count"), [(5, 4), (40, 2), (30, 12), (700, 3)])
def test_augmented_copies_are_grouped_by_source(source_count, copy_count):
    rng = np.random.default_rng(0)
    sources = rng.permutation(np.repeat(range(source_count), copy_count))
    groups = group_copies(describe_images(augment_image(generate_pixels(i), rng) for i in sources))
    assert len(set(groups)) == len(set(zip(groups, sources, strict=True))) == source_count


def test_few_copies_are_found_among_many_photographs():
    tiles, rng = make_photo_tiles(60, 40), np.random.default_rng(0)
    others = map(generate_pixels, range(1500))
    images = [*tiles, *(augment_image(tile, rng) for tile in tiles[:10]), *others]
    groups = group_copies(describe_images(images))
    np.testing.assert_array_equal(groups[60:70], groups[:10])
    assert len(set(groups)) == len(images) - 10


def make_digits(rng):
    return list((15 * load_digits().images).astype(np.uint8))


def make_ones(rng):
    digits = load_digits()
    ones = (15 * digits.images[digits.target == 1]).astype(np.uint8)
    return [resize_pixels(pixels, 28) for pixels in ones]


def make_sea(rng):
    """Return tiles of one color, with a faint gradient and sensor noise."""
    gradients = np.einsum("nk,kij->nij", rng.normal(0, 0.03, (400, 2)), np.indices((64, 64)))
    tiles = gradients[..., None] + (30, 60, 90) + rng.normal(0, 1, (400, 64, 64, 3))
    return [encode_jpeg(tile.round().astype(np.uint8), 90) for tile in tiles]


def make_fixed_camera_images(rng):
    """Return 8 products under a fixed camera, each with 40 items that differ in their details."""
    return [
        (0.8 * generate_pixels(index % 8) + 0.2 * generate_pixels(100 + index)).astype(np.uint8)
        for index in range(320)
    ]


def make_panning_frames(rng):
    return [skimage.data.chelsea()[:128, left : left + 128] for left in range(0, 300, 2)]


def make_noisy_disks(rng):
    """Return disks at 35 positions, several times each, with independent noise."""
    return list(map(make_image, range(100)))


def make_constant_images(rng):
    return [np.full((32, 32), level, np.uint8) for level in range(100)]


@pytest.mark.parametrize(
    "make_images",
    [
        make_digits,
        make_ones,
        make_sea,
        make_fixed_camera_images,
        make_panning_frames,
        make_noisy_disks,
        make_constant_images,
    ],
)
def test_look_alikes_are_not_grouped(make_images):
    images = make_images(np.random.default_rng(0))
    assert len(set(group_copies(describe_images(images)))) == len(images)


@pytest.mark.parametrize("make_images", [make_ones, make_panning_frames])
def test_turned_copies_of_look_alikes_are_grouped_by_source(make_images):
    images = [encode_jpeg(np.rot90(x, count), 90) for x in make_images(None) for count in range(4)]
    groups = group_copies(describe_images(images)).reshape(-1, 4)
    assert (groups == groups[:, :1]).all()
    assert np.bincount(groups.ravel()).max() <= 32


def test_groups_do_not_depend_on_the_image_size_and_the_summary_states_them(tmp_path):
    for index in range(60):
        pixels = generate_pixels(index // 2)[:40]  # A center crop differs from the whole image.
        save_image(tmp_path, f"{index:02}.jpg", np.rot90(pixels, index % 2))
    small, large = (rotsig.load_images(tmp_path, image_size=size) for size in (8, 96))
    assert small.groups.tolist() == large.groups.tolist() == [index // 2 for index in range(60)]
    assert dict(small.summary.format_rows())["Groups"].startswith("30, from copies of the same")
    assert "30 groups" in small.summary.brief()


@pytest.mark.parametrize(("linked_count", "expected_count"), [(1, 10), (9, 11)])
def test_single_copies_link_patients_but_do_not_chain_all(linked_count, expected_count, tmp_path):
    """The last of 12 patients duplicates the first, and some share one image with the next."""
    for patient, index in np.ndindex(12, 10):
        is_shared = index == 0 and 1 < patient <= 1 + linked_count
        seed = 10 * (patient % 11) + index - is_shared
        pixels = np.rot90(generate_pixels(seed), patient)
        save_image(tmp_path, f"patient{patient:02}/{index}.jpg", pixels, quality=80 + patient)
    groups = rotsig.load_images(tmp_path).groups
    assert (len(set(groups)), groups[-1]) == (expected_count, groups[0])
