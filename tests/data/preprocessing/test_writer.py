"""Subset selection, memory use, error reporting and digests of `preprocess_dataset`."""

import shutil
import subprocess
import sys
import tracemalloc

import numpy as np
import pytest
from PIL import Image

from image_savers import COLOR_TILES, GRAY_TILES, RECTANGLE_MASK, save_images
from mock_files import encode_image
from rotsig.config.loading import load_settings
from rotsig.data.items import DatasetIndex
from rotsig.data.preprocessed import PreprocessingConfig
from rotsig.data.preprocessing.writer import preprocess_dataset
from rotsig.data.sources import resolve_source
from rotsig.errors import RotsigError
from study_harness import write_images


def test_exact_duplicates_share_a_group(load_dataset, tmp_path):
    groups = load_dataset(save_images(tmp_path, [*COLOR_TILES, COLOR_TILES[3]])).groups
    assert groups[3] == groups[-1]
    assert len(set(groups)) == len(COLOR_TILES)


def test_only_the_selected_subset_is_decoded(load_dataset, tiles, tmp_path):
    subset = load_dataset(write_images(tmp_path, tiles), max_images=20)
    assert np.bincount(subset.labels).tolist() == [10, 10]
    for path in tmp_path.glob("*/*.png"):
        if not (subset.images == tiles[int(path.stem)]).all(axis=(1, 2, 3)).any():
            path.write_bytes(b"never read")
    np.testing.assert_array_equal(load_dataset(tmp_path, max_images=20).images, subset.images)


def test_peak_memory_is_a_fraction_of_output_size(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).integers(0, 255, (2000, 8, 8), np.uint8))
    dataset_index = resolve_source(
        "x", load_settings({"datasets": {"x": str(tmp_path / "x.npy")}})
    ).build_index()
    preprocess_dataset(
        DatasetIndex(dataset_index.items[:20]),
        PreprocessingConfig(image_size=32, max_images=None),
        tmp_path / "imports",
    )
    tracemalloc.start()
    preprocess_dataset(
        dataset_index, PreprocessingConfig(image_size=128, max_images=None), tmp_path / "out"
    )
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < (tmp_path / "out/images.npy").stat().st_size / 4


def write_truncated_jpeg(path):
    path.write_bytes(encode_image(COLOR_TILES[0], "JPEG")[:-300])


def write_two_page_tiff(path):
    Image.fromarray(GRAY_TILES[0]).save(
        path, "TIFF", save_all=True, append_images=[Image.fromarray(GRAY_TILES[1])]
    )


@pytest.mark.parametrize(
    ("name", "corrupt", "message"),
    [
        ("images/005.png", write_truncated_jpeg, "005.png: is damaged or truncated"),
        (
            "images/005.png",
            lambda path: path.write_text("<html>"),
            "005.png: is not a readable image",
        ),
        ("images/005.png", lambda path: path.write_bytes(b""), "005.png: is not a readable image"),
        (
            "images/005.png",
            lambda path: Image.new("1", (9000, 9000)).save(path),
            "005.png: has over 80,000,000",
        ),
        ("images/005.png", write_two_page_tiff, "005.png has 2 channels, but 000.png has 3"),
        ("images/005.png", lambda path: path.unlink(), "005.png: a mask without an image"),
        ("masks/005.png", write_truncated_jpeg, "005.png: its mask is damaged"),
        (
            "masks/005.png",
            lambda path: Image.new("L", (9, 8)).save(path),
            "40 x 36 pixels, but its mask is 9 x 8",
        ),
        ("images", lambda path: (shutil.rmtree(path), path.mkdir()), "no images in .* It is empty"),
        (
            "",
            lambda path: [file.unlink() for file in path.glob("*/01*")],
            "only 14 images; a study needs 20",
        ),
        (
            "images",
            lambda path: save_images(path, [COLOR_TILES[0]] * 24),
            "only 1 patients, cases or distinct",
        ),
        ("masks", lambda path: save_images(path, [0 * RECTANGLE_MASK] * 24), "Every mask is empty"),
        ("masks", lambda path: save_images(path, [1 + RECTANGLE_MASK] * 24), "Every mask is full"),
    ],
)
def test_invalid_input_error_names_the_file_and_the_cause(
    name, corrupt, message, load_dataset, tmp_path
):
    images, masks = (
        save_images(tmp_path / "images", COLOR_TILES),
        save_images(tmp_path / "masks", [RECTANGLE_MASK] * 24),
    )
    corrupt(tmp_path / name)
    with pytest.raises(RotsigError, match=message):
        load_dataset(images, masks)


# Digests of 640 images at 32 px. Kvasir-SEG is omitted: release 0.2.0 cropped some of its masks.
RELEASED_DIGESTS = {
    "brats2018": "169e19463b238994",
    "caltech101": "b173848dc3139e24",
    "cifar10": "f87fa825e5d0fc19",
    "eurosat": "15bbba6f939155c8",
    "fashion-mnist": "5f67f0a3cd339b24",
    "flowers102": "096aa1fb4600b140",
    "gtsrb": "063e722f28777b43",
    "lung-masks": "16d6f9cf0abbd396",
    "mnist": "adba85a8a310d1e3",
    "omniglot": "e0019837456554a1",
    "plantvillage": "e816be920f8a1c75",
    "tiny-imagenet": "4c1a6065b3eb80d5",
}


@pytest.mark.parametrize("name", RELEASED_DIGESTS)
def test_sample_digest_matches_release_0_2_0(name, samples, tmp_path):
    source = {"images": str(samples / name), "group_pattern": "none" if name == "gtsrb" else None}
    dataset_index = resolve_source(
        "local", load_settings({"datasets": {"local": source}})
    ).build_index()
    config = PreprocessingConfig(image_size=32, max_images=640)
    assert preprocess_dataset(dataset_index, config, tmp_path).digest == RELEASED_DIGESTS[name]


def test_every_sample_directory_but_that_of_video_frames_loads(samples, load_dataset):
    with pytest.raises(RotsigError, match=r"--group-pattern '\\d\+/\\d\+'"):
        load_dataset(samples / "gtsrb")
    directories = [directory for directory in samples.glob("*/") if directory.name != "gtsrb"]
    assert directories
    for directory in directories:
        dataset = load_dataset(directory, max_images=40)
        assert len(dataset.images) == 40
        assert (dataset.masks is not None) == (
            directory.name in {"brats2018", "kvasir-seg", "lung-masks"}
        )


def test_large_dataset_output_is_independent_of_worker_count(tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).normal(size=(1100, 8, 8)))
    code = "import rotsig, zlib; print(zlib.crc32(rotsig.load_images('x.npy').images))"
    serial_checksum, parallel_checksum = (
        subprocess.check_output(
            [sys.executable, "-c", code], cwd=tmp_path, env={"OMP_NUM_THREADS": worker_count}
        )
        for worker_count in "12"
    )
    assert serial_checksum == parallel_checksum
