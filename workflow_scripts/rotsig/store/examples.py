"""Storage of example arrays.

They contain the user's images, so they are in separate files that points and curves refer to.
"""

import hashlib
import io
import zlib
from pathlib import Path
from zipfile import BadZipFile

import numpy as np
from numpy.typing import NDArray

from rotsig.files import write_bytes_atomic

PICTURES_DIRECTORY = "pictures"  # in a study's directory: every file that shows a user's image
ExampleArrays = dict[str, NDArray]
NPZ_READ_ERRORS = ValueError, EOFError, OSError, BadZipFile, zlib.error


def serialize_arrays(arrays: ExampleArrays) -> bytes:
    """Return `arrays` as a compressed .npz archive."""
    np.savez_compressed(file := io.BytesIO(), **arrays)  # type: ignore[arg-type]
    return file.getvalue()


def save_examples(study_directory: Path, arrays: ExampleArrays) -> str:
    """Write `arrays` to pictures/examples/ and return the file name, a hash of their content."""
    content = b"".join(name.encode() + arrays[name].tobytes() for name in sorted(arrays))
    file_name = f"{hashlib.sha256(content).hexdigest()[:16]}.npz"
    write_bytes_atomic(
        study_directory / PICTURES_DIRECTORY / "examples" / file_name, serialize_arrays(arrays)
    )
    return file_name


def load_examples(study_directory: Path, file_name: str) -> ExampleArrays:
    """Return the saved arrays, or {} if the file is absent or corrupt: no metric depends on it."""
    try:
        path = study_directory / PICTURES_DIRECTORY / "examples" / Path(file_name).name
        return dict(np.load(io.BytesIO(path.read_bytes())))
    except NPZ_READ_ERRORS:
        return {}
