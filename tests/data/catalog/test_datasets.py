"""Downloading, extracting and preprocessing catalog datasets, against a loopback server."""

import hashlib
import pickle
import tarfile
from collections import Counter
from itertools import product

import numpy as np
import pytest
from PIL import Image

from mock_datasets import make_mock_dataset
from mock_files import IMAGE_COUNT, make_tar, make_zip
from rotsig.data.catalog.datasets import UNPACKED_DIRECTORY_NAME, find_catalog_entry, load_catalog
from rotsig.data.catalog.download import download_dataset, extract_archive
from rotsig.data.catalog.layouts import index_catalog_entry
from rotsig.data.items import SPLIT_NAMES
from rotsig.data.preprocessed import PreprocessingConfig, load_preprocessed_dataset
from rotsig.data.preprocessing.writer import preprocess_dataset
from rotsig.errors import RotsigError
from study_harness import Workspace


def serve_mock_dataset(server, name, modes=("ok",)):
    """Serve the mock of dataset `name`, with one URL per file for each of the server's `modes`.

    Returns:
        The catalog entry with the mock's URLs and checksums, and the MockDataset.
    """
    entry, mock = load_catalog()[name], make_mock_dataset(name)
    server.files = mock.downloads
    files = [
        file.model_copy(
            update={
                "urls": [f"{server.url}/{mode}/{file.name}" for mode in modes],
                "checksums": [
                    f"{algorithm}:{hashlib.new(algorithm, mock.downloads[file.name]).hexdigest()}"
                    for algorithm in (checksum.split(":")[0] for checksum in file.checksums)
                ],
            }
        )
        for file in entry.files
    ]
    return entry.model_copy(update={"files": files}), mock


@pytest.mark.parametrize("name", load_catalog())
def test_every_entry_is_downloaded_indexed_and_preprocessed(name, server, tmp_path):
    entry, mock = serve_mock_dataset(server, name)
    download_dataset(entry, tmp_path / "in")
    dataset_index = index_catalog_entry(entry, tmp_path / "in" / UNPACKED_DIRECTORY_NAME)
    manifest = preprocess_dataset(
        dataset_index, PreprocessingConfig(image_size=32, max_images=None), tmp_path / "out"
    )
    dataset = load_preprocessed_dataset(tmp_path / "out")
    assert dataset.images.shape == (IMAGE_COUNT, 32, 32, mock.channel_count)
    assert manifest.classes == mock.class_count
    assert manifest.summary.citation == entry.citation
    assert (dataset.labels >= 0).all() == bool(mock.class_count)
    assert Counter(SPLIT_NAMES[split] for split in dataset.splits if split >= 0) == mock.split_sizes
    assert len(set(dataset.groups)) == mock.group_count
    assert (None if dataset.masks is None else dataset.masks.mean()) == mock.foreground_fraction
    assert name != "aircraft" or dataset.images.max() < 128, "the banner was not cropped"


def test_every_checksum_is_well_formed():
    for entry in load_catalog().values():
        assert bool(entry.files) != bool(entry.kaggle)
        checksums = (checksum for file in entry.files for checksum in file.checksums)
        for algorithm, value in (checksum.split(":") for checksum in checksums):
            assert len(bytes.fromhex(value)) == hashlib.new(algorithm).digest_size


def test_lookup_ignores_case_and_punctuation():
    spellings = ["CIFAR-10", "Fashion_MNIST", "protein atlas", "ChestX-ray14"]
    assert [find_catalog_entry(spelling).name for spelling in spellings] == [
        "cifar10",
        "fashion-mnist",
        "protein-atlas",
        "chestxray14",
    ]


@pytest.mark.parametrize("first_mode", ["missing", "corrupt", "html"])
def test_failing_url_falls_back_to_the_next(first_mode, server, tmp_path):
    entry, mock = serve_mock_dataset(server, "eurosat", [first_mode, "ok"])
    download_dataset(entry, tmp_path)
    assert server.requests == [f"/{first_mode}/EuroSAT.zip", "/ok/EuroSAT.zip"]
    assert (tmp_path / "EuroSAT.zip").read_bytes() == mock.downloads["EuroSAT.zip"]


def test_truncated_response_is_retried_without_a_checksum(server, tmp_path):
    entry, mock = serve_mock_dataset(server, "scenes", ["truncated"])
    download_dataset(entry, tmp_path)
    assert server.requests.count("/truncated/indoorCVPR_09.tar") == 2
    assert (tmp_path / "indoorCVPR_09.tar").read_bytes() == mock.downloads["indoorCVPR_09.tar"]


@pytest.mark.parametrize(
    ("mode", "cause"), [("corrupt", "wrong checksum"), ("html", "web page"), ("missing", "404")]
)
def test_download_error_explains_the_manual_download(mode, cause, server, tmp_path):
    entry, mock = serve_mock_dataset(server, "eurosat", [mode])
    with pytest.raises(
        RotsigError, match=rf"(?s){cause}.*download EuroSAT.zip .*put it in {tmp_path}"
    ):
        download_dataset(entry, tmp_path)
    assert not list(tmp_path.glob("[!.]*"))

    (tmp_path / "EuroSAT.zip").write_bytes(mock.downloads["EuroSAT.zip"])
    server.requests.clear()
    download_dataset(entry, tmp_path)
    assert not server.requests
    assert len(index_catalog_entry(entry, tmp_path / UNPACKED_DIRECTORY_NAME).items) == IMAGE_COUNT


def test_invalid_manual_download_is_reported_and_not_deleted(server, tmp_path):
    entry, _ = serve_mock_dataset(server, "eurosat")
    (tmp_path / "EuroSAT.zip").write_text("<html>Quota exceeded</html>")
    with pytest.raises(RotsigError, match=r"EuroSAT\.zip is a web page"):
        download_dataset(entry, tmp_path)
    assert (tmp_path / "EuroSAT.zip").exists()


def test_kaggle_authorization_error_names_the_competition_url(server, tmp_path):
    with pytest.raises(RotsigError, match=r"(?s)kaggle\.com/competitions/human-protein.*put it in"):
        download_dataset(load_catalog()["protein-atlas"], tmp_path)


def test_tar_symlink_is_copied_and_an_external_target_is_rejected(tmp_path):
    (external_path := tmp_path / "outside").write_text("not an archive member")
    (member_path := tmp_path / "real").write_text("pixels")
    with tarfile.open(tmp_path / "links.tar", "w") as tar:
        tar.add(member_path, "real")
        for name, link_target in [("inner", "real"), ("outer", str(external_path))]:
            link = tarfile.TarInfo(name)
            link.type, link.linkname = tarfile.SYMTYPE, link_target
            tar.addfile(link)
    with pytest.raises(RotsigError, match="Cannot extract"):
        extract_archive(tmp_path / "links.tar", output_directory := tmp_path / "unpacked")
    extracted = {
        path.name: (path.is_symlink(), path.read_text()) for path in output_directory.iterdir()
    }
    assert extracted == {"real": (False, "pixels"), "inner": (False, "pixels")}


def test_extraction_cannot_write_outside_the_output_directory(tmp_path):
    (tmp_path / "a.tar").write_bytes(make_tar({"../outside": b"x"}, "w"))
    (tmp_path / "a.zip").write_bytes(make_zip({"../outside": b"x"}))
    with pytest.raises(RotsigError, match="outside the output directory"):
        extract_archive(tmp_path / "a.tar", tmp_path / "target")
    extract_archive(tmp_path / "a.zip", tmp_path / "target")
    assert not (tmp_path / "outside").exists()


def test_cifar_unpickler_rejects_functions(tmp_path):
    (tmp_path / "test_batch").write_bytes(pickle.dumps(print))
    with pytest.raises(RotsigError, match="only NumPy arrays may be unpickled"):
        index_catalog_entry(load_catalog()["cifar10"], tmp_path)


def test_workflow_reuses_points_of_a_manual_download_for_a_configured_copy(tmp_path):
    workspace = Workspace.create_small(tmp_path, "unused")
    workspace.update_config(
        data_dir="my data", signatures={"datasets": ["lung-mask"], "methods": ["simclr"]}
    )
    (directory := tmp_path / "my data/downloads/lung-mask").mkdir(parents=True)
    (directory / "archive.zip").write_bytes(make_mock_dataset("lung-mask").downloads["kaggle"])
    workspace.run_rotsig("run", "signatures")
    (row,) = (line for line in workspace.run_rotsig("datasets").splitlines() if "lung-mask" in line)
    assert row.split()[-1] == "yes"

    initial_records = workspace.list_computed_records()
    (directory / UNPACKED_DIRECTORY_NAME).rename(tmp_path / "elsewhere")
    workspace.update_config(copies={"lung-mask": "elsewhere"}).run_rotsig("run", "signatures")
    assert len(initial_records) == 6
    assert workspace.list_computed_records() == initial_records
    assert not (directory / UNPACKED_DIRECTORY_NAME).exists()


def test_kvasir_falls_back_to_its_kaggle_mirror(server, tmp_path):
    entry, mock = serve_mock_dataset(server, "kvasir-seg", ["missing"])
    with pytest.raises(
        RotsigError, match="(?s)Cannot download kvasir-seg.zip.*Kaggle mirror also failed"
    ):
        download_dataset(entry, tmp_path / "in")
    server.files["kaggle"] = mock.downloads["kvasir-seg.zip"]
    download_dataset(entry, tmp_path / "in")
    assert (
        len(index_catalog_entry(entry, tmp_path / "in" / UNPACKED_DIRECTORY_NAME).items)
        == IMAGE_COUNT
    )


def test_lung_masks_are_rescaled_to_their_images(tmp_path):
    for index, (role, size) in product(range(IMAGE_COUNT), [("image", 299), ("mask", 256)]):
        (directory := tmp_path / "ChestXray/train" / role).mkdir(parents=True, exist_ok=True)
        foreground = np.indices((size, size))[1] < size * (index + 4) / 32
        Image.fromarray(foreground * np.uint8(255)).save(directory / f"cxr{role}_{index}.png")
    dataset_index = index_catalog_entry(find_catalog_entry("lung-mask"), tmp_path)
    preprocess_dataset(
        dataset_index, PreprocessingConfig(image_size=32, max_images=None), tmp_path / "out"
    )
    dataset = load_preprocessed_dataset(tmp_path / "out")
    np.testing.assert_array_equal(dataset.masks, dataset.images[..., 0] > 127)
