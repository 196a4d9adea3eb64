"""The settings of a local dataset, which resolve ambiguities in its files."""

import re
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from rotsig.settings.fields import AbsolutePath, FrozenModel, Integer, Nullable, PositiveInteger

# A color's mask ID is this offset plus its RGB code, so that it cannot collide with a gray level.
COLOR_ID_OFFSET = 2**24

_NO_GROUPS = "none"

ColumnRole = Literal["path", "label", "group", "mask", "split"]


def format_mask_id(mask_id: int) -> str:
    """Format a color's mask ID as "#rrggbb", and any other mask ID as a decimal number."""
    return (
        f"#{mask_id - COLOR_ID_OFFSET:06x}"
        if COLOR_ID_OFFSET <= mask_id < 2 * COLOR_ID_OFFSET
        else str(mask_id)
    )


def _parse_mask_id(value: object) -> object:
    """Convert "#rrggbb" to a mask ID (the gray level, if gray); return other values unchanged."""
    if not (isinstance(value, str) and re.fullmatch(r"#[0-9a-fA-F]{6}", value)):
        return value
    red, green, blue = bytes.fromhex(value[1:])
    return red if red == green == blue else COLOR_ID_OFFSET + int(value[1:], 16)


def _parse_list(value: object) -> object:
    """Convert a comma- or space-separated string, an integer or None to a list."""
    if isinstance(value, str):
        return value.replace(",", " ").split()
    return [value] if isinstance(value, int) else value if value is not None else []


def _validate_regex(pattern: str) -> str:
    try:
        re.compile(pattern)
    except re.error as error:
        raise ValueError(f"{pattern!r} is not a regular expression: {error}.") from None
    return pattern


MaskId = Annotated[Integer, BeforeValidator(_parse_mask_id)]


class LocalSourceConfig(FrozenModel):
    """The paths and options of a local dataset; docs/data.md documents each field.

    A role that `columns` maps to None is treated as absent, even if a column header matches it.
    """

    images: AbsolutePath
    masks: Nullable[AbsolutePath] = None
    columns: dict[ColumnRole, Nullable[str]] = Field(default_factory=dict)
    folders: Nullable[Literal["classes", "groups"]] = None
    group_pattern: Annotated[str, Field(min_length=1), AfterValidator(_validate_regex)] | None = (
        None
    )
    split: Literal["none"] | None = None
    foreground: Annotated[tuple[MaskId, ...], BeforeValidator(_parse_list)] = ()
    bands: Annotated[
        tuple[PositiveInteger, ...], BeforeValidator(_parse_list), Field(max_length=4)
    ] = ()

    @model_validator(mode="before")
    @classmethod
    def _expand_path_shorthand(cls, value: object) -> object:
        """Accept a string as shorthand for {"images": value}."""
        return {"images": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _reject_contradictory_groups(self) -> Self:
        if self.has_no_groups and (self.folders == "groups" or self.columns.get("group")):
            raise ValueError(
                "group_pattern: none says that there are no groups, but 'folders' or 'columns' "
                "names some. Remove one of them."
            )
        return self

    @property
    def has_no_groups(self) -> bool:
        """Whether `group_pattern` is none, which turns off every source of groups but copies."""
        return (self.group_pattern or "").lower() == _NO_GROUPS

    @property
    def group_regex(self) -> str | None:
        """`group_pattern`, unless it is none."""
        return None if self.has_no_groups else self.group_pattern

    @property
    def options(self) -> dict[str, object]:
        """The fields that are set, except `images` and `masks`."""
        fields = self.model_dump(exclude={"images", "masks"})
        return {name: value for name, value in fields.items() if value}
