"""The downstream task, scored per image so that intervals can include test-set sampling error."""

from rotsig.evaluation import mean_mask
from rotsig.evaluation.classification import (
    compute_linear_accuracy,
    get_labeled_split,
    has_enough_labels,
    score_nearest_neighbor,
)
from rotsig.evaluation.context import EvaluationContext, standardize_features
from rotsig.evaluation.unet import reset_unet_trainer
from rotsig.lazy import torch
from rotsig.settings.access import get_field
from rotsig.settings.fields import IterationCount
from rotsig.settings.shared import UnetOptimizerConfig
from rotsig.store.cells import EvaluationRequest, Evaluator, Measurements
from rotsig.training.encoder import Encoder, extract_features


class FixedStepFinetuneConfig(UnetOptimizerConfig):
    """U-Net fine-tuning for at least `steps` optimizer steps, without early stopping."""

    steps: IterationCount


def _evaluate_classification(
    context: EvaluationContext, request: EvaluationRequest, encoder: Encoder
) -> Measurements:
    """Return the nearest-neighbor accuracy, overall and per test image, and the linear accuracy."""
    split = context.get_split(request.seed)
    upright_view, _ = encoder.get_views()
    raw_features = extract_features(encoder, upright_view, context.budget)
    is_correct = score_nearest_neighbor(
        standardize_features(raw_features, split.train), *get_labeled_split(context, split)
    ).double()
    return {
        "class_accuracy": is_correct.mean().item(),
        "linear_accuracy": compute_linear_accuracy(raw_features, split, context),
        "class_accuracy_by_image": is_correct.numpy(),
    }


def _has_masks(context: EvaluationContext, request: EvaluationRequest) -> bool:
    return context.data.masks is not None


def _evaluate_dice(
    context: EvaluationContext, request: EvaluationRequest, encoder: Encoder
) -> Measurements:
    """Fine-tune a U-Net for `finetune.steps`, and return its Dice, overall and per test image."""
    split = context.get_split(request.seed)
    settings = get_field(context.recipe, "finetune", FixedStepFinetuneConfig)
    trainer = reset_unet_trainer(encoder, split.seed, context)
    trainer.fit_steps(split.train, settings.steps, split.seed, context.budget)
    predicted_masks = trainer.predict_logits(trainer.upright_view, split.test, context.budget) > 0
    scores = mean_mask.compute_dice_per_image(predicted_masks, context.masks[split.test]).cpu()
    return {"dice": scores.mean().item(), "dice_by_image": scores.numpy()}


def _evaluate_constant_baseline(
    context: EvaluationContext, request: EvaluationRequest
) -> Measurements:
    """Return the scores of the majority class and the mean mask, and each test image's group.

    Values that need labels or masks are None if the dataset has none.
    """
    split, groups = context.get_split(request.seed), torch.from_numpy(context.data.groups)
    measurements: Measurements = dict.fromkeys(
        [*CONSTANT_BASELINE_EVALUATOR.metrics, *CONSTANT_BASELINE_EVALUATOR.series]
    )
    if has_enough_labels(context, request):
        labels, _, test_indices = get_labeled_split(context, split)
        majority_count = labels[test_indices].bincount().max().item()
        measurements["class_accuracy_guess"] = majority_count / len(test_indices)
        measurements["class_accuracy_groups"] = groups[test_indices].numpy()
    if _has_masks(context, request):
        mean_mask_scores = mean_mask.evaluate_mean_mask(context, request)
        measurements["dice_guess"] = mean_mask_scores["dice_mean_mask"]
        measurements["dice_groups"] = groups[split.test].numpy()
    return measurements


PER_IMAGE_CLASSIFICATION_EVALUATOR = Evaluator(
    "classes",
    ("class_accuracy", "linear_accuracy"),
    _evaluate_classification,
    ("class_accuracy_by_image",),
    train=EvaluationContext.train_encoder,
    is_applicable=has_enough_labels,
)
PER_IMAGE_DICE_EVALUATOR = Evaluator(
    "unet",
    ("dice",),
    _evaluate_dice,
    ("dice_by_image",),
    setting="finetune",
    train=EvaluationContext.train_encoder,
    is_applicable=_has_masks,
)
CONSTANT_BASELINE_EVALUATOR: Evaluator[EvaluationContext, None] = Evaluator(
    "guessing",
    ("class_accuracy_guess", "dice_guess"),
    _evaluate_constant_baseline,
    ("class_accuracy_groups", "dice_groups"),
)
