"""Import of external pair-accuracy curves from a CSV, .npy or .npz file."""

import re
from collections.abc import Iterator
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rotsig.data.formats.csv_table import MISSING_VALUE_MARKERS, normalize_spelling, parse_csv
from rotsig.data.preprocessed import DatasetManifest
from rotsig.errors import RotsigError, format_list
from rotsig.methods import METHODS
from rotsig.settings.angles import ANGLE_DECIMALS, MAX_ANGLE_COUNT
from rotsig.settings.encoders import resolve_timm_name
from rotsig.settings.fields import normalize_name
from rotsig.store.cells import MAIN_PART
from rotsig.store.curves import Curve, Provenance, StoredMetricGroup
from rotsig.store.examples import NPZ_READ_ERRORS

MAX_IMPORTED_POINTS = 50_000_000
_CELL_COLUMNS = ["dataset", "encoder", "method"]
_REQUIRED_COLUMNS = [*_CELL_COLUMNS, "angle", "accuracy"]
_METHOD_ALIASES = {normalize_name(method.title): name for name, method in METHODS.items()} | {
    "moco": "moco_v2"
}
# For each axis of a grid, a regular expression for the name of the array that labels it.
# Paper A's authors name the array of models encoder_methods.
_AXIS_NAME_PATTERNS = {
    "seeds": "seeds?",
    "data sets": "datasets?(names)?",
    "models": "(models?|encodermethods?|encoders?)(names)?",
    "angles": "angles?(deg|degrees)?",
}
# The fields are [dataset, encoder, method], seeds, angles and (seeds, angles) accuracies.
RawCurve = tuple[list[str], NDArray, NDArray, NDArray]


def import_curves(path: Path) -> list[Curve]:
    """Read the curves in `path`, converting percentages to fractions.

    Raises RotsigError if the file is malformed or its accuracies are out of range.
    """
    raw_curves = list(
        _read_array_curves(path)
        if path.suffix.lower() in {".npy", ".npz"}
        else _read_csv_curves(path)
    )
    accuracies = np.concatenate([values[np.isfinite(values)] for *_, values in raw_curves])
    is_percent = len(accuracies) and accuracies.min() > 1
    if not len(accuracies):
        raise RotsigError(f"{path} contains no finite accuracy values.")
    if accuracies.min() < 0 or accuracies.max() > (100 if is_percent else 1):
        raise RotsigError(
            f"{path} has accuracies from {accuracies.min():g} to {accuracies.max():g}. "
            "Give them all as fractions from 0 to 1, or all as percentages."
        )
    return [
        _build_curve(path, *raw_curve[:3], raw_curve[3] / (100 if is_percent else 1))
        for raw_curve in raw_curves
    ]


def _build_curve(
    path: Path, cell_names: list[str], seeds: NDArray, angles: NDArray, values: NDArray
) -> Curve:
    """Build a Curve with sorted axes and placeholder provenance from (seeds, angles) `values`."""
    angles = np.where(angles == 360, angles, angles % 360).round(ANGLE_DECIMALS)
    if len(np.unique(angles)) < len(angles) or len(angles) > MAX_ANGLE_COUNT:
        raise RotsigError(
            f"{path}: angles must be unique modulo 360, and a curve may have at most "
            f"{MAX_ANGLE_COUNT:,}. Remove the duplicate or excess angles."
        )
    text_fields: dict[str, Any] = dict.fromkeys(
        ["partner", "weights", "settings_digest", "identity"], ""
    )
    text_fields |= zip(_CELL_COLUMNS, cell_names, strict=True)
    zero_counts: dict[str, Any] = dict.fromkeys(["images", "available", "classes"], 0)
    provenance = Provenance(
        experiment="signatures",
        **text_fields,
        settings={},
        data_digest="",
        data=DatasetManifest(digest="", mask_digest=None, split_digest="", **zero_counts),
        source_signature="",
        parts={MAIN_PART: StoredMetricGroup(metrics=("accuracy",), per="point")},
        gaps=(),
        environments=(),
    )
    values = np.where(np.isfinite(values), values, np.nan)[seeds.argsort()][:, angles.argsort()]
    return Curve(np.sort(angles), np.sort(seeds), {"accuracy": values}, provenance)


def _read_csv_curves(path: Path) -> Iterator[RawCurve]:
    """Yield the curves of a CSV file that has one row per point."""

    def normalize_header(header: list[str]) -> list[str]:
        """Normalize the column names, dropping parenthesized units and a plural s."""
        return [
            re.sub(r"s?$", "", normalize_name(re.sub(r"\(.*\)", "", column)), count=1)
            for column in header
        ]

    header, records = parse_csv(
        path, lambda header: len({*_REQUIRED_COLUMNS, "seed"} & {*normalize_header(header)})
    )
    columns = normalize_header(header)
    if missing_columns := [name for name in _REQUIRED_COLUMNS if name not in columns]:
        raise RotsigError(
            f"{path} has no column {missing_columns[0]}. It needs "
            f"{format_list(_REQUIRED_COLUMNS)}, and has {format_list(header)}."
        )
    if duplicate_columns := [
        name for name in [*_REQUIRED_COLUMNS, "seed"] if columns.count(name) > 1
    ]:
        raise RotsigError(f"{path} has two columns named {duplicate_columns[0]}. Remove one.")
    if not records:
        raise RotsigError(f"{path} has no rows under its header.")
    if overlong_line := next(
        (line for line, fields in records if any(fields[len(header) :])), None
    ):
        raise RotsigError(
            f"{path}, line {overlong_line}: it has more cells than the header. Quote any "
            "value that contains a comma."
        )
    line_numbers, fields = zip(*records, strict=True)
    text_table = (
        pd.DataFrame(fields, index=line_numbers).reindex(columns=range(len(header))).fillna("")
    )
    text_table = text_table.set_axis(columns, axis=1)
    table = text_table[_CELL_COLUMNS].assign(seed=0.0)
    for name in ["angle", "accuracy"] + ["seed"] * ("seed" in columns):
        table[name] = _parse_numbers(path, name, text_table[name].astype(str))
    for name in _CELL_COLUMNS:
        is_empty = table[name] == ""
        # An encoder or method column may be entirely empty; otherwise report the first empty row.
        for line in table.index[is_empty][: name == "dataset" or not is_empty.all()]:
            raise RotsigError(f"{path}, line {line}: {name} is empty. Fill it in on every row.")
        # Replace spelling variants of a name with the first one.
        table[name] = table[name].groupby(table[name].map(normalize_spelling)).transform("first")
    table["encoder"] = table.encoder.map(
        {name: resolve_timm_name(name) for name in table.encoder.unique()}
    )
    table["method"] = table.method.map(
        {name: _METHOD_ALIASES.get(normalize_name(name), name) for name in table.method.unique()}
    )
    for line in table.index[table.duplicated([*_CELL_COLUMNS, "seed", "angle"])][:1]:
        raise RotsigError(
            f"{path}, line {line}: that curve has this angle already. If the rows are repeats, "
            "number them in a column named seed."
        )
    _check_point_count(
        path, table.groupby(_CELL_COLUMNS).ngroups * table.seed.nunique() * table.angle.nunique()
    )
    for cell_names, rows in table.groupby(_CELL_COLUMNS, sort=False):
        grid = rows.pivot(index="seed", columns="angle", values="accuracy")
        yield (
            list(cell_names),
            grid.index.to_numpy(int),
            grid.columns.to_numpy(float),
            grid.to_numpy(),
        )


def _parse_numbers(path: Path, column: str, fields: pd.Series) -> pd.Series:
    """Parse the text `fields` of `column` as floats, or raise RotsigError naming the invalid line.

    Decimal commas and trailing degree or percent signs are accepted, and a value with a percent
    sign is divided by 100. Only an accuracy may be missing.
    """
    normalized = fields.str.rstrip("%° \u00a0").str.replace(",", ".").str.replace("\u2212", "-")
    numbers = pd.to_numeric(normalized, errors="coerce").astype(float)
    is_invalid = ~np.isfinite(numbers) & ~(
        fields.isin({"", *MISSING_VALUE_MARKERS}) & (column == "accuracy")
    )
    for line in fields.index[is_invalid | ((column == "seed") & (numbers % 1 != 0))][:1]:
        expected_type = "an integer" if column == "seed" else "a number"
        raise RotsigError(
            f"{path}, line {line}: {column} must be {expected_type}, and is {fields[line]!r}."
        )
    return numbers.mask(fields.str.endswith("%"), numbers / 100)


def _read_array_curves(path: Path) -> Iterator[RawCurve]:
    """Yield the curves of the ([seeds,] datasets, models, angles) array in a .npy or .npz file."""
    try:
        loaded = np.load(path, mmap_mode="r")
        arrays = {"": loaded} if isinstance(loaded, np.ndarray) else dict(loaded)
    except NPZ_READ_ERRORS as error:
        raise RotsigError(
            f"{path} cannot be read as plain arrays of numbers and text: {error}"
        ) from None
    grid_names = [
        name
        for name, values in arrays.items()
        if values.ndim in {3, 4} and values.dtype.kind in "fiu"
    ]
    grid_names = ["accuracy"] if "accuracy" in grid_names else grid_names
    if len(grid_names) != 1 or not arrays[grid_names[0]].size:
        contents = format_list(
            [f"{name} {values.shape}".strip() for name, values in arrays.items()]
        )
        raise RotsigError(
            f"{path} holds {contents}. It needs one array of shape (datasets, models, angles) "
            "or (seeds, datasets, models, angles). If there are several, name that one 'accuracy'."
        )
    _check_point_count(path, arrays[grid_names[0]].size)
    grid = arrays[grid_names[0]].astype(float).reshape(-1, *arrays[grid_names[0]].shape[-3:])
    seeds, datasets, models, angles = (
        _get_axis_labels(path, arrays, axis, length)
        for axis, length in zip(_AXIS_NAME_PATTERNS, grid.shape, strict=True)
    )
    methods = arrays.get("methods", np.array([]))
    if len(methods) == grid.shape[2]:
        models = np.array(
            [
                f"{encoder} {method}"
                for encoder, method in zip(models, methods.astype(str), strict=True)
            ]
        )
    cells = [(name, *_split_model_name(model)) for name, model in product(datasets, models)]
    if len(set(cells)) < len(cells):
        raise RotsigError(f"{path} has duplicate dataset or model names. Make them unique.")
    for cell, (row, column) in zip(cells, np.ndindex(grid.shape[1:3]), strict=True):
        yield list(map(str, cell)), seeds, angles, grid[:, row, column]


def _get_axis_labels(path: Path, arrays: dict[str, NDArray], axis: str, length: int) -> NDArray:
    """Return the `length` labels of `axis` from the matching entry of `arrays`.

    If there is none, angles are evenly spaced over the circle from 0, and other axes are numbered.
    """
    array_name = next(
        (name for name in arrays if re.fullmatch(_AXIS_NAME_PATTERNS[axis], normalize_name(name))),
        None,
    )
    numbered_labels = np.array([f"{axis[:-1].capitalize()} {index + 1}" for index in range(length)])
    default_labels = {"seeds": np.arange(length), "angles": np.arange(length) * 360 / length}.get(
        axis, numbered_labels
    )
    if array_name is None:
        return default_labels
    labels, is_numeric = np.atleast_1d(arrays[array_name]), default_labels is not numbered_labels
    if labels.shape != (length,) or (
        is_numeric and not (labels.dtype.kind in "fiu" and np.isfinite(labels).all())
    ):
        raise RotsigError(
            f"{path}: {array_name} must be {length} {'numbers' if is_numeric else 'names'}, "
            f"one for each of the {axis}."
        )
    return labels.astype(default_labels.dtype if is_numeric else str)


def _split_model_name(model: str) -> tuple[str, str]:
    """Split a name such as 'MoCo ResNet-18' or 'resnet18-simclr' into (encoder, method).

    The method is empty if `model` names no known method.
    """
    method_pattern = "|".join(
        "[ _-]?".join(name) for name in sorted(_METHOD_ALIASES, key=len, reverse=True)
    )
    for pattern in (
        rf"(?P<method>{method_pattern})[ _+/-]+(?P<encoder>.+)",
        rf"(?P<encoder>.+?)[ _+/-]+(?P<method>{method_pattern})",
    ):
        if match := re.fullmatch(pattern, model, re.IGNORECASE):
            encoder = resolve_timm_name(match["encoder"])
            return encoder, _METHOD_ALIASES[normalize_name(match["method"])]
    return resolve_timm_name(model), ""


def _check_point_count(path: Path, point_count: int) -> None:
    """Raise RotsigError if `point_count` exceeds `MAX_IMPORTED_POINTS`."""
    if point_count > MAX_IMPORTED_POINTS:
        raise RotsigError(
            f"{path} spans {point_count:,} points, and the limit is {MAX_IMPORTED_POINTS:,}. "
            "Split it into smaller files."
        )
