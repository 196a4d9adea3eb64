"""Staleness checks for tables, figures and the report, by the checksums of inputs and outputs.

Modification times cannot show that a curve was removed from the config, or replaced by an older
copy.
"""

from collections.abc import Callable, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path

from rotsig.files import cache_by_file_stat, read_json_model, write_text_atomic
from rotsig.settings.fields import FrozenModel
from rotsig.settings.identity import compute_digest
from rotsig.store.cell_store import CACHE_DIRECTORY
from rotsig.store.checksum import compute_file_checksum


class _BuildRecord(FrozenModel):
    """The state of a rule's files after it ran.

    Attributes:
        inputs: A digest of the rotsig version, the rule's parameters and its inputs' checksums.
        outputs: The checksum of each output.
    """

    inputs: str
    outputs: list[str]


def record_checksums(
    study_directory: Path,
    input_paths: Sequence[Path],
    output_paths: Sequence[Path],
    parameters: object,
) -> None:
    """Save the checksums of a rule's inputs and outputs, for `is_up_to_date` to compare.

    `parameters` holds the values other than input files that the outputs depend on.
    """
    record_path = _get_record_path(study_directory, output_paths)
    record = _compute_build_record(input_paths, output_paths, parameters, compute_file_checksum)
    write_text_atomic(record_path, record.model_dump_json())


def is_up_to_date(
    study_directory: Path,
    input_paths: Sequence[Path],
    output_paths: Sequence[Path],
    parameters: object,
    get_checksum: Callable[[Path], str],
) -> bool:
    """Return whether a rule's files and `parameters` are unchanged since `record_checksums`."""
    record_path = _get_record_path(study_directory, output_paths)
    if not (stored_record := read_json_model(_BuildRecord, record_path)):
        return False
    return all(map(Path.exists, output_paths)) and stored_record == _compute_build_record(
        input_paths, output_paths, parameters, get_checksum
    )


def get_cached_checksum(study_directory: Path, path: Path) -> str:
    """Return the checksum of `path`, cached in the study's directory while its stat is the same."""
    cache_path = study_directory / CACHE_DIRECTORY / f"{path.name}.seen.json"
    # A curve needs no cache entry: its checksum is stored in its first bytes.
    return (
        compute_file_checksum(path)
        if path.suffix == ".h5"
        else cache_by_file_stat(path, cache_path, compute_file_checksum)
    )


def _compute_build_record(
    input_paths: Sequence[Path],
    output_paths: Sequence[Path],
    parameters: object,
    get_checksum: Callable[[Path], str],
) -> _BuildRecord:
    """Return the record of the current contents of a rule's input and output files."""
    # The version is included because another release may compute different statistics.
    inputs_digest = compute_digest(
        _get_rotsig_version(), parameters, [get_checksum(path) for path in input_paths]
    )
    return _BuildRecord(inputs=inputs_digest, outputs=[get_checksum(path) for path in output_paths])


def _get_record_path(study_directory: Path, output_paths: Sequence[Path]) -> Path:
    """Return the path of a rule's `_BuildRecord`, which is named after its first output."""
    return study_directory / CACHE_DIRECTORY / f"{output_paths[0].name}.json"


@cache
def _get_rotsig_version() -> str:
    return version("rotsig")
