"""HTTP transfers that resume from a partial file, and the policy for retrying them."""

from collections.abc import Callable
from http import HTTPStatus
from pathlib import Path

import requests
from tenacity import RetryCallState, Retrying, retry_if_exception
from tqdm import tqdm

from rotsig.settings.identity import compute_digest

MAX_STALLED_ATTEMPTS = 3
RETRY_DELAY_SECONDS = 1
_HEADERS = {
    "User-Agent": "rotsig",  # some servers reject the default of requests
    "Accept-Encoding": "identity",  # byte ranges must refer to the stored file
}


class PartialFile:
    """The bytes of `destination` received so far from `source`, in a hidden file beside it."""

    def __init__(self, destination: Path, source: str) -> None:
        self.path = destination.with_name(f".{compute_digest(source)}-{destination.name}")
        # Holds the ETag or Last-Modified value of the response that the bytes came from.
        self._validator_path = self.path.with_name(f"{self.path.name}.version")

    def get_size(self) -> int:
        """Return the number of bytes received."""
        return self.path.stat().st_size if self.path.exists() else 0

    def move_to(self, destination: Path) -> None:
        """Rename the partial file to `destination`, and delete its validator file."""
        self.path.replace(destination)
        self.delete()

    def delete(self) -> None:
        self._validator_path.unlink(missing_ok=True)
        self.path.unlink(missing_ok=True)

    def resume_download(self, url: str) -> None:
        """Append the rest of `url`. Restart if it has changed or the server ignores ranges."""
        saved_validator = self._validator_path.read_text() if self._validator_path.exists() else ""
        # Overlap by one byte, since a range that starts at the end of the file is an error.
        offset = max(self.get_size() - 1, 0) if saved_validator else 0
        headers = {"Range": f"bytes={offset}-", "If-Range": saved_validator} if offset else {}
        with requests.get(url, headers=_HEADERS | headers, stream=True, timeout=60) as response:
            validator = _get_validator(response)
            is_partial = response.status_code == HTTPStatus.PARTIAL_CONTENT
            is_past_end = response.status_code == HTTPStatus.REQUESTED_RANGE_NOT_SATISFIABLE
            if offset and (is_past_end or (is_partial and validator not in {saved_validator, ""})):
                # The file has changed, and the server ignored If-Range.
                self.delete()
                return self.resume_download(url)
            response.raise_for_status()
            if not is_partial:
                offset = 0
                self.delete()
                self._validator_path.write_text(validator)
            self._write_body(response, offset)

    def _write_body(self, response: requests.Response, offset: int) -> None:
        """Write the body of `response` to the partial file, starting at byte `offset`."""
        total_size = offset + int(response.headers.get("Content-Length", 0))
        progress_bar = tqdm(
            total=total_size, initial=offset, unit="B", unit_scale=True, disable=None, leave=False
        )
        with self.path.open("ab") as file, progress_bar:
            file.truncate(offset)
            for chunk in response.iter_content(2**16):
                progress_bar.update(file.write(chunk))


def retry_download[Result](attempt: Callable[[], Result], partial_file: PartialFile) -> Result:
    """Call `attempt` until it returns, or until it stops extending `partial_file`.

    Raises:
        requests.RequestException: On a permanent error, or after MAX_STALLED_ATTEMPTS attempts
            without progress.
    """
    previous_size = max_size = partial_file.get_size()
    stalled_count = 0

    def record_progress(_: RetryCallState) -> None:
        """Update `stalled_count` after a failed attempt."""
        nonlocal previous_size, max_size, stalled_count
        size = partial_file.get_size()
        # Only a new maximum resets the count, so that repeated restarts cannot loop forever.
        if size > max_size:
            stalled_count = 0
        elif size <= previous_size:
            stalled_count += 1
        previous_size, max_size = size, max(size, max_size)

    return Retrying(
        retry=retry_if_exception(_is_transient),
        after=record_progress,
        wait=lambda _: RETRY_DELAY_SECONDS * 2**stalled_count,
        stop=lambda _: stalled_count >= MAX_STALLED_ATTEMPTS,
        reraise=True,
    )(attempt)


def _get_validator(response: requests.Response) -> str:
    """Return the value for If-Range, which a weak ETag never matches, or "" if there is none."""
    etag = response.headers.get("ETag", "")
    return etag if etag and not etag.startswith("W/") else response.headers.get("Last-Modified", "")


def _is_transient(error: BaseException) -> bool:
    """Return whether `error` is a request failure that a retry may resolve."""
    if not isinstance(error, requests.RequestException):
        return False
    # Other TLS errors, such as an unexpected EOF, are dropped connections.
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return False
    return getattr(error.response, "status_code", None) not in {401, 403, 404, 410}
