"""Random rotations, crops and jitter, on whole batches of images."""

import math

import torch
from torch import Tensor
from torch.nn.functional import affine_grid, grid_sample

from rotsig.settings.policies import AugmentationConfig, RotationPolicy
from rotsig.transforms.indexing import select_rows

_RGB_LUMINANCE_WEIGHTS = 0.2989, 0.587, 0.114


class AugmentedView:
    """Normalized (batch, channels, size, size) views of (count, size, size, channels) uint8 images.

    Each image is rotated, cropped to a square and flipped in one resampling, with reflection
    padding. Every policy consumes the same random numbers, so one seed gives all policies the same
    crops and jitter. The views are on `device`, by default that of `images`.
    """

    def __init__(
        self,
        images: Tensor,
        settings: AugmentationConfig,
        mean: Tensor,
        std: Tensor,
        device: torch.device | None = None,
    ) -> None:
        device = device or images.device
        self.images, self.settings, channels = images, settings, images.shape[3]
        luminance_weights = (
            torch.tensor(_RGB_LUMINANCE_WEIGHTS)
            if channels == 3
            else torch.full((channels,), 1 / channels)
        )
        self.mean, self.std, self.luminance_weights = (
            tensor.to(device)[:, None, None] for tensor in (mean, std, luminance_weights)
        )
        self.max_radians, self.step_radians, self.orientation_count = torch.zeros(3, device=device)

    def set_policy(self, policy: RotationPolicy) -> None:
        """Set the rotation policy in place, so that a captured step uses the new values."""
        self.max_radians.fill_(math.radians(policy.max_degrees))
        self.step_radians.fill_(math.radians(policy.step_degrees))
        self.orientation_count.fill_(policy.orientation_count)

    def __call__(self, indices: Tensor) -> Tensor:
        """Return one random view of each image at `indices`."""
        images = select_rows(self.images, indices).permute(0, 3, 1, 2) / 255
        samples = torch.rand(7, len(indices), device=indices.device)
        matrices = self._build_affine_matrices(*samples[:5])
        grid = affine_grid(matrices, list(images.shape), align_corners=False)
        views = grid_sample(images, grid, padding_mode="reflection", align_corners=False)
        jitter_factors = 1 + self.settings.jitter * (2 * samples[5:] - 1)
        brightness, contrast = jitter_factors[..., None, None, None]
        views = (views * brightness).clamp(max=1)
        mean_luminance = (
            (views * self.luminance_weights).sum(dim=1, keepdim=True).mean(dim=(2, 3), keepdim=True)
        )
        views = torch.lerp(mean_luminance, views, contrast).clamp(0, 1)
        return ((views - self.mean) / self.std).contiguous(memory_format=torch.channels_last)

    def _build_affine_matrices(
        self,
        angle_sample: Tensor,
        area_sample: Tensor,
        x_sample: Tensor,
        y_sample: Tensor,
        flip_sample: Tensor,
    ) -> Tensor:
        """Return (batch, 2, 3) matrices from view to image coordinates, both in [-1, 1].

        Each argument holds one uniform sample in [0, 1) per image.
        """
        orientation_index = (self.orientation_count * angle_sample).floor()
        angle = (2 * angle_sample - 1) * self.max_radians + orientation_index * self.step_radians
        scale = (1 - (1 - self.settings.crop) * area_sample).sqrt()
        x_scale = torch.where(flip_sample < 0.5 * self.settings.flip, -scale, scale)
        x_shift, y_shift = (2 * x_sample - 1) * (1 - scale), (2 * y_sample - 1) * (1 - scale)
        zero = torch.zeros_like(scale)
        crop = torch.stack([x_scale, zero, x_shift, zero, scale, y_shift], dim=1).view(-1, 2, 3)
        cos, sin = angle.cos(), angle.sin()
        return torch.stack([cos, -sin, sin, cos], dim=1).view(-1, 2, 2) @ crop
