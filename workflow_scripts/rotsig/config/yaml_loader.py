"""Parsing YAML without implicit typing; the settings models convert the strings to their types.

YAML 1.1 would parse 015 as 13, 1.10 as 1.1 and no as False, and PyYAML would keep only the last of
two duplicate keys.
"""

from pathlib import Path
from re import Pattern
from typing import ClassVar

import yaml

from rotsig.errors import RotsigError
from rotsig.settings.fields import RawConfig, RawValue

_IMPLICIT_TAGS = {"tag:yaml.org,2002:null", "tag:yaml.org,2002:merge"}


class _StringLoader(yaml.SafeLoader):
    """A loader that keeps scalars as strings, except null, and rejects duplicate keys."""

    yaml_implicit_resolvers: ClassVar[dict[str | None, list[tuple[str, Pattern[str]]]]] = {  # type: ignore[misc]
        first_character: [(tag, pattern) for tag, pattern in resolvers if tag in _IMPLICIT_TAGS]
        for first_character, resolvers in yaml.SafeLoader.yaml_implicit_resolvers.items()
    }

    def compose_mapping_node(self, anchor: str | None) -> yaml.MappingNode:
        node, line_by_key = super().compose_mapping_node(anchor), dict[str, int]()
        for key, _ in node.value:
            name, line = str(key.value), key.start_mark.line + 1
            if name in line_by_key:
                raise ValueError(
                    f"duplicate key {name!r} on lines {line_by_key[name]} and {line}. Merge them."
                )
            line_by_key[name] = line
        return node


def parse_yaml_as_strings(text: str | bytes) -> RawValue:
    """Parse YAML, keeping scalars other than null as strings. Duplicate keys raise ValueError."""
    return yaml.load(text, _StringLoader)


def read_config(path: Path) -> RawConfig:
    """Parse a YAML or JSON config file; raise RotsigError if it is unreadable or not a mapping."""
    try:
        content = path.read_bytes()
        # JSON may be indented with tabs, which YAML forbids.
        config = parse_yaml_as_strings(
            content.replace(b"\t", b" ") if path.suffix == ".json" else content
        )
    except (OSError, ValueError, yaml.YAMLError) as error:
        cause = " ".join(str(error).split())
        raise RotsigError(f"Cannot read the config file {path}: {cause}") from error
    if not isinstance(config, dict | None):
        raise RotsigError(f"{path} must contain 'key: value' lines, as config.yaml does.")
    return config or {}
