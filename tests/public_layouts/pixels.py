"""Seeded synthetic images, and the transforms that offline augmentation applies to them."""

import numpy as np
from PIL import Image

IMAGE_SIZE = 64


def generate_pixels(seed):
    """Return a 64 x 64 x 3 uint8 image: a bicubic enlargement of a 6 x 6 grid, plus noise."""
    rng = np.random.default_rng(seed)
    enlarged = resize_pixels(rng.integers(0, 256, (6, 6, 3), dtype=np.uint8), IMAGE_SIZE)
    return (enlarged + rng.normal(0, 3, enlarged.shape)).round().clip(0, 255).astype(np.uint8)


def resize_pixels(pixels, size):
    return np.asarray(Image.fromarray(pixels).resize((size, size), Image.Resampling.BICUBIC))


def convert_to_gray(pixels):
    """Return `pixels` with the first channel repeated in all three."""
    return np.repeat(pixels[..., :1], 3, axis=2)


def mirror_pixels(pixels, axis_bits):
    """Mirror left to right if bit 0 of `axis_bits` is set, and top to bottom if bit 1 is set."""
    return pixels[:: -1 if axis_bits & 2 else 1, :: -1 if axis_bits & 1 else 1]


def scale_brightness(pixels, factor):
    return (pixels * float(factor)).round().clip(0, 255).astype(np.uint8)


def rotate_pixels(pixels, degrees):
    """Rotate `pixels` counterclockwise, and fill the corners with black."""
    return np.asarray(Image.fromarray(pixels).rotate(degrees, Image.Resampling.BICUBIC))


def crop_pixels(pixels, size, rng=None):
    """Crop `size` px at a random offset, or centered if `rng` is None, and enlarge to 64 px."""
    margin = IMAGE_SIZE - size
    top, left = (rng.randint(0, margin) if rng else margin // 2 for _ in range(2))
    return resize_pixels(pixels[top : top + size, left : left + size], IMAGE_SIZE)
