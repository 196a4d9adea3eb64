"""The policies experiment: pretrain under each rotation policy, and score the downstream task."""

from collections.abc import Iterator
from functools import partial
from itertools import product

from rotsig.controls.standard import FROZEN_CONTROL
from rotsig.data.preprocessed import PreprocessingConfig
from rotsig.data.splitters import ADVICE_SPLITTER, ADVICE_TRAIN_FRACTION
from rotsig.evaluation.downstream_task import (
    CONSTANT_BASELINE_EVALUATOR,
    PER_IMAGE_CLASSIFICATION_EVALUATOR,
    PER_IMAGE_DICE_EVALUATOR,
    FixedStepFinetuneConfig,
)
from rotsig.evaluation.loss import LOSS_EVALUATOR
from rotsig.experiments.experiment import (
    CommandLineSpec,
    DataSpec,
    ExecutionSpec,
    Experiment,
    ExportSpec,
    LearningCheck,
    OutputSpec,
    PlanningSpec,
    ResultsSpec,
)
from rotsig.experiments.pretraining_setup import (
    LEARNING_CHECK_SETTINGS,
    START_PART,
    EncoderSettings,
    MethodNames,
    build_pretraining_config,
    create_evaluation_context,
    estimate_pretraining_work,
    resolve_encoder_names,
    train_on_trainable_images,
)
from rotsig.lazy import import_lazily
from rotsig.methods.pretraining_config import PretrainedTrialConfig
from rotsig.report.metrics import CLASS_ACCURACY, MetricSpec
from rotsig.settings.access import get_field
from rotsig.settings.policies import AugmentationConfig, Policies
from rotsig.settings.shared import RotationConfig, StudySettings
from rotsig.store.cells import MAIN_PART, Cell, MetricGroup

_TASK_EVALUATORS = PER_IMAGE_CLASSIFICATION_EVALUATOR, PER_IMAGE_DICE_EVALUATOR
_METRIC_GROUPS = {
    MAIN_PART: MetricGroup((*_TASK_EVALUATORS, LOSS_EVALUATOR)),
    START_PART: MetricGroup(
        (
            *(evaluator.with_suffix(START_PART) for evaluator in _TASK_EVALUATORS),
            CONSTANT_BASELINE_EVALUATOR,
        ),
        "seed",
        FROZEN_CONTROL,
    ),
}


class PolicySettings(EncoderSettings):
    """The `policies` section of the config."""

    methods: MethodNames
    rotations: Policies
    augment: AugmentationConfig
    finetune: FixedStepFinetuneConfig


class PolicyTrialConfig(PretrainedTrialConfig):
    """The settings that determine the values of a policies cell."""

    data_hash_fields = ("digest", "mask_digest")
    uses_public_split = ADVICE_SPLITTER.uses_public_split
    experiment: str = "policies"
    rotation: RotationConfig = RotationConfig(interpolation="bilinear", fill="reflect")
    augment: AugmentationConfig
    finetune: FixedStepFinetuneConfig


def build_cells(settings: StudySettings) -> Iterator[Cell]:
    """Yield one cell per dataset, encoder and method, whose `angles` encode the policies."""
    experiment_settings = get_field(settings, "policies", PolicySettings)
    preprocessing = PreprocessingConfig(
        image_size=experiment_settings.image_size, max_images=experiment_settings.max_images
    )
    columns = tuple(policy.to_column() for policy in experiment_settings.rotations)
    for dataset, encoder, method in product(
        experiment_settings.datasets,
        resolve_encoder_names(settings, experiment_settings),
        experiment_settings.methods,
    ):
        pretraining = build_pretraining_config(settings, "policies", encoder, method)
        recipe = PolicyTrialConfig(
            pretraining=pretraining,
            augment=experiment_settings.augment,
            finetune=experiment_settings.finetune,
        )
        yield Cell(
            dataset=dataset,
            encoder=encoder,
            method=method,
            weights=pretraining.weights,
            recipe=recipe,
            preprocessing=preprocessing,
            seeds=settings.seeds,
            angles=columns,
            parts=_METRIC_GROUPS,
        )


def _estimate_work(cell: Cell, image_count: int) -> float:
    """Return the cost of one point, in encoder forward passes of one image.

    U-Net fine-tuning is excluded, because it is not yet known whether the dataset has masks.
    """
    return estimate_pretraining_work(cell, ADVICE_TRAIN_FRACTION * image_count) + image_count


POLICIES = Experiment(
    name="policies",
    settings_type=PolicySettings,
    build_cells=build_cells,
    data=DataSpec(required_annotations="class labels or masks", split=ADVICE_SPLITTER),
    planning=PlanningSpec(estimate_work=_estimate_work),
    execution=ExecutionSpec(
        create_context=partial(create_evaluation_context, ADVICE_SPLITTER),
        learning_check=LearningCheck(
            LEARNING_CHECK_SETTINGS
            | {
                "pretrain": {"epochs": 16, "batch_size": 16},
                "finetune": {"steps": 24, "batch_size": 8},
            },
            "dice",
            "dice_guess",
        ),
    ),
    results=ResultsSpec(
        check_health=import_lazily(f"{__name__}.health:check_health"),
        metrics=(CLASS_ACCURACY, MetricSpec("dice", "Dice")),
        outputs=(
            OutputSpec(
                "policy_tables",
                import_lazily(f"{__name__}.tables:build_policy_tables"),
                {
                    "policies": "Each training under a rotation policy",
                    "advice": "Each policy's gains, and which is recommended",
                },
            ),
            OutputSpec(
                "policy_figure",
                import_lazily(f"{__name__}.figures:plot_policy_figure"),
                figures={"policies": "Each policy's gain, with its 95% interval"},
                input_tables=("advice",),
            ),
        ),
        build_sections=import_lazily(f"{__name__}.report_section:build_sections"),
        has_points_table=False,
    ),
    cli=CommandLineSpec(runs_on_local_images="on request", cell_usage="DATASET ENCODER METHOD"),
    export=ExportSpec(
        trainers={"encoder": train_on_trainable_images},
        select_final_column=import_lazily(f"{__name__}.tables:select_export_policy"),
    ),
)
