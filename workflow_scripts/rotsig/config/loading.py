"""Merging a user's overrides into config.yaml, and validating the result."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import cast

from pydantic import BaseModel, ValidationError
from pydantic_core import ErrorDetails

from rotsig.config.schema import Settings
from rotsig.config.yaml_loader import read_config
from rotsig.errors import RotsigError, format_list, format_suggestion
from rotsig.settings.angles import AngleRange
from rotsig.settings.fields import RawConfig, RawValue
from rotsig.settings.shared import CheckpointConfig
from rotsig.settings.sources import LocalSourceConfig

_PACKAGE_DIR = Path(__file__).parents[1]
# The workflow files are inside the package in a wheel, and at the repository root in a clone.
WORKFLOW_DIR = (
    _PACKAGE_DIR / "bundled" if (_PACKAGE_DIR / "bundled").is_dir() else _PACKAGE_DIR.parents[1]
)


def merge_configs(base: Mapping[str, RawValue], override: Mapping[str, RawValue]) -> RawConfig:
    """Return `base` with `override` merged in recursively.

    None or {} in `override` leaves a mapping unchanged. Other values, such as lists, are replaced.
    """
    merged = dict(base)
    for key, value in override.items():
        is_section = isinstance(base.get(key), Mapping) and isinstance(value, Mapping | None)
        merged[key] = merge_configs(base[key], value or {}) if is_section else value
    return merged


def load_settings(overrides: Mapping[str, RawValue]) -> Settings:
    """Return the validated defaults of config.yaml, with `overrides` applied.

    Raises:
        RotsigError: With one line for each invalid key, naming the key and the fix.
    """
    defaults = read_config(WORKFLOW_DIR / "config.yaml")
    with _convert_validation_errors(Settings):
        return Settings.model_validate(merge_configs(defaults, overrides))


def load_source_config(
    raw_config: Mapping[str, RawValue], error_prefix: str = ""
) -> LocalSourceConfig:
    """Validate a local dataset's settings. Each error line starts with `error_prefix`."""
    with _convert_validation_errors(LocalSourceConfig, error_prefix):
        return LocalSourceConfig.model_validate(raw_config)


@contextmanager
def _convert_validation_errors(model: type[BaseModel], prefix: str = "") -> Iterator[None]:
    """Convert a ValidationError of `model` to a RotsigError whose lines start with `prefix`."""
    try:
        yield
    except ValidationError as error:
        all_details = error.errors()
        # Omit secondary errors: pydantic also reports a misspelled key as missing, and a list
        # whose only item is invalid as empty.
        root_causes = [
            details for details in all_details if details["type"] not in {"missing", "too_short"}
        ] or all_details
        lines = [prefix + _format_validation_error(details, model) for details in root_causes]
        raise RotsigError(format_list(lines, separator="\n")) from None


def _format_validation_error(details: ErrorDetails, model: type[BaseModel]) -> str:
    """Format one validation error of `model` as 'dotted.key: cause and fix'."""
    path = [key for key in details["loc"] if isinstance(key, str) and key != "[key]"]
    value = details["input"]
    match details["type"]:
        case "extra_forbidden":
            valid_keys = _get_valid_keys(path[:-1], model)
            message = f"unknown key. {format_suggestion(path[-1], valid_keys)}"
        case "literal_error":
            choices = re.findall(r"'(\w+)'", details["ctx"]["expected"])
            message = f"unknown value {value!r}. {format_suggestion(str(value), choices)}"
        case "value_error":
            message = str(details["ctx"]["error"])
        case "missing":
            message = "this key is missing. Add it."
        case "too_short":
            message = "the list is empty. Give at least one item."
        case "too_long":
            message = f"give at most {details['ctx']['max_length']} items."
        case "tuple_type":
            message = f"expected a list in square brackets, got {value!r}."
        case "model_type" | "dict_type":
            message = f"expected 'key: value' pairs, as in config.yaml, got {value!r}."
        case _:
            message = f"{details['msg'].replace('Input should', 'must')}; got {value!r}."
    return f"{'.'.join(path)}: {message}"


def _get_valid_keys(path: list[str], model: type[BaseModel]) -> list[str]:
    """Return the field names of the section of `model` at the key path `path`."""
    if path[:1] in (["datasets"], ["weights"]):
        return list((LocalSourceConfig if path[0] == "datasets" else CheckpointConfig).model_fields)
    for key in path:
        section_type = AngleRange if key == "angles" else model.model_fields[key].annotation
        model = cast("type[BaseModel]", section_type)
    return list(model.model_fields)
