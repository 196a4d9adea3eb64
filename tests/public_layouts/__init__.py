"""Miniatures of the layouts of public data sets and export tools, with their ground truth.

`LAYOUTS[name](directory)` writes one miniature under `directory` and returns its `Layout`. The
name patterns, directories and column names follow the data set that the builder's docstring names.
Pixels, most ids and the column values are synthetic, and depend only on the layout's name.
"""

from collections.abc import Callable
from pathlib import Path

from public_layouts import (
    arrays,
    augmented_copies,
    declared_splits,
    dicom_files,
    listings,
    path_ids,
    ungrouped,
)
from public_layouts.pixels import generate_pixels
from public_layouts.writer import Kind, Layout, LayoutBuilder

__all__ = ["LAYOUTS", "Kind", "Layout", "generate_pixels"]

_MODULES = (augmented_copies, path_ids, listings, arrays, dicom_files, declared_splits, ungrouped)

LAYOUTS: dict[str, Callable[[Path], Layout]] = {
    builder.name: builder
    for module in _MODULES
    for builder in vars(module).values()
    if isinstance(builder, LayoutBuilder)
}
