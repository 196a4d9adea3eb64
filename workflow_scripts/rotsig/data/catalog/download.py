"""Downloading, verifying and extracting the files of a catalog entry."""

import logging
import shlex
import shutil
import tarfile
import zipfile
import zlib
from pathlib import Path

import pooch
import requests

from rotsig.data.catalog.datasets import UNPACKED_DIRECTORY_NAME, CatalogEntry, RemoteFile
from rotsig.data.catalog.transfer import PartialFile, retry_download
from rotsig.errors import RotsigError
from rotsig.files import create_file_lock
from rotsig.settings.identity import compute_digest

log = logging.getLogger(__name__)

_ARCHIVE_SUFFIXES = (".zip", ".tar", ".tar.gz", ".tgz")
_ACCEPTED_PREFIX = "accepted-"


class DownloadError(RotsigError):
    """Every URL of a file failed."""


class _UnconfirmedChecksumError(RotsigError):
    """Either the file or the catalog's checksum is wrong, and only the user can decide which."""


def download_dataset(entry: CatalogEntry, directory: Path) -> None:
    """Download `entry` into `directory`, and extract it atomically to `directory`/unpacked.

    Files that are already in `directory`, from an earlier run or a manual download, are reused.
    """
    directory.mkdir(parents=True, exist_ok=True)
    with create_file_lock(directory / ".lock"):
        if (directory / UNPACKED_DIRECTORY_NAME).exists():
            return
        staging_directory = directory / ".unpacking"
        shutil.rmtree(staging_directory, ignore_errors=True)
        staging_directory.mkdir()
        for path in _download_entry(entry, directory):
            if path.name.endswith(_ARCHIVE_SUFFIXES):
                extract_archive(path, staging_directory)
            else:
                shutil.copyfile(path, staging_directory / path.name.removeprefix(_ACCEPTED_PREFIX))
        for path in [path for name in entry.nested for path in staging_directory.rglob(name)]:
            extract_archive(path, path.with_name(path.name.partition(".")[0]))
            path.unlink()
        staging_directory.rename(directory / UNPACKED_DIRECTORY_NAME)


def _download_entry(entry: CatalogEntry, directory: Path) -> list[Path]:
    """Return the paths of the entry's files in `directory`, downloading those that are missing."""
    if entry.kaggle:
        archive_paths = sorted(directory.glob("[!.]*.zip"))
        return archive_paths or [_download_from_kaggle(entry, entry.kaggle, directory)]
    try:
        return [_download_file(entry, file, directory) for file in entry.files]
    except DownloadError as error:
        if not entry.kaggle_mirror:
            raise
        try:
            return [_download_from_kaggle(entry, entry.kaggle_mirror, directory)]
        except RotsigError as mirror_error:
            raise RotsigError(
                f"{error}\nThe Kaggle mirror also failed: {mirror_error.__cause__}"
            ) from mirror_error


def _download_from_kaggle(entry: CatalogEntry, handle: str, directory: Path) -> Path:
    """Return the path of the Kaggle archive `handle`; errors describe a manual download."""
    from rotsig.data.catalog.kaggle import download_kaggle_archive  # kagglehub is slow to import

    try:
        return download_kaggle_archive(handle, directory)
    except RotsigError as error:
        hint = _format_manual_download_hint(entry, "the zip file from that page", directory)
        raise RotsigError(f"{error}\n{hint}") from error


def _download_file(entry: CatalogEntry, file: RemoteFile, directory: Path) -> Path:
    """Return the path of a verified or accepted copy of `file`, trying each URL if none exists."""
    path = directory / file.name
    if path.exists():
        _verify_existing_file(file, path)
        return path
    if not file.confirmed and (accepted_path := _get_accepted_path(file, directory)).exists():
        return accepted_path
    failures = []
    for url in file.urls:
        try:
            _download_url(file, url, path)
            return path
        except (RotsigError, requests.RequestException) as error:
            failures.append(f"  {url}: {error}")
    hint = _format_manual_download_hint(
        entry, f"{file.name} from {entry.page or 'one of these URLs'}", directory
    )
    raise DownloadError("\n".join([f"Cannot download {file.name}.", *failures, hint]))


def _download_url(file: RemoteFile, url: str, destination: Path) -> None:
    """Download `url`, verify it against `file` and move it to `destination`.

    A file that fails only an unconfirmed checksum is kept with the name prefix "unverified-".
    """
    unverified_path = destination.with_name(f"unverified-{compute_digest(url)}-{file.name}")
    if unverified_path.exists():
        _verify_existing_file(file, unverified_path)  # passes if the catalog was corrected
        unverified_path.replace(destination)
        return
    log.warning("Downloading %s", url)
    partial_file = PartialFile(destination, url)
    retry_download(lambda: partial_file.resume_download(url), partial_file)
    try:
        _verify_file(file, partial_file.path)
    except _UnconfirmedChecksumError as error:
        partial_file.move_to(unverified_path)
        raise RotsigError(_format_verification_error(file, unverified_path, error)) from error
    except RotsigError as error:
        partial_file.delete()
        raise RotsigError(f"the response {error}") from error
    partial_file.move_to(destination)


def _verify_existing_file(file: RemoteFile, path: Path) -> None:
    """Raise RotsigError, with recovery instructions, unless `path` has the content of `file`."""
    try:
        _verify_file(file, path)
    except RotsigError as error:
        raise RotsigError(_format_verification_error(file, path, error)) from error


def _verify_file(file: RemoteFile, path: Path) -> None:
    """Raise RotsigError if `path` is a web page or matches none of `file.checksums`.

    The caller must prepend a subject, such as the path, to the message.
    """
    if _is_web_page(path):
        raise RotsigError("is a web page, not the data")
    actual_checksums = []
    for checksum in file.checksums:
        algorithm = checksum.partition(":")[0]
        actual_checksums.append(f"{algorithm}:{pooch.file_hash(str(path), algorithm)}")
        if actual_checksums[-1] == checksum:
            return
    if actual_checksums:
        error_type = RotsigError if file.confirmed else _UnconfirmedChecksumError
        raise error_type(
            f"has the wrong checksum (expected {' or '.join(file.checksums)}, "
            f"actual {actual_checksums[0]})"
        )


def _format_verification_error(file: RemoteFile, path: Path, error: RotsigError) -> str:
    """Return the message for a file on disk that failed verification, with the possible fixes."""
    message = f"{path} {error}. Remove it to download it again."
    if not isinstance(error, _UnconfirmedChecksumError):
        return message
    path = path.absolute()
    command = shlex.join(["mv", str(path), str(_get_accepted_path(file, path.parent))])
    return (
        f"{message} The publisher has not confirmed the expected checksum, so it may be wrong. "
        f"If you trust this file, accept it and run again:\n    {command}"
    )


def _get_accepted_path(file: RemoteFile, directory: Path) -> Path:
    """Return the path to which the user moves `file` to accept it despite a checksum mismatch."""
    return directory / f"{_ACCEPTED_PREFIX}{file.name}"


def _is_web_page(path: Path) -> bool:
    """Return whether the file starts like an HTML or XML document, such as a login page."""
    with path.open("rb") as file:
        return file.read(512).lstrip().lower().startswith((b"<!doctype", b"<html", b"<?xml"))


def _format_manual_download_hint(
    entry: CatalogEntry, file_description: str, directory: Path
) -> str:
    """Return instructions for downloading a file manually or configuring an existing copy."""
    return (
        f"Or download {file_description} in a browser, put it in {directory}, and run again. "
        f"To use an extracted copy, add to your config: copies: {{{entry.name}: path/to/it}}"
    )


def extract_archive(archive_path: Path, output_directory: Path) -> None:
    """Extract a zip or tar archive. No member name can write outside `output_directory`."""
    if _is_web_page(archive_path):
        raise RotsigError(
            f"{archive_path} is a web page, not an archive. Remove it, and download it again."
        )
    try:
        if archive_path.suffix == ".zip":
            with zipfile.ZipFile(archive_path) as archive:
                archive.extractall(output_directory)
        else:
            _extract_tar(archive_path, output_directory.resolve())
    except (zipfile.BadZipFile, tarfile.TarError, EOFError, KeyError, zlib.error) as error:
        raise RotsigError(
            f"Cannot extract {archive_path}: {error}. Remove it, and download it again."
        ) from error


def _extract_tar(archive_path: Path, output_directory: Path) -> None:
    """Extract members as regular files; a link becomes a copy of its target member.

    `output_directory` must be a resolved path. tarfile's extraction filters are not used, because
    Debian 12's Python lacks them.
    """
    with tarfile.open(archive_path) as tar:
        for member in tar:
            if content := tar.extractfile(member):
                path = (output_directory / member.name).resolve()
                if not path.is_relative_to(output_directory):
                    raise tarfile.TarError(f"{member.name} is outside the output directory")
                path.parent.mkdir(parents=True, exist_ok=True)
                with content, path.open("wb") as file:
                    shutil.copyfileobj(content, file)
