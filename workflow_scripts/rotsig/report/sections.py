"""The data types of a report section and its contents."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import pandas as pd

from rotsig.report.findings import Finding
from rotsig.report.metrics import MetricSpec
from rotsig.report.panels import Panel


class ReportImage(NamedTuple):
    """An image with a caption.

    `source` is either PNG bytes to embed or, if the image shows a user's data, its path relative to
    the study directory.
    """

    caption: str
    source: bytes | str


class ReportTable(NamedTuple):
    """A collapsible table. `text` is shown between the caption and the table."""

    caption: str
    table: pd.DataFrame
    is_collapsed: bool = False
    text: str = ""


class PanelGrid(NamedTuple):
    """An interactive grid of panels. `marker_legend` explains the star on marked panels."""

    metrics: Sequence[MetricSpec]
    panels: Sequence[Panel]
    marker_legend: str = ""


class PlaceholderImage(NamedTuple):
    """A built-in SVG illustration, shown instead of a user's image.

    Attributes:
        is_alternate: Use the second of the two illustrations.
        angle: Counterclockwise rotation in degrees.
        fill: Gray level (0 to 255) of the corners that the rotation uncovers.
    """

    is_alternate: bool = False
    angle: float = 0
    zoom: float = 1
    fill: int = 0


@dataclass(frozen=True)
class ReportSection:
    """One section of the report. If `text` is empty, it gets no heading or body of its own.

    Attributes:
        protocol_summary: What the experiment did, for the summary at the top of the page. The
            summary also shows `example_pairs`, headline `findings` and `scale_summary`.
        example_pairs: (caption, first image, second image) tuples.
        methods_text: A paragraph for the Methods section, which also lists `references`.
        links: (description, file paths) tuples.
    """

    title: str
    text: str = ""
    findings: Sequence[Finding] = ()
    images: Sequence[ReportImage] = ()
    tables: Sequence[ReportTable] = ()
    grid: PanelGrid | None = None
    protocol_summary: str = ""
    example_pairs: Sequence[tuple[str, PlaceholderImage, PlaceholderImage]] = ()
    scale_summary: str = ""
    methods_text: str = ""
    references: Sequence[str] = ()
    links: Sequence[tuple[str, Sequence[str]]] = ()
