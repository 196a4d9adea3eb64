"""The command-line options, core count and table format that all stages share."""

import os
from argparse import ArgumentParser

import pandas as pd


def create_parser(description: str) -> ArgumentParser:
    """Return a parser with the options `--device` and `--quick`."""
    parser = ArgumentParser(description=description)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--quick", action="store_true", help="one small case of each stage")
    return parser


def count_cores() -> int:
    """Return the usable core count, at most 16: a container's affinity mask may be the host's."""
    return min(16, len(os.sched_getaffinity(0)))


def format_table(table: pd.DataFrame) -> str:
    """Return `table` in Markdown, without its index."""
    return table.to_markdown(index=False)
