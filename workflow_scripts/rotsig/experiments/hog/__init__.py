"""Paper A's shortcut experiment: an SVM classifies HoG descriptors as upright or rotated."""

from collections.abc import Iterator
from typing import Annotated

from pydantic import Field

from rotsig.experiments.experiment import (
    CommandLineSpec,
    ExecutionSpec,
    Experiment,
    LearningCheck,
    OutputSpec,
    PlanningSpec,
    ResultsSpec,
    build_sweep_cell,
)
from rotsig.lazy import import_lazily
from rotsig.report.metrics import MetricSpec
from rotsig.settings.access import get_field
from rotsig.settings.fields import Integer, Nullable
from rotsig.settings.identity import TrialConfig
from rotsig.settings.shared import (
    MIN_IMAGE_COUNT,
    AngleSweepSettings,
    RotationConfig,
    StudySettings,
)
from rotsig.store.cells import MAIN_PART, Cell, Evaluator, MetricGroup

MAX_HOG_IMAGES = 5000  # the SVM's kernel matrix is quadratic in the image count
_SVM_EVALUATOR: Evaluator = Evaluator(
    "svm", ("accuracy",), lambda hog_svm, request: hog_svm.evaluate(request.seed, request.angle)
)

HOG_ACCURACY = MetricSpec(
    "accuracy",
    "HoG accuracy",
    "How often a classifier that sees only the directions of edges tells a rotated test image from "
    "an upright one. Chance is 0.5.",
    legend_label="HoG-SVM",
)


class HogSettings(AngleSweepSettings):
    """The `hog` section of the config."""

    max_images: Nullable[Annotated[Integer, Field(ge=MIN_IMAGE_COUNT, le=MAX_HOG_IMAGES)]]


class HogTrialConfig(TrialConfig):
    """The settings that determine the values of a HoG cell."""

    experiment: str = "hog"
    rotation: RotationConfig


def build_cells(settings: StudySettings) -> Iterator[Cell]:
    """Yield one cell per dataset in `hog.datasets`."""
    recipe = HogTrialConfig(rotation=settings.rotation)
    parts = {MAIN_PART: MetricGroup((_SVM_EVALUATOR,))}
    hog_settings = get_field(settings, "hog", HogSettings)
    for dataset in hog_settings.datasets:
        yield build_sweep_cell(settings, hog_settings, dataset=dataset, recipe=recipe, parts=parts)


def _estimate_work(cell: Cell, image_count: int) -> float:
    """Return the cost of one point, as an equivalent number of encoder forward passes."""
    return image_count * (6 + image_count / 200) * (32 / cell.preprocessing.image_size) ** 2


HOG = Experiment(
    name="hog",
    settings_type=HogSettings,
    build_cells=build_cells,
    planning=PlanningSpec(estimate_work=_estimate_work),
    execution=ExecutionSpec(
        create_context=lambda cell, inputs: import_lazily(f"{__name__}.svm:HogSvm")(
            cell.recipe, inputs.dataset, inputs.budget
        ),
        learning_check=LearningCheck({"image_size": 32, "max_images": 80}, "accuracy", 0.5),
        uses_gpu=False,
    ),
    results=ResultsSpec(
        outputs=(
            OutputSpec(
                "hog_figure",
                import_lazily(f"{__name__}.report_section:plot_hog_figure"),
                figures={"hog": "HoG accuracy by angle"},
            ),
        ),
        build_sections=import_lazily(f"{__name__}.report_section:build_sections"),
        metrics=(HOG_ACCURACY,),
    ),
    cli=CommandLineSpec(runs_on_local_images="with masks"),
)
