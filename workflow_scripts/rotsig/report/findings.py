"""Findings (questions with answers computed from the tables), and their text formatting."""

import math
import textwrap
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import partial
from typing import Protocol

from rotsig.methods import METHODS
from rotsig.settings.encoders import get_custom_weights_key, get_encoder_title, is_random
from rotsig.statistics.noise import ALPHA

_TERMINAL_WIDTH = 100


class CellDescriptor(Protocol):
    """A provenance or table row. It may also have `encoder`, `method` and `variant`."""

    @property
    def dataset(self) -> object: ...


@dataclass(frozen=True)
class Finding:
    """A question and its computed answer.

    Attributes:
        details: Bullet points shown below the answer.
        code: Python source for the reader to copy.
        is_headline: Show the finding at the top of the report, and print it at the end of a run.
    """

    question: str
    answer: str
    details: list[str] = field(default_factory=list)
    code: str = ""
    is_headline: bool = False

    def format_text(self) -> str:
        """Return the finding as plain text, wrapped for a terminal."""
        wrap = partial(textwrap.fill, width=_TERMINAL_WIDTH, break_on_hyphens=False)
        lines = [wrap(f"{self.question} {self.answer}")]
        lines += [
            wrap(detail, initial_indent="  - ", subsequent_indent="    ") for detail in self.details
        ]
        return "\n".join([*lines, f"\n{self.code}"]).rstrip()


def get_display_name(name: str) -> str:
    """Return an encoder's or method's name as the papers write it ("simclr" gives "SimCLR")."""
    return METHODS[name].title if name in METHODS else get_encoder_title(name)


def format_cell_name(row: CellDescriptor) -> str:
    """Return "<dataset> / <encoder> <method> <variant>", omitting the names that `row` lacks."""
    model_name = " ".join(
        get_display_name(getattr(row, key, "")) for key in ("encoder", "method", "variant")
    )
    return " / ".join(filter(None, [str(row.dataset), model_name.strip()]))


def get_start_encoder_title(weights: Iterable[str]) -> str:
    """Return the report's name for the encoder before pretraining, such as "the ImageNet encoder".

    `weights` are the names of the initial weights. If they are of different kinds, the result is
    the generic "the starting encoder".
    """

    def get_title(weights_name: str) -> str:
        if is_random(weights_name):
            return "the untrained encoder"
        tag = weights_name.partition(".")[2]
        is_imagenet = "in1k" in tag and not get_custom_weights_key(weights_name)
        return "the ImageNet encoder" if is_imagenet else "the starting encoder"

    titles = set(map(get_title, weights))
    return titles.pop() if len(titles) == 1 else "the starting encoder"


def substitute_start_encoder(text: str, weights: Iterable[str]) -> str:
    """Replace "{start}" in `text` with `get_start_encoder_title(weights)`, and capitalize it."""
    return to_sentence_case(text.replace("{start}", get_start_encoder_title(weights)))


def to_sentence_case(text: str) -> str:
    """Uppercase the first character. Unlike `str.capitalize`, leave the others unchanged."""
    return text[:1].upper() + text[1:]


def join_with_and(items: Iterable[object], limit: int = 50) -> str:
    """Join `items` as "a, b and c". Two or more items beyond `limit` become "and N more"."""
    words = list(map(str, items))
    *leading, last = (
        words if len(words) <= limit + 1 else [*words[:limit], f"{len(words) - limit} more"]
    )
    return f"{', '.join(leading)} and {last}" if leading else last


def format_percentage_points(row: object, column: str) -> str:
    """Format the accuracy difference in attribute `column` of `row` as "+1.2 points".

    The interval from `<column>_low` to `<column>_high` is appended unless it is NaN.
    """
    value, low, high = (100 * getattr(row, column + suffix) for suffix in ("", "_low", "_high"))
    return f"{value:+.1f} points" + f" ({low:+.1f} to {high:+.1f})" * (not math.isnan(low))


def format_p_value(p_value: float, is_significant: bool, comparisons_text: str) -> str:
    """Format `p_value`, with a caveat if it is significant only before correction.

    Args:
        p_value: The uncorrected p-value.
        is_significant: The result after correcting for multiple comparisons.
        comparisons_text: The comparisons as the caveat names them, such as "four tries".
    """
    needs_caveat = p_value <= ALPHA and not is_significant
    text = "p < 0.001" if p_value < 0.001 else f"p = {p_value:.2g}"
    caveat = f", which does not count once {comparisons_text} are allowed for"
    return text + caveat * bool(needs_caveat)
