"""Resuming, retrying and verifying downloads, against the loopback server of conftest.py."""

import errno
import hashlib
import itertools
import random
import shlex
import subprocess
import zipfile
from pathlib import Path
from unittest.mock import Mock

import pytest
import requests

from mock_files import make_zip
from rotsig.data.catalog.datasets import UNPACKED_DIRECTORY_NAME, RemoteFile, find_catalog_entry
from rotsig.data.catalog.download import download_dataset
from rotsig.errors import RotsigError, exit_on_user_error

KIB = 2**10
KAGGLE_SOURCES = ["dataset", "competition", "mirror"]
SOURCES = ["url", *KAGGLE_SOURCES]
LABELS = b"image,label\n1,cat\n"


def serve_archive(server, seed=0, member_size=512 * KIB):
    """Serve an incompressible archive at every source, and return its members."""
    rng = random.Random(seed)
    members = {name: rng.randbytes(member_size) for name in ["a.bin", "b.bin"]}
    server.files["data.zip"] = server.files["kaggle"] = make_zip(members)
    return members


def make_entry(server, source):
    """Return a catalog entry that downloads from `source`, which is one of SOURCES."""
    if source in {"dataset", "competition"}:
        return find_catalog_entry("lung-mask" if source == "dataset" else "protein-atlas")
    name, mode = ("kvasir-seg", "missing") if source == "mirror" else ("eurosat", "ranged")
    file = RemoteFile(name="data.zip", urls=(f"{server.url}/{mode}/data.zip",))
    return find_catalog_entry(name).model_copy(update={"files": (file,)})


def read_extracted_files(directory):
    """Return the content of each extracted file by name."""
    return {
        path.name: path.read_bytes() for path in (directory / UNPACKED_DIRECTORY_NAME).glob("[!.]*")
    }


def download_until_stalled(server, entry, directory, byte_count):
    """Fail one run after `byte_count` bytes, then restore the server. Return the error message."""
    server.get_drop_offset = lambda offset: byte_count
    with pytest.raises(RotsigError) as raised:
        download_dataset(entry, directory)
    server.get_drop_offset = lambda offset: None
    return str(raised.value)


@pytest.mark.parametrize("source", SOURCES)
def test_dropped_connections_are_retried_while_the_download_progresses(source, server, tmp_path):
    members = serve_archive(server)
    server.get_drop_offset = lambda offset: offset + 128 * KIB
    download_dataset(make_entry(server, source), tmp_path)
    assert read_extracted_files(tmp_path) == members
    assert len(set(server.offsets)) == 9


def test_progress_resets_the_count_of_stalled_attempts(server, tmp_path):
    members = serve_archive(server)
    byte_counts = itertools.cycle([0, 0, 256 * KIB])
    server.get_drop_offset = lambda offset: offset + next(byte_counts)
    download_dataset(make_entry(server, "url"), tmp_path)
    assert read_extracted_files(tmp_path) == members


@pytest.mark.parametrize(
    ("reason", "attempt_count"),
    [("UNEXPECTED_EOF_WHILE_READING", 3), ("CERTIFICATE_VERIFY_FAILED", 1)],
)
def test_tls_error_is_retried_unless_the_certificate_is_invalid(
    reason, attempt_count, server, tmp_path, monkeypatch
):
    send = Mock(side_effect=requests.exceptions.SSLError(f"[SSL: {reason}]"))
    monkeypatch.setattr(requests.Session, "send", send)
    with pytest.raises(RotsigError, match=reason):
        download_dataset(make_entry(server, "url"), tmp_path)
    assert send.call_count == attempt_count


def test_download_resumes_by_date_when_the_etag_is_weak(server, tmp_path):
    members = serve_archive(server)
    server.has_weak_etag = True
    server.get_drop_offset = lambda offset: offset + 768 * KIB
    download_dataset(make_entry(server, "url"), tmp_path)
    assert read_extracted_files(tmp_path) == members


@pytest.mark.parametrize(
    ("range_support", "request_count"), [([False], 4), ([False, True], 7)], ids=["never", "flaky"]
)
def test_download_fails_if_the_server_ignores_ranges_and_always_drops(
    range_support, request_count, server, tmp_path
):
    serve_archive(server)
    server.supports_ranges = itertools.cycle(range_support).__next__
    server.get_drop_offset = lambda offset: offset + 128 * KIB
    with pytest.raises(RotsigError, match="Cannot download data.zip"):
        download_dataset(make_entry(server, "url"), tmp_path)
    assert len(server.requests) == request_count


@pytest.mark.parametrize("source", SOURCES)
def test_download_resumes_in_the_next_run(source, server, tmp_path):
    members, entry = serve_archive(server), make_entry(server, source)
    message = download_until_stalled(server, entry, tmp_path, 512 * KIB)
    assert not (tmp_path / UNPACKED_DIRECTORY_NAME).exists()
    download_dataset(entry, tmp_path)
    assert read_extracted_files(tmp_path) == members
    assert server.offsets[-1] >= 511 * KIB
    assert "Sign in" not in message


@pytest.mark.parametrize("source", ["url", "competition"])
@pytest.mark.parametrize("supports_if_range", [True, False])
@pytest.mark.parametrize("member_size", [512 * KIB, 64 * KIB], ids=["same size", "smaller"])
def test_download_restarts_if_the_file_changed(
    source, supports_if_range, member_size, server, tmp_path
):
    serve_archive(server)
    entry = make_entry(server, source)
    download_until_stalled(server, entry, tmp_path, 896 * KIB)
    members = serve_archive(server, seed=1, member_size=member_size)
    server.supports_if_range = supports_if_range
    # Several attempts end below the size of the old partial file, and still count as progress.
    server.get_drop_offset = lambda offset: offset + 128 * KIB
    download_dataset(entry, tmp_path)
    assert read_extracted_files(tmp_path) == members


@pytest.mark.parametrize("source", KAGGLE_SOURCES)
def test_interrupted_extraction_is_repeated_without_a_download(
    source, server, tmp_path, monkeypatch
):
    def extract_until_disk_is_full(archive, path):
        archive.extract("a.bin", path)
        raise OSError(errno.ENOSPC, "No space left on device")

    members, entry = serve_archive(server), make_entry(server, source)
    with monkeypatch.context() as patch:
        patch.setattr(zipfile.ZipFile, "extractall", extract_until_disk_is_full)
        with pytest.raises(SystemExit, match="the disk is full"), exit_on_user_error():
            download_dataset(entry, tmp_path)
    assert not (tmp_path / UNPACKED_DIRECTORY_NAME).exists()
    server.offsets.clear()
    download_dataset(entry, tmp_path)
    assert read_extracted_files(tmp_path) == members
    assert not server.offsets


def test_full_disk_during_a_kaggle_download_is_reported_as_disk_full(server, tmp_path, monkeypatch):
    def raise_disk_full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    serve_archive(server)
    monkeypatch.setattr("tqdm.tqdm.update", raise_disk_full)
    with pytest.raises(SystemExit, match="the disk is full"), exit_on_user_error():
        download_dataset(make_entry(server, "dataset"), tmp_path)


def test_kaggle_archive_with_the_wrong_md5_is_discarded(server, tmp_path):
    members, entry = serve_archive(server), make_entry(server, "dataset")
    server.reported_md5 = bytes(16)
    actual_md5 = hashlib.md5(server.files["kaggle"]).hexdigest()
    with pytest.raises(RotsigError, match=f"expected md5:{'0' * 32}, actual md5:{actual_md5}"):
        download_dataset(entry, tmp_path)
    server.reported_md5 = None
    download_dataset(entry, tmp_path)
    assert read_extracted_files(tmp_path) == members
    assert set(server.offsets) == {0}


def test_transient_kaggle_api_failures_are_retried(server, tmp_path):
    members = serve_archive(server)
    server.api_failures = [None, 503]
    download_dataset(make_entry(server, "dataset"), tmp_path)
    assert read_extracted_files(tmp_path) == members


@pytest.mark.parametrize("source", KAGGLE_SOURCES)
@pytest.mark.parametrize("status_code", [401, 403, 404, 429, 500, None])
def test_only_an_authentication_failure_advises_signing_in(source, status_code, server, tmp_path):
    serve_archive(server)
    server.api_failures = [status_code] * 10
    with pytest.raises(RotsigError) as raised:
        download_dataset(make_entry(server, source), tmp_path)
    assert ("Sign in" in str(raised.value)) == (status_code in {401, 403})


@pytest.mark.parametrize("credentials_json", [None, "{"])
def test_missing_or_malformed_credentials_advise_signing_in(
    credentials_json, server, tmp_path, monkeypatch
):
    serve_archive(server)
    monkeypatch.delenv("KAGGLE_KEY")
    if credentials_json:
        (tmp_path / "kaggle").mkdir()
        (tmp_path / "kaggle/kaggle.json").write_text(credentials_json)
    with pytest.raises(RotsigError, match="Sign in"):
        download_dataset(make_entry(server, "competition"), tmp_path / "downloads")


def format_checksum(content):
    return f"sha256:{hashlib.sha256(content).hexdigest()}"


def make_labels_entry(server, modes, confirmed=False):
    """Return an entry with one URL for each mode. The mode "corrupt" serves LABELS + b"!"."""
    server.files["labels.csv"] = LABELS
    file = RemoteFile(
        name="labels.csv",
        urls=tuple(f"{server.url}/{mode}/labels.csv" for mode in modes),
        checksums=(format_checksum(LABELS),),
        confirmed=confirmed,
    )
    return find_catalog_entry("eurosat").model_copy(update={"files": (file,)})


def find_accept_command(message):
    """Return the arguments of the `mv` command that the error `message` suggests."""
    (command,) = (line for line in message.splitlines() if line.lstrip().startswith("mv "))
    return shlex.split(command)


def test_unconfirmed_checksum_mismatch_tries_the_next_url(server, tmp_path):
    download_dataset(make_labels_entry(server, ["corrupt", "ok"]), tmp_path)
    assert read_extracted_files(tmp_path) == {"labels.csv": LABELS}


@pytest.mark.parametrize("is_manual_download", [False, True])
def test_unconfirmed_checksum_mismatch_stops_until_the_user_accepts_the_file(
    is_manual_download, server, tmp_path
):
    entry = make_labels_entry(server, ["corrupt", "missing"])
    (directory := tmp_path / "my data").mkdir()
    if is_manual_download:
        (directory / "labels.csv").write_bytes(LABELS + b"!")
    checksums = f"expected {format_checksum(LABELS)}, actual {format_checksum(LABELS + b'!')}"
    for _ in range(2):  # a second run must not accept the file implicitly
        with pytest.raises(RotsigError, match=checksums) as raised:
            download_dataset(entry, directory)
        assert not (directory / UNPACKED_DIRECTORY_NAME).exists()
    subprocess.run(find_accept_command(str(raised.value)), check=True)
    download_dataset(entry, directory)
    assert read_extracted_files(directory) == {"labels.csv": LABELS + b"!"}
    assert server.requests.count("/corrupt/labels.csv") == (0 if is_manual_download else 1)


def test_deleting_an_unverified_file_downloads_it_again(server, tmp_path):
    entry = make_labels_entry(server, ["ok"])
    server.files["labels.csv"] = b"corrupt"
    with pytest.raises(RotsigError) as raised:
        download_dataset(entry, tmp_path)
    Path(find_accept_command(str(raised.value))[1]).unlink()
    server.files["labels.csv"] = LABELS
    download_dataset(entry, tmp_path)
    assert read_extracted_files(tmp_path) == {"labels.csv": LABELS}


def test_confirmed_checksum_mismatch_cannot_be_accepted(server, tmp_path):
    (tmp_path / "accepted-labels.csv").write_bytes(LABELS + b"!")
    with pytest.raises(RotsigError, match="wrong checksum") as raised:
        download_dataset(make_labels_entry(server, ["corrupt"], confirmed=True), tmp_path)
    assert "mv " not in str(raised.value)
