"""The Dice score, and the mean-mask baseline, which predicts the same mask for every image."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rotsig.evaluation.context import DataSplit, EvaluationContext
from rotsig.lazy import torch
from rotsig.store.cells import EvaluationRequest, Evaluator, Measurements

if TYPE_CHECKING:
    from torch import Tensor


def compute_mean_dice(predicted_masks: Tensor, target_masks: Tensor) -> float:
    return compute_dice_per_image(predicted_masks, target_masks).mean().item()


def compute_dice_per_image(predicted_masks: Tensor, target_masks: Tensor) -> Tensor:
    """Return the Dice of each pair of (images, height, width) masks. Two empty masks score 1."""
    intersection = (predicted_masks & target_masks).sum(dim=(1, 2)).double()
    total_area = predicted_masks.sum(dim=(1, 2)) + target_masks.sum(dim=(1, 2))
    return torch.where(total_area > 0, 2 * intersection / total_area, 1)


def select_top_fraction(score_maps: Tensor, fraction: float) -> Tensor:
    """Return masks of the highest-scoring `fraction` of pixels in (images, height, width) maps."""
    scores = score_maps.flatten(1)
    top_indices = scores.argsort(dim=1, descending=True, stable=True)[
        :, : round(fraction * scores.shape[1])
    ]
    return (
        torch.zeros_like(scores, dtype=torch.bool)
        .scatter_(1, top_indices, True)
        .view_as(score_maps)
    )


def compute_thresholded_dice(test_maps: Tensor, masks: Tensor, split: DataSplit) -> float:
    """Return the mean test Dice of `test_maps`, thresholded to the training masks' mean area."""
    train_masks, test_masks = masks[split.train], masks[split.test]
    foreground_fraction = train_masks.sum().item() / train_masks.numel()
    return compute_mean_dice(select_top_fraction(test_maps, foreground_fraction), test_masks)


def evaluate_mean_mask(context: EvaluationContext, request: EvaluationRequest) -> Measurements:
    """Return the test Dice of predicting the thresholded mean training mask for every image."""
    split = context.get_split(request.seed)
    test_maps = context.masks[split.train].sum(dim=0).expand(len(split.test), -1, -1)
    return {"dice_mean_mask": compute_thresholded_dice(test_maps, context.masks, split)}


MEAN_MASK_EVALUATOR: Evaluator[EvaluationContext, None] = Evaluator(
    "mean_mask", ("dice_mean_mask",), evaluate_mean_mask
)
