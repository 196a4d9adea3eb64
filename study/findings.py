"""Rendering of docs/findings.md, whose numbers are looked up in the tables of study.answers."""

import sys
from functools import cache
from pathlib import Path

import pandas as pd
from jinja2 import Environment, StrictUndefined

from rotsig.experiments.pretexts.settings import PRETEXT_SPECS
from study.answers import ANSWERS_DIRECTORY
from study.runs import DATASET_TITLES


@cache
def _read_table(table_name: str) -> pd.DataFrame:
    return pd.read_csv(ANSWERS_DIRECTORY / f"{table_name}.csv")


def select_rows(table_name: str, **filters: object) -> pd.DataFrame:
    """Return the rows of the table `table_name` whose columns equal the values in `filters`."""
    table = _read_table(table_name)
    for column, value in filters.items():
        table = table[table[column] == value]
    return table


def select_row(table_name: str, **filters: object) -> pd.Series:
    """Return the only row that matches `filters`. Raise ValueError unless there is exactly one."""
    ((_, matching_row),) = select_rows(table_name, **filters).iterrows()
    return matching_row


def format_interval(row: pd.Series, column: str, scale: int = 100, digits: int = 1) -> str:
    """Format `column` of `row` as 'value (low to high)', by default in percentage points."""
    value, low, high = (scale * row[column + suffix] for suffix in ("", "_low", "_high"))
    return f"{value:z.{digits}f} ({low:z.{digits}f} to {high:z.{digits}f})"


def render_findings(template: str) -> str:
    """Render the Jinja source `template` with the table lookups and number filters."""
    environment = Environment(
        undefined=StrictUndefined, trim_blocks=True, keep_trailing_newline=True
    )
    environment.filters |= {
        "interval": format_interval,
        "points": lambda fraction: f"{100 * fraction:z.1f}",
    }
    environment.filters |= {"percent": "{:.0%}".format, "count": "{:,.0f}".format}
    return environment.from_string(template).render(
        select_row=select_row,
        select_rows=select_rows,
        dataset_titles=DATASET_TITLES,
        pretext_specs=PRETEXT_SPECS,
    )


if __name__ == "__main__":
    template_path, output_path = map(Path, sys.argv[1:])
    output_path.write_text(render_findings(template_path.read_text()))
