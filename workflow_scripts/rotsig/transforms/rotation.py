"""The upright and rotated views of a batch of images."""

import torch
from torch import Tensor
from torch.nn.functional import embedding_bag

from rotsig.settings.shared import RotationConfig
from rotsig.transforms.geometry import (
    VisibilityFunction,
    compute_centered_coordinates,
    compute_rotation_taps,
)
from rotsig.transforms.indexing import select_rows


def rotate_images(images: Tensor, source_indices: Tensor, weights: Tensor) -> Tensor:
    """Resample (batch, size, size, channels) `images` with taps from `compute_rotation_taps`."""
    batch_size, size, _, channels = images.shape
    pixel_rows = images.flatten(1, 2).transpose(0, 1).flatten(1)  # (pixels, batch * channels)
    rotated = embedding_bag(source_indices, pixel_rows, mode="sum", per_sample_weights=weights)
    return rotated.view(size, size, batch_size, channels).permute(2, 0, 1, 3).contiguous()


class RotatedView:
    """A dataset's images, rotated by one angle and normalized on demand.

    `images` is (count, size, size, channels) uint8. The taps are computed once per angle and
    applied per batch, so no rotated copy of the dataset is stored. `set_angle` updates them in
    place, so a captured CUDA graph uses the new angle. The output is on `device`, which defaults
    to the device of `images`.
    """

    def __init__(
        self,
        images: Tensor,
        rotation: RotationConfig,
        mean: Tensor,
        std: Tensor,
        device: torch.device | None = None,
    ) -> None:
        self.images, self.rotation, self.device = images, rotation, device or images.device
        self.image_size = images.shape[1]
        self.scale = (1 / (255 * std)).to(self.device)
        self.shift = ((rotation.fill_gray_level / 255 - mean) / std).to(self.device)
        taps = compute_rotation_taps(self.image_size, 0, rotation.interpolation)
        self.source_indices, self.source_weights = (
            torch.from_numpy(array).to(self.device) for array in taps
        )

    def set_angle(self, angle: float, is_visible: VisibilityFunction | None = None) -> None:
        """Set `angle` in degrees. Pixels for which `is_visible` is False get the fill color."""
        source_indices, weights = compute_rotation_taps(
            self.image_size, angle, self.rotation.interpolation, self.rotation.uses_reflection
        )
        if is_visible:
            weights *= is_visible(*compute_centered_coordinates(self.image_size))[:, None]
        self.source_indices.copy_(torch.from_numpy(source_indices))
        self.source_weights.copy_(torch.from_numpy(weights))

    def __call__(self, indices: Tensor) -> Tensor:
        """Return the images at `indices`, rotated and normalized: (batch, channels, size, size)."""
        pixels = self._rotate_relative_to_fill(indices)
        return torch.addcmul(self.shift, pixels, self.scale).permute(0, 3, 1, 2)

    def get_pixels(self, indices: Tensor) -> Tensor:
        """Return the rotated images at `indices` in [0, 255], as (batch, size, size, channels)."""
        return self._rotate_relative_to_fill(indices) + self.rotation.fill_gray_level

    def _rotate_relative_to_fill(self, indices: Tensor) -> Tensor:
        """Subtract the fill gray level and rotate, so that pixels without a source are zero."""
        images = select_rows(self.images, indices).float() - self.rotation.fill_gray_level
        return rotate_images(images, self.source_indices, self.source_weights)
