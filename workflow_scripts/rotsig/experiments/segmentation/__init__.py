"""Paper A's segmentation experiment: MoCo v2 at one angle, evaluated by saliency and a U-Net."""

from collections.abc import Iterator
from functools import partial
from itertools import product
from typing import TYPE_CHECKING

from rotsig.colors import PURPLE
from rotsig.controls.standard import FROZEN_CONTROL
from rotsig.data.splits import TEST_FRACTION, VALIDATION_FRACTION
from rotsig.data.splitters import Splitter
from rotsig.errors import require_trained
from rotsig.evaluation.classification import CLASSIFICATION_EVALUATOR
from rotsig.evaluation.context import EvaluationContext
from rotsig.evaluation.loss import LOSS_EVALUATOR
from rotsig.evaluation.matching import MATCHING_EVALUATOR
from rotsig.evaluation.mean_mask import MEAN_MASK_EVALUATOR
from rotsig.evaluation.saliency import SALIENCY_EVALUATOR, SaliencyConfig
from rotsig.evaluation.unet import UNET_EVALUATOR, UNET_EXAMPLES_EVALUATOR, finetune_unet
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
    build_sweep_cell,
)
from rotsig.experiments.pretraining_setup import (
    LEARNING_CHECK_SETTINGS,
    START_PART,
    PretrainingSweepSettings,
    build_baseline_group,
    build_pretraining_config,
    create_evaluation_context,
    estimate_pretraining_work,
    resolve_encoder_names,
    train_encoder_weights,
)
from rotsig.lazy import import_lazily
from rotsig.methods.pretraining_config import PretrainedTrialConfig
from rotsig.report.metrics import ENCODER_METRICS, ReferenceLine, build_metric_with_baseline
from rotsig.settings.access import get_field
from rotsig.settings.shared import FinetuneConfig, StudySettings
from rotsig.store.cells import MAIN_PART, Cell, EvaluationRequest, MetricGroup

if TYPE_CHECKING:
    from torch import Tensor

SPLITTER = Splitter((VALIDATION_FRACTION, TEST_FRACTION))
EXAMPLE_ANGLE = 95  # in degrees, of the example predictions stored with a curve (Figure 4)
_METRIC_GROUPS = {
    MAIN_PART: MetricGroup(
        (
            UNET_EVALUATOR,
            SALIENCY_EVALUATOR,
            LOSS_EVALUATOR,
            MATCHING_EVALUATOR,
            CLASSIFICATION_EVALUATOR,
        )
    ),
    "imagenet_saliency": build_baseline_group(SALIENCY_EVALUATOR, suffix="imagenet"),
    START_PART: build_baseline_group(MATCHING_EVALUATOR, CLASSIFICATION_EVALUATOR),
    "baselines": MetricGroup(
        (UNET_EVALUATOR.with_suffix("imagenet"), MEAN_MASK_EVALUATOR),
        per="seed",
        control=FROZEN_CONTROL,
    ),
    "examples": MetricGroup((UNET_EXAMPLES_EVALUATOR,), per="curve", fixed_angle=EXAMPLE_ANGLE),
}


class SegmentationSettings(PretrainingSweepSettings):
    """The `segmentation` section of the config."""

    finetune: FinetuneConfig
    saliency: SaliencyConfig


class SegmentationTrialConfig(PretrainedTrialConfig):
    """The settings that determine the values of a segmentation cell."""

    data_hash_fields = ("digest", "mask_digest")
    experiment: str = "segmentation"
    finetune: FinetuneConfig
    saliency: SaliencyConfig


def build_cells(settings: StudySettings) -> Iterator[Cell]:
    """Yield one segmentation cell per dataset and encoder."""
    experiment_settings = get_field(settings, "segmentation", SegmentationSettings)
    for dataset, encoder in product(
        experiment_settings.datasets, resolve_encoder_names(settings, experiment_settings)
    ):
        pretraining = build_pretraining_config(settings, "segmentation", encoder, "moco_v2")
        recipe = SegmentationTrialConfig(
            rotation=settings.rotation,
            pretraining=pretraining,
            finetune=experiment_settings.finetune,
            saliency=experiment_settings.saliency,
        )
        cell_fields = {"dataset": dataset, "encoder": encoder, "weights": pretraining.weights}
        yield build_sweep_cell(
            settings, experiment_settings, recipe=recipe, parts=_METRIC_GROUPS, **cell_fields
        )


def _estimate_work(cell: Cell, image_count: int) -> float:
    """Return the cost of one point, in encoder forward passes of one image.

    A U-Net costs about twice as much as its encoder, but fine-tuning usually stops early.
    """
    recipe = get_field(cell, "recipe", SegmentationTrialConfig)
    finetune_work = 3 * image_count * recipe.finetune.epochs
    saliency_work = image_count * recipe.saliency.samples
    return estimate_pretraining_work(cell, 0.7 * image_count) + finetune_work + saliency_work


def _train_unet_weights(
    context: EvaluationContext, request: EvaluationRequest
) -> dict[str, "Tensor"]:
    """Pretrain the encoder for `request`, fine-tune a U-Net, and return the U-Net's state dict."""
    encoder = require_trained(context.train_encoder(request))
    trainer = finetune_unet(encoder, context.get_split(request.seed), context)
    return trainer.optimized_model.get_reference_state_dict()


_MEAN_MASK_LINE = ReferenceLine("dice_mean_mask", "Always the average mask", PURPLE, "-.")
_DICE_DEFINITION = "Dice is the overlap with the true mask, from 0 to 1. "
DICE_METRICS = {
    name: build_metric_with_baseline(
        name, title, _DICE_DEFINITION + description, _MEAN_MASK_LINE, baseline_suffix="imagenet"
    )
    for name, title, description in [
        ("dice", "U-Net Dice", "A U-Net is a segmentation network, here built on the encoder."),
        (
            "saliency_dice",
            "Saliency Dice",
            "Saliency marks the pixels that the encoder heeds most.",
        ),
    ]
}

SEGMENTATION = Experiment(
    name="segmentation",
    settings_type=SegmentationSettings,
    build_cells=build_cells,
    data=DataSpec(required_annotations="masks", split=SPLITTER),
    planning=PlanningSpec(estimate_work=_estimate_work),
    execution=ExecutionSpec(
        create_context=partial(create_evaluation_context, SPLITTER),
        learning_check=LearningCheck(
            LEARNING_CHECK_SETTINGS
            | {"finetune": {"epochs": 2, "batch_size": 8}, "saliency": {"samples": 2}},
            "dice",
            "dice_mean_mask",
        ),
    ),
    results=ResultsSpec(
        check_health=import_lazily(f"{__name__}.report_section:check_health"),
        metrics=(*DICE_METRICS.values(), *ENCODER_METRICS),
        outputs=(
            OutputSpec(
                "shortcut_table",
                import_lazily(f"{__name__}.tables:build_shortcut_table"),
                tables={"shortcut": "Each Dice curve's mean, baselines, and correlation with HoG"},
                extra_experiments=("hog",),
            ),
            OutputSpec(
                "segmentation_figures",
                import_lazily(f"{__name__}.figures:plot_segmentation_figures"),
                figures={
                    "segmentation": "U-Net Dice by angle",
                    "saliency": "Saliency Dice by angle",
                },
                extra_experiments=("hog",),
            ),
        ),
        build_sections=import_lazily(f"{__name__}.report_section:build_sections"),
    ),
    cli=CommandLineSpec(runs_on_local_images="with masks", cell_usage="DATASET ENCODER"),
    export=ExportSpec(trainers={"encoder": train_encoder_weights, "unet": _train_unet_weights}),
)
