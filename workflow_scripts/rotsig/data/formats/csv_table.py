"""A reader for CSV files exported by spreadsheets, which detects each column's role."""

import csv
import io
import re
import unicodedata
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from rotsig.data.formats.id_columns import GROUP_COLUMN_PATTERN
from rotsig.errors import RotsigError, format_list, format_suggestion
from rotsig.settings.fields import normalize_name
from rotsig.settings.sources import ColumnRole

ColumnMapping = Mapping[ColumnRole, str | None]
CsvRecord = tuple[int, list[str]]  # (line number, cells)

_COLUMN_NAME_PATTERNS: dict[ColumnRole, str] = {
    "path": "path|file|filename|filepath|image|imagepath|imagefile",
    "label": "label|class|category",
    "group": GROUP_COLUMN_PATTERN,
    "mask": "mask(path|file)?",
    "split": "split|partition",
}
_HEADER_SEARCH_ROW_COUNT = 50
MISSING_VALUE_MARKERS = {
    "NA",
    "N/A",
    "#N/A",
    "NaN",
    "nan",
    "NULL",
    "#DIV/0!",
    "#VALUE!",
    "#REF!",
    "#NAME?",
}
_COLUMNS_OPTION_EXAMPLE = "--columns path=image_id label=diagnosis group=patient"


@dataclass(frozen=True)
class CsvTable:
    """A parsed CSV file. `column_indices` maps each role that is present to its column."""

    path: Path
    header: list[str]
    records: list[CsvRecord]
    column_indices: dict[ColumnRole, int]

    @property
    def unused_columns(self) -> list[str]:
        """The names of the columns that have no role."""
        return [
            name
            for index, name in enumerate(self.header)
            if name and index not in self.column_indices.values()
        ]

    def get_column(self, index: int | None) -> list[str]:
        """Return a column's cells. Missing values are blank, as are all if `index` is None."""
        cells = (
            row[index] if index is not None and index < len(row) else "" for _, row in self.records
        )
        return ["" if cell in MISSING_VALUE_MARKERS else cell for cell in cells]

    def find_overlong_lines(self) -> Iterator[int]:
        """Yield the line numbers of rows that have a non-empty cell beyond the header's width."""
        return (
            line_number for line_number, cells in self.records if any(cells[len(self.header) :])
        )

    def get_unused_values(self) -> dict[str, list[str]]:
        """Return the cells of each column that has no role, by the column's name."""
        return {name: self.get_column(self.header.index(name)) for name in self.unused_columns}


def read_csv_table(path: Path, columns: ColumnMapping) -> CsvTable:
    """Read a CSV listing, and assign roles to its columns.

    `columns` maps roles to column names and overrides detection by name. Raises RotsigError if
    the path column or a configured column is missing, or if several columns match one role.
    """

    def score_header(header: list[str]) -> int:
        """Count the roles that `header` provides, or return 0 if it has no path column."""
        roles = [role for role in _COLUMN_NAME_PATTERNS if _find_columns(header, role, columns)]
        return len(roles) * ("path" in roles)

    header, records = parse_csv(path, score_header)
    if records is None:
        raise RotsigError(
            f"{path} has no column named {columns.get('path') or 'path'}; it has "
            f"{format_list(header)}. Assign their roles with 'columns', as in "
            f"{_COLUMNS_OPTION_EXAMPLE}."
        )
    column_indices = {}
    for role in _COLUMN_NAME_PATTERNS:
        indices = _find_columns(header, role, columns)
        if len(indices) > 1:
            raise RotsigError(
                f"{path}: the columns {format_list([header[index] for index in indices])} all mean "
                f"{role}. Select one with 'columns', as in --columns {role}={header[indices[0]]}."
            )
        if indices:
            column_indices[role] = indices[0]
        elif name := columns.get(role):
            raise RotsigError(
                f"{path} has no column {name!r}. {format_suggestion(name, filter(None, header))}"
            )
    return CsvTable(path, header, records, column_indices)


def _find_columns(header: list[str], role: ColumnRole, columns: ColumnMapping) -> list[int]:
    """Return the indices of the columns for `role`: as set in `columns`, or else by their names."""
    normalized_names = [normalize_name(name) for name in header]
    if role in columns:
        exact_matches = [index for index, name in enumerate(header) if name == columns[role]]
        return exact_matches or [
            index
            for index, name in enumerate(normalized_names)
            if name and name == normalize_name(columns[role] or "")
        ]
    assigned_names = {normalize_name(name or "") for name in columns.values()}
    pattern = re.compile(f"({_COLUMN_NAME_PATTERNS[role]})s?")
    return [
        index
        for index, name in enumerate(normalized_names)
        if name not in assigned_names and pattern.fullmatch(name)
    ]


def parse_csv(
    path: Path, score_header: Callable[[list[str]], int]
) -> tuple[list[str], list[CsvRecord] | None]:
    """Return (header, records) of a UTF-8 CSV file, detecting its delimiter and header row.

    The header is the row that maximizes `score_header`. Title rows above it, empty rows and
    repeated headers are skipped. If every row scores 0, returns the widest row and None.
    """
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeError:
        raise RotsigError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from None

    def iter_records(delimiter: str) -> Iterator[CsvRecord]:
        reader = csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True)
        return ((reader.line_num, [cell.strip() for cell in cells]) for cells in reader)

    candidates = []  # (delimiter, line number, cells)
    for delimiter in ",;\t|":
        with suppress(csv.Error):
            candidates += [
                (delimiter, *record)
                for record in islice(iter_records(delimiter), _HEADER_SEARCH_ROW_COUNT)
            ]
    delimiter, header_line_number, header = max(
        candidates,
        key=lambda candidate: (score_header(candidate[2]), sum(map(bool, candidate[2]))),
        default=(",", 0, []),
    )
    if not score_header(header):
        return list(filter(None, header)), None
    try:
        return header, [
            (line_number, cells)
            for line_number, cells in iter_records(delimiter)
            if line_number > header_line_number and any(cells) and cells != header
        ]
    except csv.Error as error:
        raise RotsigError(f"{path} cannot be read as a table: {error}.") from None


def normalize_spelling(name: str) -> str:
    """Normalize case, Unicode form, whitespace and trailing periods: 'Cat.' becomes 'cat'."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split()).rstrip(".")
