"""Paper A's signatures experiment: pretrain at one angle, freeze, and probe image pairs."""

from collections.abc import Iterator
from functools import partial
from itertools import chain, product
from typing import Annotated

from rotsig.controls import CONTROLS
from rotsig.controls.standard import FROZEN_CONTROL
from rotsig.data.splitters import TRAIN_TEST_SPLITTER
from rotsig.errors import RotsigError, format_suggestion
from rotsig.evaluation.classification import CLASSIFICATION_EVALUATOR
from rotsig.evaluation.loss import LOSS_EVALUATOR
from rotsig.evaluation.matching import MATCHING_EVALUATOR
from rotsig.evaluation.pair_probe import PAIR_PROBE_EVALUATOR
from rotsig.experiments.experiment import (
    CommandLineSpec,
    ExecutionSpec,
    Experiment,
    ExportSpec,
    LearningCheck,
    OutputSpec,
    PlanningSpec,
    ResultsSpec,
    build_sweep_cell,
)
from rotsig.experiments.pretraining_setup import (
    LEARNING_CHECK_SETTINGS,
    START_PART,
    MethodNames,
    PretrainingSweepSettings,
    build_baseline_group,
    build_pretraining_config,
    create_evaluation_context,
    estimate_pretraining_work,
    resolve_encoder_name,
    resolve_encoder_names,
    train_encoder_weights,
)
from rotsig.lazy import import_lazily
from rotsig.methods.pretraining_config import PretrainedTrialConfig
from rotsig.report.metrics import ENCODER_METRICS, ReferenceLine, build_metric_with_baseline
from rotsig.settings.access import get_field
from rotsig.settings.fields import UniqueTuple, build_choice_validator
from rotsig.settings.shared import SGDConfig, StudySettings
from rotsig.store.cells import MAIN_PART, Cell, MetricGroup

ControlNames = UniqueTuple[Annotated[str, build_choice_validator(CONTROLS)]]


class SignatureSettings(PretrainingSweepSettings):
    """The `signatures` section of the config."""

    methods: MethodNames
    probe: SGDConfig
    controls: ControlNames
    more_controls: dict[str, ControlNames]


class SignatureTrialConfig(PretrainedTrialConfig):
    """The settings that determine the values of a signatures cell."""

    experiment: str = "signatures"
    probe: SGDConfig


def build_cells(settings: StudySettings) -> Iterator[Cell]:
    """Yield one signatures cell per dataset, encoder and method.

    Raises:
        RotsigError: If `more_controls` names an encoder that is not in `encoders`.
    """
    experiment_settings = get_field(settings, "signatures", SignatureSettings)
    encoders = resolve_encoder_names(settings, experiment_settings)
    for encoder, controls in experiment_settings.more_controls.items():
        if (
            experiment_settings.datasets
            and controls
            and resolve_encoder_name(settings, encoder) not in encoders
        ):
            raise RotsigError(
                f"signatures.more_controls: {encoder!r} is not among signatures.encoders. "
                f"{format_suggestion(encoder, experiment_settings.encoders)}"
            )
    parts = {encoder: _build_metric_groups(settings, encoder) for encoder in encoders}
    for dataset, encoder, method in product(
        experiment_settings.datasets, parts, experiment_settings.methods
    ):
        pretraining = build_pretraining_config(settings, "signatures", encoder, method)
        recipe = SignatureTrialConfig(
            rotation=settings.rotation, pretraining=pretraining, probe=experiment_settings.probe
        )
        cell_fields = {"dataset": dataset, "encoder": encoder, "method": method}
        yield build_sweep_cell(
            settings,
            experiment_settings,
            recipe=recipe,
            parts=parts[encoder],
            weights=pretraining.weights,
            **cell_fields,
        )


def _build_metric_groups(settings: StudySettings, encoder: str) -> dict[str, MetricGroup]:
    """Return the metric groups of `encoder` by part name: main, start and each control."""
    experiment_settings = get_field(settings, "signatures", SignatureSettings)
    extra_controls = (
        control_names
        for encoder_key, control_names in experiment_settings.more_controls.items()
        if resolve_encoder_name(settings, encoder_key) == encoder
    )
    parts = {
        MAIN_PART: MetricGroup(
            (PAIR_PROBE_EVALUATOR, LOSS_EVALUATOR, MATCHING_EVALUATOR, CLASSIFICATION_EVALUATOR)
        ),
        START_PART: build_baseline_group(
            PAIR_PROBE_EVALUATOR, MATCHING_EVALUATOR, CLASSIFICATION_EVALUATOR
        ),
    }
    for name in chain(experiment_settings.controls, *extra_controls):
        parts[name] = MetricGroup(
            (PAIR_PROBE_EVALUATOR.with_suffix(name),), control=CONTROLS[name], is_user_selected=True
        )
    return parts


def _estimate_work(cell: Cell, image_count: int) -> float:
    """Return the cost of one point, in encoder forward passes of one image.

    Each control that changes the views adds one pretraining and one feature extraction.
    """
    extra_training_count = sum(
        bool(part.control and part.control.stage == "views") for part in cell.parts.values()
    )
    work_per_training = estimate_pretraining_work(cell, 0.8 * image_count) + 2 * image_count
    return (1 + extra_training_count) * work_per_training + image_count


PAIR_ACCURACY = build_metric_with_baseline(
    "accuracy",
    "Pair accuracy",
    "How often a small classifier, given the encoder's view of two test images, tells whether the "
    "second is a rotated copy of the first. Chance is 0.5. It is not class accuracy.",
    *(
        ReferenceLine.from_control(control, f"accuracy_{name}", control is FROZEN_CONTROL)
        for name, control in CONTROLS.items()
    ),
)
_FINGERPRINT_TABLES = {
    "fingerprint": "How well a curve identifies its data set and its model",
    "fingerprint_predictions": "What each held-out curve was taken for",
    "fingerprint_as_printed": "The same classifier as Yan et al. print it, beside shuffled labels",
}

SIGNATURES = Experiment(
    name="signatures",
    settings_type=SignatureSettings,
    build_cells=build_cells,
    planning=PlanningSpec(estimate_work=_estimate_work),
    execution=ExecutionSpec(
        create_context=partial(create_evaluation_context, TRAIN_TEST_SPLITTER),
        learning_check=LearningCheck(LEARNING_CHECK_SETTINGS, "accuracy", 0.5),
    ),
    results=ResultsSpec(
        check_health=import_lazily(f"{__name__}.health:check_health"),
        metrics=(PAIR_ACCURACY, *ENCODER_METRICS),
        mask_invalid_values=import_lazily(f"{__name__}.health:mask_failed_probes"),
        import_curves=import_lazily(f"{__name__}.curve_import:import_curves"),
        outputs=(
            OutputSpec(
                "response_tables",
                import_lazily(f"{__name__}.tables:build_signature_tables"),
                tables={
                    "responses": "Each curve's dependence on the angle, period and best angle",
                    "harmonics": "Each curve's harmonics",
                    "controls": "What each control removes, by data set",
                },
            ),
            OutputSpec(
                "signature_figure",
                import_lazily(f"{__name__}.figures:plot_signature_figure"),
                figures={"signatures": "Pair accuracy by angle"},
            ),
            OutputSpec(
                "control_figure",
                import_lazily(f"{__name__}.figures:plot_control_figure"),
                figures={"controls": "Pair accuracy by angle, with the controls"},
                is_enabled=lambda parts: parts & CONTROLS.keys(),
            ),
            OutputSpec(
                "metric_figures",
                import_lazily(f"{__name__}.figures:plot_metric_figures"),
                figures={
                    f"signatures_{metric.name}": f"{metric.title} by angle"
                    for metric in ENCODER_METRICS
                },
                target="figures",
            ),
            OutputSpec(
                "fingerprint_tables",
                import_lazily(f"{__name__}.tables:build_fingerprint_tables"),
                tables=_FINGERPRINT_TABLES,
                target="fingerprint",
            ),
            OutputSpec(
                "fingerprint_figures",
                import_lazily(f"{__name__}.fingerprint_figures:plot_fingerprint_figures"),
                figures={
                    "fingerprint": "How often each data set and model is identified",
                    "confusion": "Which data sets and models are taken for which",
                },
                input_tables=("fingerprint", "fingerprint_predictions"),
                target="fingerprint",
            ),
        ),
        build_sections=import_lazily(f"{__name__}.report_section:build_sections"),
        plot_progress=import_lazily(f"{__name__}.figures:plot_signature_grid"),
    ),
    cli=CommandLineSpec(cell_usage="DATASET ENCODER METHOD", cell_name_ends_with_experiment=False),
    export=ExportSpec(trainers={"encoder": train_encoder_weights}),
)
