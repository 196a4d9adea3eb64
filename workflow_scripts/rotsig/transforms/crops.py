"""Batched random crops and horizontal flips."""

import torch
from torch import Tensor

from rotsig.transforms.indexing import select_rows


def crop_images(
    images: Tensor, top: Tensor, left: Tensor, crop_size: int, flip_mask: Tensor | None = None
) -> Tensor:
    """Crop each of the (batch, height, width, channels) `images` at its `top` and `left` offsets.

    The crops are `crop_size` pixels square, and flipped horizontally where `flip_mask` is True.
    """
    offsets = torch.arange(crop_size, device=images.device)
    column_offsets = (
        offsets
        if flip_mask is None
        else torch.where(flip_mask[:, None], crop_size - 1 - offsets, offsets)
    )
    image_indices = torch.arange(len(images), device=images.device)[:, None, None]
    rows = (top[:, None] + offsets)[:, :, None]
    columns = (left[:, None] + column_offsets)[:, None, :]
    return images[image_indices, rows, columns]


class CroppedView:
    """Square crops of (count, size, size, channels) uint8 `images`, scaled to [-1, 1].

    The crops are on `device`, which defaults to the device of `images`.
    """

    def __init__(
        self, images: Tensor, crop_size: int, random_flip: bool, device: torch.device | None = None
    ) -> None:
        self.device = device or images.device
        self.images, self.crop_size, self.random_flip = images, crop_size, random_flip
        self.max_offset, self.channels = images.shape[1] - crop_size, images.shape[3]

    def __call__(self, indices: Tensor, augment: bool) -> Tensor:
        """Return (batch, channels, crop_size, crop_size) crops of the images at `indices`.

        With `augment`, crops are random, and flipped at random if `random_flip` is set. Otherwise
        they are center crops.
        """
        images = select_rows(self.images, indices)
        if augment:
            top, left = torch.randint(self.max_offset + 1, (2, len(indices)), device=indices.device)
            flip_mask = torch.rand(len(indices), device=indices.device) < 0.5 * self.random_flip
            images = crop_images(images, top, left, self.crop_size, flip_mask)
        else:
            center = slice(self.max_offset // 2, self.max_offset // 2 + self.crop_size)
            images = images[:, center, center]
        return (images.float() / 127.5 - 1).permute(0, 3, 1, 2)
