"""Evaluators that fine-tune a U-Net from the encoder, for its Dice and example predictions."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rotsig.evaluation.context import DataSplit, EvaluationContext
from rotsig.evaluation.mean_mask import compute_mean_dice
from rotsig.lazy import torch
from rotsig.settings.access import get_field
from rotsig.settings.shared import UnetOptimizerConfig
from rotsig.store.cells import EvaluationRequest, Evaluator, Measurements
from rotsig.training.encoder import Encoder

if TYPE_CHECKING:
    from rotsig.training.segmentation import UnetTrainer


_EXAMPLE_COUNT = 2


def get_unet_trainer(context: EvaluationContext) -> UnetTrainer:
    """Return the job's one U-Net trainer, which is created on first use."""
    return context.get_or_create(_create_unet_trainer, context)


def _create_unet_trainer(context: EvaluationContext) -> UnetTrainer:
    from rotsig.training.segmentation import UnetTrainer

    pretrainer = context.pretrainer
    settings = get_field(context.recipe, "finetune", UnetOptimizerConfig)
    return UnetTrainer(
        pretrainer.model_spec,
        settings,
        context.precision,
        pretrainer.upright_view,
        context.masks,
        context.budget,
    )


def reset_unet_trainer(encoder: Encoder, seed: int, context: EvaluationContext) -> UnetTrainer:
    """Return the job's U-Net trainer, reset to `encoder`'s weights and a new decoder."""
    trainer = get_unet_trainer(context)
    trainer.reset_state(encoder.get_weights(), seed)
    return trainer


def finetune_unet(encoder: Encoder, split: DataSplit, context: EvaluationContext) -> UnetTrainer:
    """Return the job's U-Net trainer, fine-tuned from `encoder` with early stopping."""
    assert split.validation is not None
    trainer = reset_unet_trainer(encoder, split.seed, context)
    trainer.fit(split.train, split.validation, split.seed, context.budget)
    return trainer


def evaluate_unet(
    context: EvaluationContext, request: EvaluationRequest, encoder: Encoder
) -> Measurements:
    """Fine-tune a U-Net from `encoder`, and return its mean Dice on the test images."""
    split = context.get_split(request.seed)
    trainer = finetune_unet(encoder, split, context)
    predicted_masks = trainer.predict_logits(trainer.upright_view, split.test, context.budget) > 0
    return {"dice": compute_mean_dice(predicted_masks, context.masks[split.test])}


def predict_examples(
    context: EvaluationContext, request: EvaluationRequest, encoder: Encoder
) -> Measurements:
    """Fine-tune a U-Net, and return example test images with their true and predicted masks.

    The examples lie between the median and the upper quartile of mask area. The leading axes of
    each array are (examples, 2 views: upright and rotated).
    """
    from rotsig.transforms.rotation import rotate_images

    split = context.get_split(request.seed)
    trainer, masks = finetune_unet(encoder, split, context), context.masks
    indices_by_area = split.test[masks[split.test].sum(dim=(1, 2)).argsort(stable=True).cpu()]
    indices = indices_by_area[torch.linspace(0.5, 0.75, _EXAMPLE_COUNT).mul(len(split.test)).long()]
    views = encoder.get_views()
    target_masks = masks[indices][..., None].to(trainer.device)
    examples = {
        "image": [view.get_pixels(indices.to(trainer.device)).round().byte() for view in views],
        "truth": [
            rotate_images(target_masks.float(), view.source_indices, view.source_weights)[..., 0]
            >= 0.5
            for view in views
        ],
        "prediction": [trainer.predict_logits(view, indices, context.budget) > 0 for view in views],
    }
    return {name: torch.stack(pair, dim=1).cpu().numpy() for name, pair in examples.items()}


UNET_EVALUATOR = Evaluator(
    "unet", ("dice",), evaluate_unet, setting="finetune", train=EvaluationContext.train_encoder
)
UNET_EXAMPLES_EVALUATOR = Evaluator(
    "examples", (), predict_examples, setting="finetune", train=EvaluationContext.train_encoder
)
