"""Conversion of curves to tables, and of tables to and from CSV."""

import re
from collections.abc import Sequence
from io import StringIO
from pathlib import Path

import numpy as np
import pandas as pd

from rotsig.report.health import HealthCheckFunction
from rotsig.store.curves import Curve

_TEXT_COLUMNS = ["dataset", "source", "encoder", "method", "truth", "predicted", "note", "rotation"]
# The start of a spreadsheet formula. Leading apostrophes match too, so that escaping is reversible.
_FORMULA_PATTERN = r"'*[-=+@\t\r]"


def get_cell_columns(curve: Curve) -> dict[str, str]:
    """Return the curve's non-empty "dataset", "encoder" and "method" names, by column name."""
    names = {key: getattr(curve.provenance, key) for key in ("dataset", "encoder", "method")}
    return {key: name for key, name in names.items() if name}


def build_points_table(curves: Sequence[Curve], get_checks: HealthCheckFunction) -> pd.DataFrame:
    """Return one row per point (curve, seed and angle), with a column per metric.

    The column "health" lists the point's failed checks, and "gap" says why metrics are empty.
    """
    table = pd.concat(
        [_build_curve_table(curve, get_checks) for curve in curves], ignore_index=True
    )
    return table[[*table.columns.drop(["health", "gap"]), "health", "gap"]]


def _build_curve_table(curve: Curve, get_checks: HealthCheckFunction) -> pd.DataFrame:
    """Return the rows of the points table for one curve."""
    seeds, angles = np.meshgrid(curve.seed, curve.angle, indexing="ij")
    gaps = np.full(seeds.shape, "", dtype=object)
    for seed, angle, part, reason in curve.provenance.gaps:
        spans_all_angles = curve.provenance.parts[part].per != "point"
        column = slice(None) if spans_all_angles else np.searchsorted(curve.angle, angle)
        gaps[np.searchsorted(curve.seed, seed), column] += f"{part}: {reason}. "
    health = np.full(seeds.shape, "", dtype=object)
    for check in get_checks(curve):
        health[check.failed] += f"{check.metric}: {check.problem.name}. "
    metric_names = [name for part in curve.provenance.parts.values() for name in part.metrics]
    columns: dict[str, np.ndarray] = {
        "seed": seeds,
        "angle": angles,
        **{name: curve[name] for name in metric_names},
    }
    if (precisions := curve.used("precision")) is not None:
        columns["precision"] = precisions
    columns |= {"health": health, "gap": gaps}
    return pd.DataFrame(
        get_cell_columns(curve) | {name: values.ravel() for name, values in columns.items()}
    )


def to_escaped_csv(table: pd.DataFrame) -> str:
    """Convert `table` to CSV, prefixing an apostrophe to text that a spreadsheet would execute."""
    escaped_columns = {
        name: table[name].replace(formulas, ["'" + formula for formula in formulas])
        for name in table.select_dtypes(exclude=["number", "bool"])
        if (
            formulas := [
                value
                for value in table[name].unique()
                if isinstance(value, str) and re.match(_FORMULA_PATTERN, value)
            ]
        )
    }
    return table.assign(**escaped_columns).to_csv(index=False, lineterminator="\n")


def read_table(source: Path | StringIO) -> pd.DataFrame:
    """Read a CSV from `to_escaped_csv`. Names are unescaped and stay strings, even 007 or NA."""
    table = pd.read_csv(
        source, dtype=dict.fromkeys(_TEXT_COLUMNS, str), keep_default_na=False, na_values=[""]
    )
    escape_pattern = f"^'(?={_FORMULA_PATTERN})"
    for name in table.columns.intersection(_TEXT_COLUMNS):
        table[name] = table[name].fillna("").str.replace(escape_pattern, "", regex=True)
    return table
