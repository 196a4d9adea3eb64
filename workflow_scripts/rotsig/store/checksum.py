"""A checksum header for HDF5 files, which is verified before HDF5 parses the file.

HDF5 does not validate its input: a zeroed sector can make it loop forever. The header is stored in
the file's user block, which HDF5 readers skip.
"""

import hashlib
from pathlib import Path

CHECKSUM_HEADER_BYTES = 512
_HEADER_PREFIX = b"rotsig curve; the SHA-256 of all after these 512 bytes is "


def add_checksum(content: bytes) -> bytes:
    """Return `content` with a checksum header in its user block, which must be empty."""
    return _build_header(content) + content[CHECKSUM_HEADER_BYTES:]


def has_checksum(content: bytes) -> bool:
    return content.startswith(_HEADER_PREFIX)


def verify_checksum(content: bytes) -> bool:
    """Return whether `content` starts with a checksum header that matches the rest of it."""
    return content.startswith(_build_header(content))


def _build_header(content: bytes) -> bytes:
    """Return the zero-padded header with the SHA-256 of `content` after its user block."""
    checksum = hashlib.sha256(memoryview(content)[CHECKSUM_HEADER_BYTES:]).hexdigest()
    return (_HEADER_PREFIX + checksum.encode() + b"\n").ljust(CHECKSUM_HEADER_BYTES, b"\0")


def compute_file_checksum(path: Path) -> str:
    """Return the SHA-256 of any file, or only of its checksum header if it has one.

    The header identifies the rest of the file, which is verified against it when it is read.
    """
    with path.open("rb") as file:
        if has_checksum(header := file.read(CHECKSUM_HEADER_BYTES)):
            return hashlib.sha256(header).hexdigest()
        file.seek(0)
        return hashlib.file_digest(file, "sha256").hexdigest()
