"""The plain loop for one policy point, with lightly's transforms and a DataLoader."""

from collections.abc import Sequence

import numpy as np
import timm
import torch
from lightly.transforms import SimCLRTransform
from PIL import Image
from torch.utils.data import DataLoader, Dataset

from benchmarks.plain_signature import (
    NormalizationConfig,
    RotatedPairDataset,
    compute_class_accuracies,
    pretrain_encoder,
)
from rotsig.experiments.policies import PolicyTrialConfig
from rotsig.settings.policies import RotationPolicy


class AugmentedPairDataset(Dataset):
    """Two random augmentations of each image, with rotations drawn from `policy`."""

    def __init__(
        self,
        images: np.ndarray,
        policy: RotationPolicy,
        recipe: PolicyTrialConfig,
        normalization: NormalizationConfig,
    ) -> None:
        self.images, augmentation = [Image.fromarray(image) for image in images], recipe.augment
        self.transform = SimCLRTransform(
            images.shape[1],
            min_scale=augmentation.crop,
            hf_prob=0.5 * augmentation.flip,
            rr_prob=float(policy.max_degrees > 0),
            rr_degrees=policy.max_degrees,
            cj_prob=1,
            cj_bright=augmentation.jitter,
            cj_contrast=augmentation.jitter,
            **dict.fromkeys(["cj_sat", "cj_hue", "random_gray_scale", "gaussian_blur"], 0),
            normalize={name: normalization[name] for name in ("mean", "std")},
        )

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> list[torch.Tensor]:
        return self.transform(self.images[index])


def compute_policy_point(
    recipe: PolicyTrialConfig,
    image_splits: Sequence[np.ndarray],
    label_splits: Sequence[np.ndarray],
    policy: RotationPolicy,
) -> list[float]:
    """Pretrain under `policy`, and return the nearest-neighbor and linear class accuracies.

    `image_splits` and `label_splits` each hold the training split, then the test split.
    """
    encoder = timm.create_model(recipe.pretraining.weights, pretrained=True, num_classes=0)
    normalization = encoder.pretrained_cfg
    pairs = AugmentedPairDataset(image_splits[0], policy, recipe, normalization)
    pretrain_encoder(encoder, pairs, recipe)
    encoder.eval()
    with torch.no_grad():
        train_features, test_features = (
            torch.cat(
                [
                    encoder(batch)
                    for (batch,) in DataLoader(RotatedPairDataset(images, None, normalization), 128)
                ]
            )
            for images in image_splits
        )
    return compute_class_accuracies(
        train_features - train_features.mean(dim=0),
        test_features - train_features.mean(dim=0),
        *label_splits,
    )
