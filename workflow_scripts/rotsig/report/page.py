"""Rendering of report.html: a summary, then each section. The page needs no network access."""

import base64
from collections.abc import Sequence
from importlib.metadata import version
from pathlib import Path
from urllib.parse import quote

import pandas as pd
from jinja2 import Environment, FileSystemLoader, StrictUndefined

from rotsig.report.explorer import serialize_grid
from rotsig.report.findings import get_display_name, to_sentence_case
from rotsig.report.sections import ReportSection

_COLUMN_TITLES = {
    "dataset": "Data set",
    "p_value": "p-value",
    "sd": "SD",
    "t_test_p_value": "t-test p-value",
}


def render_report(study_name: str, sections: Sequence[ReportSection]) -> str:
    """Return the report's HTML. plotly.js is embedded only if a section has a panel grid."""
    environment = Environment(
        loader=FileSystemLoader(Path(__file__).with_name("templates")),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters |= {
        "to_url": _to_url,
        "format_table": _format_table,
        "serialize_grid": serialize_grid,
    }
    environment.policies["json.dumps_kwargs"] = {"separators": (",", ":")}
    plotly_source = ""
    if any(section.grid for section in sections):
        from plotly.offline import get_plotlyjs

        plotly_source = get_plotlyjs()
    template = environment.get_template("report.html")
    return template.render(
        study_name=study_name,
        sections=sections,
        plotly_source=plotly_source,
        version=version("rotsig"),
    )


def _to_url(source: bytes | str) -> str:
    """Convert a relative path to a percent-encoded URL, or PNG bytes to a data URL."""
    if isinstance(source, str):
        return quote(source)
    return f"data:image/png;base64,{base64.b64encode(source).decode()}"


def _format_table(table: pd.DataFrame) -> dict[str, list[str]]:
    """Return the formatted cells of `table` by column title, omitting empty columns.

    The columns `<name>_low` and `<name>_high` are merged into `<name>` as "value (low to high)".
    """
    columns = {str(name): list(map(_format_value, values)) for name, values in table.items()}
    for name in list(columns):
        if {name, f"{name}_low", f"{name}_high"} <= columns.keys():
            estimates = zip(
                columns[name], columns.pop(f"{name}_low"), columns.pop(f"{name}_high"), strict=True
            )
            columns[name] = [
                value + f" ({low} to {high})" * bool(low) for value, low, high in estimates
            ]
    return {
        _COLUMN_TITLES.get(name) or to_sentence_case(name.replace("_", " ")): (
            list(map(get_display_name, cells)) if name in {"encoder", "method"} else cells
        )
        for name, cells in columns.items()
        if any(cells)
    }


def _format_value(value: str | float | None) -> str:
    """Format a table cell: "" if missing, "yes" or "no", or a rounded number."""
    if pd.isna(value):
        return ""
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, float):
        return f"{value:.3g}" if abs(value) < 100 else f"{value:,.0f}"
    return str(value)
