"""The types with which an experiment is declared.

Planning imports every declaration and must load neither torch nor pandas, so a declaration refers
to code that needs them through `import_lazily`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from rotsig.data.preprocessed import (
    PreprocessedDataset,
    PreprocessingConfig,
)
from rotsig.data.splitters import TRAIN_TEST_SPLITTER, Splitter
from rotsig.profiling import UNLIMITED, StepBudget
from rotsig.report.metrics import MetricSpec
from rotsig.settings.identity import TrialConfig
from rotsig.settings.shared import AngleSweepSettings, ExperimentSettings, StudySettings
from rotsig.store.cells import Cell, EvaluationRequest, MetricGroup
from rotsig.store.curves import Curve

if TYPE_CHECKING:
    import torch
    from matplotlib.figure import Figure

    from rotsig.evaluation.context import EvaluationContext
    from rotsig.report.health import HealthCheck
    from rotsig.report.results import ReportResultsView, ResultsView
    from rotsig.report.sections import ReportSection


@dataclass(frozen=True)
class CellInputs:
    """The data, device and files with which a cell's points are computed.

    Attributes:
        weights_file: The encoder's initial weights, if any.
        partner_dataset: The second dataset, if the cell has a `partner`.
        model_directory: Where the cell may save trained models. Cells with the same training
            share this directory.
        budget: Passed to every training call.
    """

    dataset: PreprocessedDataset
    device: torch.device
    weights_file: Path | None = None
    partner_dataset: PreprocessedDataset | None = None
    model_directory: Path = Path()
    budget: StepBudget = UNLIMITED


@dataclass(frozen=True)
class OutputSpec:
    """A workflow rule that builds tables and figures from stored results.

    Attributes:
        build: Returns each of `tables` and `figures` by name; None for a figure without data.
        tables: Each table's name and description.
        figures: Each figure's name and description.
        input_tables: The tables that `build` may read.
        extra_experiments: Other experiments whose curves `build` may read, besides those of the
            experiment that declares the rule.
        target: The Snakemake target that includes the rule; by default the experiment's name.
        is_enabled: Maps the names of the curves' parts to whether the outputs are built.
    """

    rule_name: str
    build: Callable[[ResultsView], Mapping[str, object]]
    tables: Mapping[str, str] = field(default_factory=dict)
    figures: Mapping[str, str] = field(default_factory=dict)
    input_tables: tuple[str, ...] = ()
    extra_experiments: tuple[str, ...] = ()
    target: str = ""
    is_enabled: Callable[[set[str]], object] = bool


class LearningCheck(NamedTuple):
    """A point that `rotsig check` computes on generated images in a few seconds.

    `overrides` replace the experiment's defaults. The point passes if `metric` clearly exceeds
    `baseline`, which is another metric's name or the chance level.
    """

    overrides: Mapping[str, object]
    metric: str
    baseline: str | float


@dataclass(frozen=True, kw_only=True)
class DataSpec:
    """What an experiment requires of its datasets.

    Attributes:
        split: The split that its points use, which the dataset summary describes.
        required_annotations: A dataset without these is rejected before any training.
    """

    split: Splitter = TRAIN_TEST_SPLITTER
    required_annotations: Literal["masks", "class labels", "class labels or masks"] | None = None


@dataclass(frozen=True, kw_only=True)
class PlanningSpec:
    """How the planner divides and times an experiment's points.

    Attributes:
        estimate_work: Maps a cell and its image count to a point's approximate work, in images
            passed forward; see planning/forecast.py.
        one_point_per_shard: For points that may take hours.
    """

    estimate_work: Callable[[Cell, int], float] | None = None
    one_point_per_shard: bool = False


@dataclass(frozen=True, kw_only=True)
class ExecutionSpec:
    """How a job computes an experiment's points.

    Attributes:
        create_context: Called once per cell in a job. The cell's evaluators receive its result,
            whose `precision` attribute, if any, is recorded with each point.
    """

    create_context: Callable[[Cell, CellInputs], object]
    uses_gpu: bool = True
    learning_check: LearningCheck | None = None


@dataclass(frozen=True, kw_only=True)
class ResultsSpec:
    """How an experiment's curves become tables, figures and report sections.

    Attributes:
        metrics: The metrics that are plotted and compared; the first is the main one.
        check_health: Returns the health checks of each training in a curve.
        mask_invalid_values: Returns a curve with NaN for values that no statistic may use.
        import_curves: Reads curves from a file that rotsig did not write.
        has_points_table: Whether tables/<name>.csv is written, with a row per point.
        plot_progress: Plots unfinished curves for `rotsig status`.
    """

    build_sections: Callable[[ReportResultsView], Iterable[ReportSection]]
    outputs: tuple[OutputSpec, ...] = ()
    metrics: tuple[MetricSpec, ...] = ()
    check_health: Callable[[Curve], Iterable[HealthCheck]] = lambda curve: ()
    mask_invalid_values: Callable[[Curve], Curve] = lambda curve: curve
    import_curves: Callable[[Path], list[Curve]] | None = None
    has_points_table: bool = True
    plot_progress: Callable[[Sequence[Curve]], Figure] | None = None


@dataclass(frozen=True, kw_only=True)
class CommandLineSpec:
    """How the command line selects an experiment and names its cells.

    Attributes:
        runs_on_local_images: When `--images` enables the experiment.
        local_image_overrides: Settings that `--images` overrides, besides `datasets`.
        cell_usage: The positional arguments that name a cell.
        cell_name_ends_with_experiment: Whether the experiment's name follows those arguments.
    """

    runs_on_local_images: Literal["always", "with masks", "on request"] = "always"
    local_image_overrides: Mapping[str, object] = field(default_factory=dict)
    cell_usage: str = "DATASET"
    cell_name_ends_with_experiment: bool = True


@dataclass(frozen=True, kw_only=True)
class ExportSpec:
    """What `rotsig export` can save of an experiment.

    Attributes:
        trainers: By network name, a function that trains it and returns its state dict.
        select_final_column: Maps the stored curve and the user's choice, if any, to the column
            that is trained for export, and that column's name.
    """

    trainers: Mapping[
        str, Callable[[EvaluationContext, EvaluationRequest], dict[str, torch.Tensor]]
    ] = field(default_factory=dict)
    select_final_column: Callable[[Curve | None, str | None], tuple[float, str]] | None = None


@dataclass(frozen=True, kw_only=True)
class Experiment:
    """An experiment's cells, and a specification for each stage of the pipeline.

    Attributes:
        name: Its key in the config, its Snakemake target and its directory under curves/.
        settings_type: The schema of its config section.
    """

    name: str
    settings_type: type[ExperimentSettings]
    build_cells: Callable[[StudySettings], Iterable[Cell]]
    execution: ExecutionSpec
    results: ResultsSpec
    data: DataSpec = DataSpec()
    planning: PlanningSpec = PlanningSpec()
    cli: CommandLineSpec = CommandLineSpec()
    export: ExportSpec = ExportSpec()


def build_sweep_cell(
    settings: StudySettings,
    sweep_settings: AngleSweepSettings,
    *,
    recipe: TrialConfig,
    parts: dict[str, MetricGroup],
    **cell_fields: str,
) -> Cell:
    """Return a cell with the angles, image size and image limit of `sweep_settings`.

    `cell_fields` are the cell's string fields, such as `dataset` and `encoder`.
    """
    preprocessing = PreprocessingConfig(
        image_size=sweep_settings.image_size, max_images=sweep_settings.max_images
    )
    return Cell(
        recipe=recipe,
        parts=parts,
        preprocessing=preprocessing,
        seeds=settings.seeds,
        angles=sweep_settings.angles,
        **cell_fields,
    )
