"""Synthetic TIFF datasets that are easy to misread. See dataset_layouts.py for conventions."""

import numpy as np
import tifffile

from dataset_layouts import (
    IMAGE_COUNT,
    IMAGE_SIZE,
    make_image,
    make_rng,
    prepare_path,
)


def _write_multiband_tiffs(directory, band_count, dtype, scale=10, **options):
    """Write TIFFs whose bands have the relative brightness 1, 1/2, 1/3 and so on."""
    for index in range(IMAGE_COUNT):
        planes = [make_image(index + 35 * band)[..., 0] // (band + 1) for band in range(band_count)]
        bands = (np.dstack(planes).astype(float) * scale).astype(dtype)
        if options.get("planarconfig") == "separate":
            bands = np.moveaxis(bands, 2, 0)
        tifffile.imwrite(prepare_path(directory, f"{index:02}.tif"), bands, **options)
    return directory, None


def write_float_tiffs_across_one(directory):
    """Write float reflectances from 0 to 0.9; every second tile has one pixel of 1.05.

    Expected: all tiles have approximately the same brightness.
    """
    for index in range(IMAGE_COUNT):
        values = make_rng(index).uniform(0, 0.9, (IMAGE_SIZE, IMAGE_SIZE)).astype("f4")
        values[0, 0] = 1.05 if index % 2 else 0.5
        tifffile.imwrite(prepare_path(directory, f"{index:02}.tif"), values)
    return directory, None


def write_float_tiffs_with_nodata(directory):
    """Write elevations of 300 to 400; every second tile has a corner of GDAL nodata (-9999).

    Expected: every tile keeps its contrast, or the files are rejected.
    """
    for index in range(IMAGE_COUNT):
        values = make_rng(index).uniform(300, 400, (IMAGE_SIZE, IMAGE_SIZE)).astype("f4")
        values[:4, :4] = -9999 if index % 2 else 350
        tifffile.imwrite(
            prepare_path(directory, f"{index:02}.tif"), values, extratags=[(42113, "s", 0, "-9999")]
        )
    return directory, None


def write_band_interleaved_tiffs(directory):
    """Write three different 16-bit bands as separate planes, tagged grayscale, LZW-compressed.

    Expected: three different channels, or an error; never only the first band.
    """
    options = {"photometric": "minisblack", "planarconfig": "separate", "compression": "lzw"}
    return _write_multiband_tiffs(directory, 3, "u2", **options)


def write_four_band_tiffs(directory):
    """Write 8-bit RGB and near infrared, the latter tagged as alpha, as GDAL does by default.

    Expected: the stored colors (mean 83), not composited over white.
    """
    for index in range(IMAGE_COUNT):
        infrared = make_rng(index + 99).integers(20, 120, (IMAGE_SIZE, IMAGE_SIZE, 1), dtype="u1")
        bands = np.dstack([make_image(index), infrared])
        tifffile.imwrite(
            prepare_path(directory, f"{index:02}.tif"), bands, photometric="rgb", extrasamples=[2]
        )
    return directory, None


def write_float64_tiffs(directory):
    """Write grayscale TIFFs in float64, NumPy's default dtype.

    Expected: the intensity range is 0 to 1.
    """
    for index in range(IMAGE_COUNT):
        tifffile.imwrite(
            prepare_path(directory, f"{index:02}.tif"), make_image(index)[..., 0] / 255
        )
    return directory, None


def write_three_band_16_bit_tiffs(directory):
    """Write three 16-bit bands tagged as grayscale, as GDAL does.

    Expected: three channels.
    """
    return _write_multiband_tiffs(
        directory, 3, "u2", photometric="minisblack", planarconfig="contig"
    )
