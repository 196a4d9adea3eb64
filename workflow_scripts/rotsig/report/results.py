"""The interfaces through which an experiment's tables, figures and report section read results."""

from __future__ import annotations

from typing import TYPE_CHECKING, Protocol

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rotsig.report.sections import ReportImage
from rotsig.store.curves import Curve

if TYPE_CHECKING:
    from matplotlib.figure import Figure


class ResultsView(Protocol):
    """Access to the curves, tables and images of one study, for building tables and figures."""

    def curves(self, experiment: str) -> list[Curve]:
        """Return the curves of `experiment` in config order, or [] if it is disabled."""

    def load_with_series(self, curve: Curve) -> Curve:
        """Reload `curve` with its series, which `curves` omits because they dominate its size."""

    def table(self, name: str) -> pd.DataFrame:
        """Return the contents of tables/<name>.csv."""

    def load_images(self, experiment: str) -> dict[str, NDArray[np.uint8]]:
        """Return the images of `experiment` by dataset name, omitting unavailable datasets."""

    def load_examples(self, curve: Curve) -> dict[str, NDArray]:
        """Return the example arrays saved with `curve` by name, or {} if they are unavailable."""


class ReportResultsView(ResultsView, Protocol):
    """Access to a study whose tables and figures are already written, for building its report."""

    def read_figure_png(self, name: str) -> bytes:
        """Return the contents of figures/<name>.png."""

    def resolve_private_image(
        self, caption: str, name: str, content: bytes | Figure | None = None
    ) -> list[ReportImage]:
        """Return a one-item list that links to pictures/<name>.png, or [] if it does not exist.

        The file shows a user's images, so the report does not embed it. If `content` (PNG bytes or
        a figure) is passed, it is saved to that file first.
        """
