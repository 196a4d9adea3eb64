"""The schema of config.yaml, built from the registries of methods and experiments."""

from typing import TYPE_CHECKING

from pydantic import BaseModel, Field, create_model

from rotsig.experiments import EXPERIMENTS
from rotsig.methods import METHODS
from rotsig.settings.shared import StudySettings
from rotsig.store.cells import Cell

_SECTION_TYPES: dict[str, type[BaseModel]] = {
    **{name: method.settings_type for name, method in METHODS.items()},
    **{name: experiment.settings_type for name, experiment in EXPERIMENTS.items()},
}
_SECTION_FIELDS = {
    name: (settings_type, Field(default_factory=settings_type))
    for name, settings_type in _SECTION_TYPES.items()
}


if TYPE_CHECKING:
    _SettingsBase = StudySettings
else:
    _SettingsBase = create_model("_SettingsBase", __base__=StudySettings, **_SECTION_FIELDS)


class Settings(_SettingsBase):
    """A validated config: StudySettings plus one section for each method and experiment."""


def build_study_cells(settings: Settings) -> list[Cell]:
    """Return the cells of all experiments that `settings` enables."""
    return [
        cell for experiment in EXPERIMENTS.values() for cell in experiment.build_cells(settings)
    ]
