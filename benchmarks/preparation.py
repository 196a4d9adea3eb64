"""Time and peak memory of preparing ever larger directories of generated files.

python -m benchmarks.preparation [--kind jpeg|masks|tiff|dicom ...] [COUNT ...]
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pydicom
import skimage.data
import tifffile
from PIL import Image

INPUT_SIZE_PIXELS = 128
OUTPUT_SIZE_PIXELS = 64
PREPROCESS_SCRIPT = f"""
import sys
from pathlib import Path
from rotsig.config.loading import load_source_config
from rotsig.data.preprocessing.writer import preprocess_dataset
from rotsig.data.preprocessed import PreprocessingConfig
from rotsig.data.sources import LocalSource
dataset_index = LocalSource("timed", load_source_config({{"images": sys.argv[1]}})).build_index()
config = PreprocessingConfig(image_size={OUTPUT_SIZE_PIXELS}, max_images=None)
preprocess_dataset(dataset_index, config, Path(sys.argv[2]))
"""


def write_jpeg(directory: Path, index: int, pixels: np.ndarray) -> None:
    Image.fromarray(pixels).save(
        _create_parent_directory(directory / f"class {index % 100}" / f"{index}.jpg")
    )


def write_jpeg_and_mask(directory: Path, index: int, pixels: np.ndarray) -> None:
    Image.fromarray(pixels).save(_create_parent_directory(directory / "images" / f"{index}.jpg"))
    mask = np.hypot(*(np.indices((INPUT_SIZE_PIXELS, INPUT_SIZE_PIXELS)) - 40 - index % 40)) < 30
    Image.fromarray(mask * np.uint8(255)).save(
        _create_parent_directory(directory / "masks" / f"{index}.png")
    )


def write_tiff(directory: Path, index: int, pixels: np.ndarray) -> None:
    """Write three float bands, whose range grows with `index` to force a second decoding pass."""
    path = _create_parent_directory(directory / f"class {index % 100}" / f"{index}.tif")
    tifffile.imwrite(path, pixels * np.float32(7 + index / 1e4) - 100, photometric="rgb")


def write_dicom(directory: Path, index: int, pixels: np.ndarray) -> None:
    """Write a 12-bit CT slice. Every 50 consecutive slices belong to one patient."""
    file = pydicom.Dataset()
    file.SOPClassUID, file.SOPInstanceUID = pydicom.uid.CTImageStorage, pydicom.uid.generate_uid()
    file.PatientID, file.Modality = str(index // 50), "CT"
    file.RescaleSlope, file.RescaleIntercept = 1, -1024
    file.set_pixel_data(pixels[..., 0] * np.uint16(8), "MONOCHROME2", 12)
    file.save_as(
        _create_parent_directory(directory / str(index // 50) / f"{index}.dcm"),
        enforce_file_format=True,
    )


def _create_parent_directory(path: Path) -> Path:
    """Create the parent directory of `path`, and return `path`."""
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


WRITERS = {
    "jpeg": write_jpeg,
    "masks": write_jpeg_and_mask,
    "tiff": write_tiff,
    "dicom": write_dicom,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("counts", type=int, nargs="*", default=[1000, 10_000])
    parser.add_argument("--kind", choices=WRITERS, action="append")
    arguments = parser.parse_args()
    photo, rng = skimage.data.astronaut(), np.random.default_rng(0)
    for kind in arguments.kind or WRITERS:
        with tempfile.TemporaryDirectory() as directory:
            image_directory, written_count = Path(directory, "images"), 0
            for count in sorted(arguments.counts):
                for index in range(written_count, count):
                    y, x = rng.integers(len(photo) - INPUT_SIZE_PIXELS, size=2)
                    WRITERS[kind](
                        image_directory,
                        index,
                        photo[y : y + INPUT_SIZE_PIXELS, x : x + INPUT_SIZE_PIXELS],
                    )
                written_count, start_time = count, time.perf_counter()
                process = subprocess.Popen(
                    [sys.executable, "-c", PREPROCESS_SCRIPT, image_directory, f"{directory}/out"]
                )
                _, status, usage = os.wait4(process.pid, 0)
                assert status == 0
                print(
                    f"{kind}: {count:>7,} images of {INPUT_SIZE_PIXELS} px "
                    f"to {OUTPUT_SIZE_PIXELS} px: "
                    f"{time.perf_counter() - start_time:.1f} s, "
                    f"peak {usage.ru_maxrss / 1e3:.0f} MB"
                )


if __name__ == "__main__":
    main()
