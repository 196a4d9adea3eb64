"""The only module that knows what earlier releases stored. Other modules see the current format.

Files are upgraded in memory as they are read. To introduce a curve format, append a function to
`_CURVE_UPGRADES`, which increments `FORMAT_VERSION`, and add a study of it to tests/releases/.

Format 1 is that of releases up to 0.2.0, and format 2 that of 0.3.0.
"""

import io
import json
import os
import signal
import warnings
from base64 import b64decode, b64encode
from collections.abc import Callable, Collection, Container, Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from rotsig.store.cells import CacheKey, Cell, Evaluator
from rotsig.store.checksum import has_checksum, verify_checksum
from rotsig.store.examples import ExampleArrays, serialize_arrays

_PARSE_TIMEOUT_SECONDS = 2  # of CPU time


# Curves


@dataclass
class RawCurve:
    """The undecoded content of an open curve file, which each upgrade edits in place.

    `read_group(name)` returns the arrays of an HDF5 group; "" names the root group, without `angle`
    and `seed`. It caches its result, so edits to the returned dict persist. `examples` are example
    arrays that an upgrade extracted from the file.
    """

    attributes: dict[str, str | int]
    angle: NDArray[np.float64]
    seed: NDArray[np.int64]
    read_group: Callable[[str], ExampleArrays]
    has_checksum: bool
    examples: ExampleArrays = field(default_factory=dict)


def _upgrade_format_1(curve: RawCurve) -> None:
    """Convert `curve` to format 2. Raise ValueError if its axes or metrics are inconsistent."""
    # Format 1 has no checksum, so only its structure can reveal corruption.
    parts = dict(json.loads(str(curve.attributes["parts"])))
    shapes = {name: values.shape for name, values in curve.read_group("").items()}
    expected_shape = len(curve.seed), len(curve.angle)
    if not all((np.diff(axis) > 0).all() for axis in (curve.angle, curve.seed)):
        raise ValueError("The arrays angle and seed must be strictly increasing.")
    for name in (name for part in parts.values() for name in part["metrics"]):
        if shapes.get(name) != expected_shape:
            raise ValueError(f"{name} has shape {shapes.get(name)}; expected {expected_shape}.")
    method, _, variant = str(curve.attributes["method"]).partition("-")
    # The weights' hash was not recorded, and the examples were stored in the curve itself.
    curve.attributes |= {"method": method, "variant": variant, "weights_digest": "", "examples": ""}
    curve.examples = curve.read_group("examples")


_CURVE_UPGRADES: dict[int, Callable[[RawCurve], None]] = {1: _upgrade_format_1}  # by source format
FORMAT_VERSION = max(_CURVE_UPGRADES) + 1


def upgrade_curve(curve: RawCurve) -> None:
    """Convert `curve` to the current format; its `format_version` remains that of the file.

    Raises:
        KeyError, TypeError, ValueError: The content is not a valid curve of its format.
    """
    format_version = int(curve.attributes["format_version"])
    if not curve.has_checksum and format_version != 1:
        raise ValueError(f"A curve with format_version={format_version} must have a checksum.")
    for source_version in range(format_version, FORMAT_VERSION):
        _CURVE_UPGRADES[source_version](curve)


def is_outdated_format(format_version: int) -> bool:
    return format_version < FORMAT_VERSION


def is_safe_to_parse(content: bytes, parse: Callable[[], object]) -> bool:
    """Return whether `parse` can be called on a curve file's `content` without a hang or crash.

    HDF5 can loop forever on a corrupt file. The checksum rules that out, but format 1 has none, so
    there `parse` is first called in a forked process, with a timeout. It may raise an exception.
    """
    if has_checksum(content):
        return verify_checksum(content)
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):
        child_pid = os.fork()
    if not child_pid:
        try:
            signal.signal(signal.SIGPROF, signal.SIG_DFL)
            signal.setitimer(signal.ITIMER_PROF, _PARSE_TIMEOUT_SECONDS)
            parse()
        finally:
            os._exit(0)
    return os.waitpid(child_pid, 0)[1] == 0


def restrict_to_stored_metrics(cell: Cell, stored_names: Container[str]) -> Cell:
    """Return `cell` as an earlier release measured it, with only the metrics in `stored_names`.

    A part that is left without metrics is dropped, unless the user selected it: then each of its
    evaluators keeps its first metric, so that the part counts as missing.
    """

    def restrict_evaluator(evaluator: Evaluator, keep_first: bool) -> Evaluator:
        metrics, series = (
            tuple(name for name in names if name + evaluator.suffix in stored_names)
            for names in (evaluator.metrics, evaluator.series)
        )
        return replace(evaluator, metrics=metrics or evaluator.metrics[:keep_first], series=series)

    parts = {}
    for name, part in cell.parts.items():
        evaluators = tuple(
            restrict_evaluator(evaluator, part.is_user_selected) for evaluator in part.evaluators
        )
        restricted = replace(part, evaluators=evaluators)
        if restricted.stored_names or not part.stored_names:
            parts[name] = restricted
    return replace(cell, parts=parts)


def is_earlier_stamp(stamp: str, entry_name: str, layout_digest: str) -> bool:
    """Return whether an earlier release recorded `stamp` for the files of a catalog entry."""
    return stamp in {entry_name, f"{entry_name}-{layout_digest}"}


# Journals


def decode_examples(text: str) -> ExampleArrays | str:
    """Return a journal line's examples: their file name or, in format 1, the arrays themselves.

    Format 1 embeds them as a base64 .npz archive.
    """
    return text if text.endswith(".npz") else dict(np.load(io.BytesIO(b64decode(text))))


def encode_examples(examples: ExampleArrays | str) -> str:
    """Invert `decode_examples`, so that rewriting a journal of format 1 loses no arrays."""
    return examples if isinstance(examples, str) else b64encode(serialize_arrays(examples)).decode()


def infer_cache_key(journal_directory: Path, candidate: CacheKey) -> CacheKey | None:
    """Return `candidate` if `journal_directory` is named after its identity, and otherwise None.

    This substitutes for origin.json, which format 1 lacks.
    """
    return candidate if journal_directory.name == candidate.identity else None


def fill_missing_precision(environments: Collection[dict[str, str]]) -> list[dict[str, str]]:
    """Return one curve's `environments`, with a precision in all of them if any has one.

    Format 1 did not record the precision, which was float32 on any CPU.
    """
    if not any("precision" in environment for environment in environments):
        return list(environments)
    return [
        environment | {"precision": environment.get("precision", "float32")}
        for environment in environments
    ]


# Other files


def is_resumable_checkpoint(checkpoint_keys: Container[str]) -> bool:
    """Return False for a pretext checkpoint of release 0.2.0, which is specific to one device."""
    return "velocity" in checkpoint_keys


def list_obsolete_outputs(experiment_names: Iterable[str]) -> list[str]:
    """Return the paths, relative to a study's directory, of outputs that only 0.2.0 wrote.

    The figure among them shows a user's images, so it must not remain outside pictures/.
    """
    curve_lists = [f"tables/.{name}-curves.txt" for name in experiment_names]
    return [*curve_lists, "figures/predictions.png", "figures/predictions.pdf"]
