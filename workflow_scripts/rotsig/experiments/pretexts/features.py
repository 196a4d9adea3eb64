"""Feature extraction from a frozen trunk, and the features' explained variance."""

import torch
from torch import Tensor, nn
from torch.nn.functional import adaptive_avg_pool2d

from rotsig.acceleration import optimize_model
from rotsig.models.resnet26 import RESNET26_FEATURE_DIM
from rotsig.profiling import UNLIMITED, StepBudget
from rotsig.settings.shared import Precision
from rotsig.transforms.crops import CroppedView

_BATCH_SIZE = 128


def extract_trunk_features(
    trunk: nn.Module, crops: CroppedView, precision: Precision, budget: StepBudget = UNLIMITED
) -> dict[int, Tensor]:
    """Return the (image_count, width) features of every center crop, keyed by width.

    The trunk's last feature maps are average-pooled to 1 x 1 (width 256) and 4 x 4 (width 4,096).
    `trunk` must be unoptimized and on the CPU. It is modified in place and cannot be reused.
    """
    indices = torch.arange(len(crops.images), device=crops.device)

    def compute_pooled_maps(batch_indices: Tensor) -> Tensor:
        return adaptive_avg_pool2d(trunk(crops(batch_indices, augment=False)), 4)

    example_input = crops(indices[:2], augment=False).cpu()
    with optimize_model(
        trunk,
        example_input,
        indices.device,
        precision,
        _BATCH_SIZE,
        fold_batch_norm=True,
        gradient_batch_size=0,
    ).inference_mode():
        pooled_maps = torch.cat(budget.map_batches(compute_pooled_maps, indices, _BATCH_SIZE))
    return {
        RESNET26_FEATURE_DIM: pooled_maps.mean(dim=(2, 3)),
        16 * RESNET26_FEATURE_DIM: pooled_maps.flatten(1),
    }


def compute_explained_variance(features: Tensor) -> Tensor:
    """Return the cumulative explained variance ratio of the (image_count, width) `features`.

    Element i is the fraction of the variance in the first i + 1 principal components.
    """
    centered = features.double() - features.double().mean(dim=0)
    # Both Gram matrices have the same nonzero eigenvalues, so decompose the smaller one.
    gram = centered @ centered.T if len(centered) < centered.shape[1] else centered.T @ centered
    variances = torch.linalg.eigvalsh(gram).flip(0).clamp(min=0)
    return (variances.cumsum(0) / variances.sum()).cpu()
