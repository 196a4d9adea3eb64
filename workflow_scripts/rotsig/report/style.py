"""The matplotlib style and the file output that all figures share."""

import io
import textwrap
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from matplotlib import font_manager, rc_params_from_file, style
from matplotlib.figure import Figure

from rotsig.errors import RotsigError
from rotsig.files import write_bytes_atomic

type _StyleList = Any  # A list of rcParams mappings, whose values have no common type.

# Fonts for the writing systems that matplotlib's default font lacks.
_FALLBACK_FONT_PREFIXES = "Noto Sans", "Droid Sans Fallback", "Arial Unicode", "WenQuanYi", "Lohit"
_DEFAULT_RC_PARAMS = {
    "savefig.dpi": 300,
    "pdf.fonttype": 42,  # TrueType, which journals require.
    "text.parse_math": False,  # A name may contain dollar signs.
    "lines.linewidth": 1.2,
}


@contextmanager
def use_figure_style(style_path: Path | None = None) -> Iterator[None]:
    """Apply rotsig's matplotlib style. Create and save figures inside this context.

    `style_path` is a matplotlib style file whose values override rotsig's. RotsigError is raised if
    it cannot be parsed.
    """
    try:
        user_style = (
            rc_params_from_file(style_path, fail_on_error=True, use_default_template=False)
            if style_path
            else {}
        )
    except ValueError as error:
        raise RotsigError(
            f"Invalid matplotlib style file {style_path}: {error}. Correct the file."
        ) from error
    fonts = sorted(
        name for name in font_manager.get_font_names() if name.startswith(_FALLBACK_FONT_PREFIXES)
    )
    styles: _StyleList = [_DEFAULT_RC_PARAMS | {"font.family": ["sans-serif", *fonts]}, user_style]
    with style.context(styles), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def encode_figure(figure: Figure, file_format: str) -> bytes:
    """Return `figure` as the bytes of a file in `file_format`, such as "png" or "pdf"."""
    # Omit the creation date, so that the same results give an identical file.
    metadata = {"CreationDate": None} if file_format == "pdf" else None
    figure.savefig(buffer := io.BytesIO(), format=file_format, metadata=metadata)
    return buffer.getvalue()


def save_figure(figure: Figure, path: Path) -> None:
    """Write `figure` atomically, in the format that the suffix of `path` names."""
    write_bytes_atomic(path, encode_figure(figure, path.suffix[1:]))


def plot_placeholder(figure_name: str) -> Figure:
    """Return a figure that says that there is no data, since a rule must write all its outputs."""
    figure = Figure(figsize=(4, 0.8))
    text = f"This study has no values for the figure '{figure_name}'."
    figure.text(0.5, 0.5, textwrap.fill(text, 45), ha="center", va="center")
    return figure
