"""Config overrides from command-line options."""

from collections.abc import Collection

import yaml

from rotsig.config.yaml_loader import parse_yaml_as_strings
from rotsig.errors import RotsigError
from rotsig.experiments import EXPERIMENTS
from rotsig.settings.fields import RawConfig


def parse_override(assignment: str) -> RawConfig:
    """Parse KEY=VALUE, where VALUE is YAML, into a nested dict: a.b=1 gives {"a": {"b": "1"}}."""
    key, separator, value = assignment.partition("=")
    try:
        override = parse_yaml_as_strings(value)
    except (ValueError, yaml.YAMLError):
        separator = ""  # invalid YAML raises the same error as a missing "="
    if not separator:
        raise RotsigError(f"--config {assignment}: write KEY=VALUE, such as 'seeds=[0, 1]'.")
    for component in reversed(key.split(".")):
        override = {component: override}
    return override


def build_local_study_overrides(
    name: str,
    source: RawConfig,
    requested_experiments: Collection[str],
    include_default_experiments: bool = True,
) -> RawConfig:
    """Return the overrides for a study of one local dataset, as `--images` specifies it.

    Args:
        name: Name of both the study and the dataset.
        source: The dataset's unvalidated LocalSourceConfig.
        requested_experiments: Experiments to enable in any case.
        include_default_experiments: Also enable the experiments that run on local images by
            default. Some of them require `source["masks"]`.
    """
    is_enabled_by_mode = {
        "always": include_default_experiments,
        "with masks": include_default_experiments and bool(source["masks"]),
        "on request": False,
    }
    return {
        "name": name,
        "datasets": {name: source},
        **{
            key: {
                "datasets": [name]
                if is_enabled_by_mode[experiment.cli.runs_on_local_images]
                or key in requested_experiments
                else [],
                **experiment.cli.local_image_overrides,
            }
            for key, experiment in EXPERIMENTS.items()
        },
    }
