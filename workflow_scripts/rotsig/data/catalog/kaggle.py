"""Downloading the zip archive of a Kaggle dataset or competition.

kagglehub supplies the credentials and the API client only. Its download functions reject an
`output_dir` that holds a partial archive, and in their own cache they append to one without
checking the response's status or whether the archive has changed.
"""

import base64
import logging
from http import HTTPStatus
from pathlib import Path

import pooch
import requests
from kagglehub.clients import build_kaggle_client
from kagglehub.config import get_kaggle_credentials
from kagglehub.integrity import get_md5_checksum_from_response
from kagglesdk.competitions.types.competition_api_service import ApiDownloadDataFilesRequest
from kagglesdk.datasets.types.dataset_api_service import (
    ApiDownloadDatasetRequest,
    ApiGetDatasetRequest,
)

from rotsig.data.catalog.transfer import PartialFile, retry_download
from rotsig.errors import RotsigError

log = logging.getLogger(__name__)


def download_kaggle_archive(handle: str, output_directory: Path) -> Path:
    """Return the path of the complete archive, resuming its download if it is incomplete.

    Args:
        handle: 'owner/name' for a dataset, 'name' for a competition.
        output_directory: Holds the archive, and the partial file between runs.
    """
    archive_path = output_directory / f"{handle.rpartition('/')[2]}.zip"
    if archive_path.exists():
        return archive_path
    page_url = f"https://www.kaggle.com/{'datasets' if '/' in handle else 'competitions'}/{handle}"
    partial_file = PartialFile(archive_path, handle)

    def attempt_download() -> str | None:
        """Resume the download, and return the hexadecimal MD5 that the server reports, if any."""
        # The storage URL is signed and expires, so each attempt requests a new one.
        with _request_archive(handle) as response:
            url, md5_base64 = response.url, get_md5_checksum_from_response(response)
        partial_file.resume_download(url)
        return md5_base64 and base64.b64decode(md5_base64).hex()

    log.warning("Downloading %s", page_url)
    try:
        expected_md5 = retry_download(attempt_download, partial_file)
    except _AuthenticationError as error:
        raise RotsigError(
            f"Cannot download {page_url}: {error}\n"
            "Sign in on that page, accept any rules, and set KAGGLE_API_TOKEN."
        ) from error
    except requests.RequestException as error:
        raise RotsigError(
            f"Cannot download {page_url}: {error}\nRun the same command to retry; it resumes "
            f"after the {partial_file.get_size():,} bytes received."
        ) from error
    if expected_md5 and expected_md5 != (md5 := pooch.file_hash(str(partial_file.path), "md5")):
        partial_file.delete()
        raise RotsigError(
            f"The archive of {page_url} has the wrong checksum (expected md5:{expected_md5}, "
            f"actual md5:{md5}) and was deleted. Run the same command to download it again."
        )
    partial_file.move_to(archive_path)
    return archive_path


class _AuthenticationError(Exception):
    """The credentials are missing or invalid, or lack permission for the resource."""


def _request_archive(handle: str) -> requests.Response:
    """Request the archive from Kaggle's API, which redirects to a storage server.

    Returns:
        The storage server's response, with its body unread.
    """
    try:
        credentials = get_kaggle_credentials()
    except ValueError as error:  # a malformed kaggle.json
        raise _AuthenticationError(error) from error
    owner, _, name = handle.rpartition("/")
    if not owner and not credentials:
        raise _AuthenticationError("a competition requires credentials, and none are set")
    try:
        with build_kaggle_client() as client:
            if not owner:
                files_request = ApiDownloadDataFilesRequest()
                files_request.competition_name = name
                return client.competitions.competition_api_client.download_data_files(files_request)
            dataset_api = client.datasets.dataset_api_client
            metadata_request, request = ApiGetDatasetRequest(), ApiDownloadDatasetRequest()
            metadata_request.owner_slug = request.owner_slug = owner
            metadata_request.dataset_slug = request.dataset_slug = name
            metadata = dataset_api.get_dataset(metadata_request)
            request.dataset_version_number = metadata.current_version_number
            return dataset_api.download_dataset(request)
    except requests.HTTPError as error:
        status_code = getattr(error.response, "status_code", None)
        if status_code in {HTTPStatus.UNAUTHORIZED, HTTPStatus.FORBIDDEN}:
            raise _AuthenticationError(error) from error
        raise
