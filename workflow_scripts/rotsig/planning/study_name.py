"""Names for the studies that `--images` creates. Different sources never get the same name."""

import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from itertools import chain, count, groupby
from pathlib import Path

from rotsig.data.scan import is_document, list_files
from rotsig.data.sources import LocalSource
from rotsig.files import read_json_model, write_text_atomic
from rotsig.settings.fields import MAX_NAME_BYTES, FrozenModel, is_word_character
from rotsig.settings.identity import compute_digest
from rotsig.settings.shared import RESULTS_DIR
from rotsig.settings.sources import LocalSourceConfig
from rotsig.store.curves import CorruptCurveError, read_curve

_GENERIC_NAMES = {"image", "images", "img", "imgs", "train", "data"}


class _SourceRecord(FrozenModel):
    """The source that a study's name is reserved for.

    Attributes:
        path: The resolved path of the images.
        listing: A digest of their file names and sizes, which identifies them after a move.
    """

    path: Path
    listing: str


class LocalStudyName:
    """The name of the study on a local source.

    A name already reserved for the source's path is reused. Otherwise `name` is the last component
    of the path, or the previous one if the last is generic, such as 'images'. On a collision, the
    parent directory's name is prepended, and then a number is appended.
    """

    def __init__(self, source: LocalSourceConfig, name: str | None = None) -> None:
        """Derive the name from `source`, unless an earlier derivation is passed as `name`."""
        self.source = source
        self.images_path = source.images.resolve()
        self.name = name or self._derive_name()

    def _derive_name(self) -> str:
        """Return the name reserved for the source, or else the first candidate that is usable."""
        path = self.images_path
        components = [*path.parent.parts[1:], path.name if path.is_dir() else path.stem]
        components = components[:-1] if components[-1].lower() in _GENERIC_NAMES else components
        short_name, long_name = build_study_name(components[-1:]), build_study_name(components[-2:])
        candidates = chain(
            [short_name, long_name], (f"{long_name[:75]}_{number}" for number in count(2))
        )
        records = {
            directory.name: self._read_source_record(directory.name)
            for directory in sorted(RESULTS_DIR.glob("*/"))
        }
        reserved_names = (
            name for name, record in records.items() if record and record.path == path
        )
        return next(chain(reserved_names, filter(self._is_name_usable, candidates)))

    def reserve_name(self) -> None:
        """Record the source in the study's directory, so that no other source gets `name`."""
        record = _SourceRecord(path=self.images_path, listing=self.listing_digest)
        write_text_atomic(RESULTS_DIR / self.name / ".images.json", record.model_dump_json())

    @cached_property
    def listing_digest(self) -> str:
        """A digest of the names and sizes of the source's files, excluding documentation."""
        directory = self.images_path if self.images_path.is_dir() else self.images_path.parent
        names = list_files(directory) if self.images_path.is_dir() else [self.images_path.name]
        data_names = [
            name for name in names if not is_document(name) or not self.images_path.is_dir()
        ]
        return compute_digest([(name, (directory / name).stat().st_size) for name in data_names])

    def _is_name_usable(self, name: str) -> bool:
        """Return whether the study `name` is unused, or holds results of this source."""
        if record := self._read_source_record(name):
            # A reserved name is usable only if its source was moved to `images_path`.
            return not record.path.exists() and record.listing == self.listing_digest
        # A study can lack a source record, for example if a config file created it.
        if {path.name for path in (RESULTS_DIR / name).glob("points/*/*")} - {name}:
            return False
        if not (path := next((RESULTS_DIR / name).glob("curves/**/*.h5"), None)):
            return True
        with suppress(CorruptCurveError):
            provenance = read_curve(path, series=False).provenance
            source = LocalSource(name, self.source)
            return provenance.dataset == name and provenance.data.available == len(
                source.build_index().items
            )
        return True

    def _read_source_record(self, name: str) -> _SourceRecord | None:
        """Return the source that the study `name` is reserved for, or None if it has no record."""
        return read_json_model(_SourceRecord, RESULTS_DIR / name / ".images.json")


def build_study_name(name_components: Sequence[str]) -> str:
    """Join `name_components` into a valid study name, or return 'images' if that is empty.

    Each run of non-word characters becomes one underscore, and a long name is truncated.
    """
    text = unicodedata.normalize("NFC", "_".join(name_components))
    name = "".join(
        "".join(characters) if is_word else "_"
        for is_word, characters in groupby(text, is_word_character)
    )
    return name[:80].encode()[: MAX_NAME_BYTES - 4].decode(errors="ignore").strip("_") or "images"
