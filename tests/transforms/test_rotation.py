"""`RotatedView`, checked against torch, torchvision and SciPy."""

from io import BytesIO

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from scipy import ndimage
from torchvision.transforms import InterpolationMode
from torchvision.transforms.functional import rotate

from rotsig.controls.standard import DISC_CONTROL
from rotsig.experiments.signatures.example_pairs import render_example_pairs
from rotsig.settings.shared import RotationConfig
from rotsig.transforms.rotation import RotatedView


def rotate_random_images(size, angle, disc=False, interpolation="bilinear", fill=0):
    """Return three random images and their rotated views, both channels-first in [0, 255]."""
    generator = torch.Generator().manual_seed(0)
    images = torch.randint(1, 256, (3, size, size, 3), dtype=torch.uint8, generator=generator)
    rotation = RotationConfig(interpolation=interpolation, fill=fill)
    view = RotatedView(images, rotation, torch.zeros(3), torch.full((3,), 1 / 255))
    view.set_angle(angle, DISC_CONTROL.transform if disc else None)
    return images.permute(0, 3, 1, 2).float(), view(torch.arange(3))


@pytest.mark.parametrize("size", [32, 33, 48])
@pytest.mark.parametrize("quarter_turns", range(5))
def test_quarter_turn_equals_rot90(size, quarter_turns):
    images, actual = rotate_random_images(size, 90 * quarter_turns)
    assert torch.equal(actual, images.rot90(quarter_turns, (2, 3)))


@given(st.floats(0, 360), st.sampled_from([32, 45]))
def test_bilinear_rotation_matches_torchvision(angle, size):
    images, actual = rotate_random_images(size, angle)
    assert (actual - rotate(images, angle, InterpolationMode.BILINEAR)).abs().max() < 0.01


def test_nearest_rotation_with_fill_matches_torchvision():
    images, actual = rotate_random_images(32, 17, interpolation="nearest", fill=200)
    assert (actual - rotate(images, 17, InterpolationMode.NEAREST, fill=200)).abs().max() < 1e-3


@given(st.floats(0, 360))
def test_reflected_corners_match_scipy(angle):
    images, actual = rotate_random_images(32, angle, fill="reflect")
    expected = ndimage.rotate(images, angle, (3, 2), reshape=False, order=1, mode="reflect")
    assert np.abs(actual.numpy() - expected).max() < 0.01


@given(st.floats(0, 360))
def test_disc_mask_is_identical_at_every_angle(angle):
    (_, upright), (_, rotated) = (
        rotate_random_images(32, 0, disc=True),
        rotate_random_images(32, angle, disc=True),
    )
    assert torch.equal(upright >= 0.999, rotated >= 0.999)
    assert (upright > 0).float().mean() == pytest.approx(torch.pi / 4 * (31 / 32) ** 2, abs=0.02)


def test_report_example_pairs_match_the_training_views():
    images, actual = rotate_random_images(72, 20, fill=90)
    rotation = {"interpolation": "bilinear", "fill": 90}
    encoded_image = render_example_pairs(images.permute(0, 2, 3, 1).byte().numpy(), rotation)
    image_grid = Image.open(BytesIO(encoded_image))
    rendered = torch.tensor(np.asarray(image_grid)[:72, 81:153, :3]).permute(2, 0, 1)
    assert (rendered - actual[1]).abs().max() < 0.51
