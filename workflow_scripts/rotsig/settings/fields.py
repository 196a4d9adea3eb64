"""Pydantic field types that validate and coerce config values."""

import os
import re
import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field

from rotsig.errors import format_suggestion

T = TypeVar("T")

# Parsed YAML or JSON, before validation.
type RawValue = Any
type RawConfig = dict[str, RawValue]

MAX_NAME_BYTES = 230  # leaves room for a digest and an extension in a 255-byte file name
MAX_ITERATION_COUNT = 10_000


class FrozenModel(BaseModel):
    """An immutable pydantic model that rejects unknown keys, NaN and infinity."""

    model_config = ConfigDict(
        frozen=True, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )


def normalize_name(name: str) -> str:
    """Return the alphanumeric characters of `name` in lowercase, for lenient matching."""
    return "".join(filter(str.isalnum, name.lower()))


def _coerce_to_list(value: object) -> object:
    """Convert None to [] and a string to a one-item list; return other values unchanged."""
    if value is None:
        return []
    return [value] if isinstance(value, str) else value


def _coerce_to_none(value: object) -> object:
    """Convert strings such as "null", "all" and "auto" to None; return other values unchanged."""
    # Snakemake passes nested --config values as strings.
    is_null = isinstance(value, str) and value.lower() in {"null", "none", "~", "all", "auto"}
    return None if is_null else value


def _reject_boolean(value: object) -> object:
    """Raise ValueError for a bool, which pydantic would otherwise coerce to 0 or 1."""
    if isinstance(value, bool):
        raise ValueError(f"expected a number, got {str(value).lower()}.")
    return value


def is_word_character(character: str) -> bool:
    """Return whether `character` is a letter, digit, underscore, combining mark or joiner.

    Hindi, Thai and Persian words need vowel signs and zero-width joiners.
    """
    return unicodedata.category(character)[0] in "LMN" or character in "_\u200c\u200d"


def _validate_file_name(name: str) -> str:
    """Return `name` in Unicode NFC form; raise ValueError unless it is a safe path component."""
    name = unicodedata.normalize("NFC", name)
    character_classes = "".join(
        "w" if is_word_character(character) else character for character in name
    )
    if (
        not re.fullmatch(r"w([w .+-]{0,78}w)?", character_classes)
        or len(name.encode()) > MAX_NAME_BYTES
    ):
        raise ValueError(
            f"{name!r} is not a valid directory name. Use up to 80 letters, digits, spaces and "
            f"_ . + -, starting and ending with a letter or digit, and {MAX_NAME_BYTES} bytes at "
            "most."
        )
    return name


def to_absolute_path(path: Path) -> Path:
    """Expand a leading ~ and make `path` absolute, without resolving symbolic links."""
    # Unlike Path.expanduser, this leaves ~name unchanged if there is no such user.
    return Path(os.path.expanduser(path)).absolute()  # noqa: PTH111


UniqueTuple = Annotated[
    tuple[T, ...],
    BeforeValidator(_coerce_to_list),
    AfterValidator(lambda items: tuple(dict.fromkeys(items))),
]
Nullable = Annotated[T | None, BeforeValidator(_coerce_to_none)]
Integer = Annotated[int, BeforeValidator(_reject_boolean)]
PositiveInteger = Annotated[Integer, Field(ge=1)]
IterationCount = Annotated[PositiveInteger, Field(le=MAX_ITERATION_COUNT)]
Real = Annotated[float, BeforeValidator(_reject_boolean)]
PositiveReal = Annotated[Real, Field(gt=0)]
PathSafeName = Annotated[str, AfterValidator(_validate_file_name)]
AbsolutePath = Annotated[Path, AfterValidator(to_absolute_path)]


def build_choice_validator(names: Iterable[str]) -> AfterValidator:
    """Return a validator that accepts only `names`, and suggests the closest one otherwise."""

    def validate_choice(name: str) -> str:
        if name not in names:
            raise ValueError(f"unknown value {name!r}. {format_suggestion(name, names)}")
        return name

    return AfterValidator(validate_choice)
