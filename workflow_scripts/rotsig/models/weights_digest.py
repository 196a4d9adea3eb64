"""Content digests of files of initial weights. This module does not import torch."""

import hashlib
import json
from pathlib import Path
from typing import BinaryIO

from rotsig.errors import RotsigError
from rotsig.files import cache_by_file_stat
from rotsig.settings.identity import compute_digest

DIGEST_METADATA_KEY = "rotsig_digest"  # the key of the digest in a safetensors file's metadata


class CorruptWeightsError(RotsigError):
    """A weights file is truncated, or its tensors differ from those that were downloaded."""


def compute_weights_digest(path: Path) -> str:
    """Hash the tensors in the safetensors file `path`, regardless of their order and the metadata.

    Raises:
        CorruptWeightsError: If the file is invalid, or if its metadata records another digest.
    """
    with path.open("rb") as file:
        digest, metadata = compute_tensor_digest(file)
    if not digest or metadata.get(DIGEST_METADATA_KEY, digest) != digest:
        raise CorruptWeightsError(
            f"{path} is damaged. Delete it to download it again, or replace it."
        )
    return digest


def compute_tensor_digest(stream: BinaryIO) -> tuple[str | None, dict[str, str]]:
    """Return the digest of the tensors in a safetensors `stream`, and the stream's metadata.

    Return (None, {}) if the stream is truncated or malformed.
    """
    file_size, hasher = stream.seek(0, 2), hashlib.sha256()
    stream.seek(0)
    try:
        header = json.loads(stream.read(min(file_size, int.from_bytes(stream.read(8), "little"))))
        metadata, data_offset = header.pop("__metadata__", None) or {}, stream.tell()
        if data_offset + max(entry["data_offsets"][1] for entry in header.values()) != file_size:
            return None, {}
        for name, entry in sorted(header.items()):
            begin, end = entry["data_offsets"]
            stream.seek(data_offset + begin)
            hasher.update(f"{name} {entry['dtype']} {entry['shape']}".encode())
            hasher.update(stream.read(end - begin))
    except (ValueError, KeyError, TypeError, AttributeError):
        return None, {}
    return hasher.hexdigest()[:16], metadata


def get_checkpoint_digest(path: Path, cache_directory: Path) -> str | None:
    """Return the digest of the bytes of a user's checkpoint, or None if `path` is not a file.

    The file may have any format. Its digest is cached in `cache_directory` until the file changes.
    """

    def hash_file(_: Path) -> str:
        with path.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()[:16]

    return (
        cache_by_file_stat(path, cache_directory / f".{compute_digest(path)}.json", hash_file)
        if path.is_file()
        else None
    )


def get_cached_weights_digest(path: Path) -> str | None:
    """Return `compute_weights_digest(path)`, or None if the file is missing or corrupt.

    The digest is cached beside the file until the file changes.
    """
    try:
        return cache_by_file_stat(
            path, path.with_name(f".{path.stem}.json"), compute_weights_digest
        )
    except (FileNotFoundError, CorruptWeightsError):
        return None
