"""AugmentedView under each policy, compared with the torchvision code that rotsig prints."""

import pytest
import torch
from scipy.stats import ks_2samp

from rotsig.experiments.policies.torchvision_code import format_torchvision_code
from rotsig.settings.policies import AugmentationConfig, RotationPolicy
from rotsig.transforms.augmentation import AugmentedView

IMAGE_SIZE, VIEW_COUNT = 48, 400
_Y, _X = torch.meshgrid(*[torch.linspace(40, 160, IMAGE_SIZE)] * 2, indexing="ij")
# Red and green encode a pixel's source x and y. The constant blue shows the brightness factor.
GRADIENT_IMAGE = torch.stack([_X, _Y, torch.full_like(_X, 100)], dim=2).round().byte()


def sample_training_views(policy, augment, image=GRADIENT_IMAGE):
    """Sample VIEW_COUNT views of `image` with AugmentedView, on a scale of 0 to 255."""
    torch.manual_seed(0)
    augmented_view = AugmentedView(image[None], augment, torch.zeros(3), torch.full((3,), 1 / 255))
    augmented_view.set_policy(RotationPolicy.from_name(policy))
    return augmented_view(torch.zeros(VIEW_COUNT, dtype=torch.long))


def sample_torchvision_views(policy, augment):
    """Sample VIEW_COUNT views of GRADIENT_IMAGE by executing the generated torchvision code."""
    torch.manual_seed(1)
    namespace = {}
    exec(format_torchvision_code(RotationPolicy.from_name(policy), augment, IMAGE_SIZE), namespace)
    transform = namespace["augment"]
    return torch.stack(
        [255 * transform(GRADIENT_IMAGE.permute(2, 0, 1) / 255) for _ in range(VIEW_COUNT)]
    )


def measure_view_parameters(views):
    """Return each view's quantized rotation, scale, flip, position and brightness at its center."""
    center = views[:, :, 18:30, 18:30]
    x_gradient, y_gradient = (center.diff(dim=axis).mean(dim=(2, 3))[:, :2] for axis in (3, 2))
    determinant = x_gradient[:, 0] * y_gradient[:, 1] - x_gradient[:, 1] * y_gradient[:, 0]
    angle_bin = (
        (torch.atan2(x_gradient[:, 1], x_gradient[:, 0]) + 0.3)
        .remainder(2 * torch.pi)
        .mul(3)
        .round()
    )
    return (
        angle_bin,
        determinant.abs().round(decimals=1),
        determinant.sign(),
        *center.mean(dim=(2, 3)).round().T,
    )


@pytest.mark.parametrize("policy", ["none", 45, "quarter_turns", 180])
@pytest.mark.parametrize(("jitter", "flip"), [(0, False), (0.3, True)])
def test_torchvision_code_has_the_same_view_distribution_as_training(policy, jitter, flip):
    augment = AugmentationConfig(crop=0.4, jitter=jitter, flip=flip)
    statistics = (
        measure_view_parameters(sample_views(policy, augment))
        for sample_views in (sample_training_views, sample_torchvision_views)
    )
    for training_values, torchvision_values in zip(*statistics, strict=True):
        assert ks_2samp(training_values, torchvision_values, method="asymp").pvalue > 0.001


@pytest.mark.parametrize("sample_views", [sample_training_views, sample_torchvision_views])
@pytest.mark.parametrize(
    ("policy", "max_degrees", "orientations"),
    [("none", 0, {0}), (15, 15, {0}), (40, 40, {0}), ("quarter_turns", 0, {0, 1, 2, 3})],
)
def test_training_and_torchvision_code_rotate_as_the_policy_describes(
    sample_views, policy, max_degrees, orientations
):
    views = sample_views(policy, AugmentationConfig(crop=1, jitter=0, flip=False))
    red_gradient, green_gradient = views[:, :2, 18:30, 18:30].diff().mean(dim=(2, 3)).T
    degrees = torch.atan2(green_gradient, red_gradient).rad2deg()
    quarter_turns = (degrees / 90).round()
    offsets = degrees - 90 * quarter_turns
    assert set(quarter_turns.remainder(4).tolist()) == orientations
    quantiles = offsets.quantile(torch.tensor([0, 0.5, 1])).tolist()
    assert quantiles == pytest.approx([-max_degrees, 0, max_degrees], abs=1 + max_degrees / 10)


def test_quarter_turn_policy_gives_all_four_rot90_rotations():
    views = sample_training_views("quarter_turns", AugmentationConfig(crop=1, jitter=0, flip=False))
    rotations = torch.stack([GRADIENT_IMAGE.permute(2, 0, 1).rot90(k, (1, 2)) for k in range(4)])
    errors, rotation_indices = (views[:, None] - rotations).abs().amax(dim=(2, 3, 4)).min(dim=1)
    assert errors.max() < 0.01
    assert rotation_indices.bincount().min() > VIEW_COUNT / 6


def test_no_view_has_an_empty_corner():
    assert sample_training_views(180, AugmentationConfig(crop=1, jitter=0, flip=False)).min() > 39.9


def test_every_policy_gets_the_same_jitter_from_one_seed():
    constant_image, augment = (
        torch.full_like(GRADIENT_IMAGE, 90),
        AugmentationConfig(crop=0.4, jitter=0.3, flip=True),
    )
    torch.testing.assert_close(
        sample_training_views("none", augment, constant_image),
        sample_training_views(180, augment, constant_image),
    )
