"""Small test images, and functions that save them in many lossless file formats."""

import imagecodecs
import numpy as np
from PIL import ExifTags, Image

from study_harness import make_photo_tiles

COLOR_TILES = make_photo_tiles(24, 40)[:, :36]  # not square, and larger than the preprocessed size
GRAY_TILES = COLOR_TILES[..., 1].copy()
GRAY_TILES[0] //= 16  # a dark image must stay dark
RECTANGLE_MASK = np.pad(np.ones((16, 24), np.uint8), [(8, 12), (8, 8)])


def save_images(directory, images, save=None, name_template="{:03}.png"):
    """Call `save(pixels, path)` for each of `images` (default: PNG), and return `directory`."""
    for index, pixels in enumerate(images):
        (path := directory / name_template.format(index)).parent.mkdir(parents=True, exist_ok=True)
        (save or make_pillow_saver(None))(pixels, path)
    return directory


def make_pillow_saver(mode, file_format="PNG", **options):
    """Return a function that saves pixels in the Pillow `mode` (None: unchanged)."""
    return lambda pixels, path: (
        Image.fromarray(pixels).convert(mode).save(path, file_format, **options)
    )


def make_16_bit_saver(scale, encode=imagecodecs.png_encode, **options):
    """Return a function that saves pixels, multiplied by `scale`, as 16-bit integers."""

    def save(pixels, path):
        path.write_bytes(encode((pixels * float(scale)).round().astype(np.uint16), **options))

    return save


def save_with_inverted_palette(pixels, path):
    image = Image.fromarray(255 - pixels)
    image.putpalette([255 - level for level in range(256) for _ in "rgb"])
    image.save(path, "PNG")


def save_with_color_palette(ids, path):
    image = Image.fromarray(ids)
    image.putpalette([68, 1, 84, 253, 231, 37])
    image.save(path, "PNG")


def make_exif_saver(file_format):
    """Return a function that saves pixels rotated, with the EXIF tag that restores them."""

    def save(pixels, path):
        (exif := Image.Exif())[ExifTags.Base.Orientation] = 6
        Image.fromarray(np.rot90(pixels)).save(path, file_format, exif=exif)

    return save


COLOR_SAVERS = {
    "bmp": make_pillow_saver(None, "BMP"),
    "webp": make_pillow_saver(None, "WEBP", lossless=True),
    "lzw": make_pillow_saver(None, "TIFF", compression="tiff_lzw"),
    "rgba": make_pillow_saver("RGBA"),
    "cmyk": make_pillow_saver("CMYK", "TIFF"),
    "exif png": make_exif_saver("PNG"),
    "exif tiff": make_exif_saver("TIFF"),
    "16-bit png": make_16_bit_saver(257),
    "12-bit png": make_16_bit_saver(16),
    "12-bit tiff": make_16_bit_saver(4095 / 255, imagecodecs.tiff_encode, photometric="rgb"),
}
GRAY_SAVERS = {
    "rgb": make_pillow_saver("RGB"),
    "gray and alpha": make_pillow_saver("LA"),
    "inverted palette": save_with_inverted_palette,
    "16-bit": make_16_bit_saver(257),
    "16-bit shifted": make_16_bit_saver(256, imagecodecs.tiff_encode),
    "12-bit": make_16_bit_saver(4095 / 255),
    "10-bit": make_16_bit_saver(1023 / 255),
    "float": lambda pixels, path: Image.fromarray(pixels / np.float32(255)).save(path, "TIFF"),
}
