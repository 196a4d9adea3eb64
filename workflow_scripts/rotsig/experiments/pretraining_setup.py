"""Settings, cell builders and trainers shared by the experiments that pretrain an encoder."""

from typing import TYPE_CHECKING, Annotated

from pydantic import Field

from rotsig.controls.standard import FROZEN_CONTROL
from rotsig.data.splitters import Splitter
from rotsig.errors import require_trained
from rotsig.evaluation.context import EvaluationContext
from rotsig.experiments.experiment import CellInputs
from rotsig.methods import METHODS
from rotsig.methods.pretraining_config import PretrainedTrialConfig, PretrainingConfig
from rotsig.settings.access import get_field
from rotsig.settings.encoders import (
    resolve_custom_weights_name,
    resolve_timm_name,
    resolve_weights_name,
)
from rotsig.settings.fields import UniqueTuple, build_choice_validator
from rotsig.settings.shared import (
    AUTO_STEP_COUNT,
    AngleSweepSettings,
    ImageExperimentSettings,
    ScheduleConfig,
    StudySettings,
)
from rotsig.store.cells import Cell, EvaluationRequest, Evaluator, MetricGroup
from rotsig.training.encoder import PretrainingSpec

if TYPE_CHECKING:
    from torch import Tensor

START_PART = "start"  # the part name and metric suffix of the encoder before pretraining
LEARNING_CHECK_SETTINGS = {
    "encoders": ["test_resnet.random"],  # timm's smallest ResNet
    "image_size": 32,
    "max_images": 160,
    "pretrain": {"epochs": 8, "batch_size": 16},
}


class EncoderSettings(ImageExperimentSettings):
    """The config section of an experiment that pretrains encoders."""

    encoders: Annotated[UniqueTuple[str], Field(min_length=1)]
    pretrain: ScheduleConfig


class PretrainingSweepSettings(EncoderSettings, AngleSweepSettings):
    """The config section of an experiment that pretrains an encoder at each angle."""


MethodNames = Annotated[
    UniqueTuple[Annotated[str, build_choice_validator(METHODS)]], Field(min_length=1)
]


def resolve_encoder_name(settings: StudySettings, encoder: str) -> str:
    """Return the timm name of `encoder`, or `encoder` itself if it names custom weights."""
    return encoder if encoder in settings.weights else resolve_timm_name(encoder)


def resolve_encoder_names(
    settings: StudySettings, experiment_settings: EncoderSettings
) -> list[str]:
    """Return the resolved names of the experiment's encoders, in order and without duplicates."""
    return list(
        dict.fromkeys(
            resolve_encoder_name(settings, encoder) for encoder in experiment_settings.encoders
        )
    )


def build_pretraining_config(
    settings: StudySettings, experiment_name: str, encoder: str, method: str
) -> PretrainingConfig:
    """Combine the weights of `encoder`, the settings of `method` and the experiment's schedule."""
    if custom_weights := settings.weights.get(encoder):
        weights = resolve_custom_weights_name(encoder, custom_weights.architecture)
    else:
        weights = resolve_weights_name(encoder, f"{experiment_name}.encoders")
    schedule = getattr(settings, experiment_name).pretrain
    return PretrainingConfig.from_settings(weights, method, getattr(settings, method), schedule)


def build_baseline_group(*evaluators: Evaluator, suffix: str = START_PART) -> MetricGroup:
    """Return a group that runs `evaluators` on the starting encoder, with `suffix` on metrics."""
    return MetricGroup(
        tuple(evaluator.with_suffix(suffix) for evaluator in evaluators), control=FROZEN_CONTROL
    )


def create_evaluation_context(
    splitter: Splitter, cell: Cell, inputs: CellInputs
) -> EvaluationContext:
    """Return the context for the evaluators of `cell`; `splitter` splits the dataset per seed."""
    recipe = get_field(cell, "recipe", PretrainedTrialConfig)
    return EvaluationContext(
        recipe, inputs.dataset, splitter, inputs.device, inputs.weights_file, inputs.budget
    )


def train_encoder_weights(
    context: EvaluationContext, request: EvaluationRequest
) -> dict[str, "Tensor"]:
    """Pretrain the encoder for `request` on the training split, and return its state dict."""
    return require_trained(context.train_encoder(request)).get_weights()


def train_on_trainable_images(
    context: EvaluationContext, request: EvaluationRequest
) -> dict[str, "Tensor"]:
    """Pretrain the encoder for `request` on all images that the source does not hold out.

    Returns its state dict.
    """
    indices = tuple(context.splitter.get_declared_split(context.data).trainable.tolist())
    spec = PretrainingSpec(
        angle=request.angle,
        policy=context.get_policy(request),
        seed=request.seed,
        train_indices=indices,
    )
    return require_trained(context.pretrainer.train_encoder(spec, context.budget)).get_weights()


def estimate_pretraining_work(cell: Cell, train_image_count: float) -> float:
    """Return the cost of one pretraining, in forward passes of one image.

    Each sample costs 6: two views, each with a forward pass and a backward pass of twice the cost.
    """
    schedule = get_field(cell, "recipe", PretrainedTrialConfig).pretraining.schedule
    return 6 * (
        train_image_count * schedule.epochs
        if schedule.epochs
        else AUTO_STEP_COUNT * min(schedule.batch_size, train_image_count)
    )
