"""The plain loops for the U-Net, SmoothGrad and HoG evaluators."""

import numpy as np
import segmentation_models_pytorch as smp
import timm
import torch
from skimage.feature import hog
from sklearn.model_selection import GridSearchCV, GroupKFold
from sklearn.svm import SVC
from torch.utils.data import DataLoader, StackDataset
from torchvision.transforms.functional import gaussian_blur

from benchmarks.plain_signature import RotatedPairDataset
from rotsig.experiments.hog.svm import SVM_PARAMETER_GRID
from rotsig.experiments.segmentation import SegmentationTrialConfig

IDENTITY_NORMALIZATION = {"mean": 0, "std": 1}


def finetune_unet(
    recipe: SegmentationTrialConfig, image_splits: list[np.ndarray], mask_splits: list[np.ndarray]
) -> float:
    """Fine-tune a U-Net, and return the test Dice score of its epoch of lowest validation loss.

    `image_splits` and `mask_splits` each hold the training, validation and test splits.
    """
    weights_name, config = recipe.pretraining.weights, recipe.finetune
    unet = smp.Unet(f"tu-{weights_name}", encoder_weights=True)
    normalization = timm.models.get_pretrained_cfg(weights_name).to_dict()
    criterion = smp.losses.DiceLoss("binary")
    train_loader, validation_loader, test_loader = (
        DataLoader(
            StackDataset(RotatedPairDataset(images, 0, normalization), torch.from_numpy(masks)),
            config.batch_size,
            shuffle=split_index == 0,
            drop_last=split_index == 0,
        )
        for split_index, (images, masks) in enumerate(zip(image_splits, mask_splits, strict=True))
    )
    optimizer, best_loss = torch.optim.Adam(unet.parameters(), config.learning_rate), np.inf
    for _ in range(config.epochs):
        unet.train()
        for (images, _), masks in train_loader:
            optimizer.zero_grad()
            criterion(unet(images), masks).backward()
            optimizer.step()
        with torch.no_grad():
            loss = sum(
                criterion(unet.eval()(images), masks) for (images, _), masks in validation_loader
            )
        if loss < best_loss:
            best_loss = loss
            best_state = {key: tensor.clone() for key, tensor in unet.state_dict().items()}
    unet.load_state_dict(best_state)
    with torch.no_grad():
        return 1 - np.mean([criterion(unet(images), masks) for (images, _), masks in test_loader])


def compute_saliency_maps(
    recipe: SegmentationTrialConfig, images: np.ndarray, angle: float
) -> torch.Tensor:
    """Return SmoothGrad maps of the cosine similarity between each image and its rotated view."""
    encoder = timm.create_model(recipe.pretraining.weights, pretrained=True, num_classes=0).eval()
    saliency_maps = []
    pairs = RotatedPairDataset(images, angle, encoder.pretrained_cfg)
    for upright, rotated in DataLoader(pairs, 32):
        rotated_features, gradient_sum = encoder(rotated).detach(), 0
        for _ in range(recipe.saliency.samples):
            noisy_images = (
                upright + torch.randn_like(upright) * recipe.saliency.noise / 0.225
            ).requires_grad_()
            similarity = torch.cosine_similarity(encoder(noisy_images), rotated_features).sum()
            (gradient,) = torch.autograd.grad(similarity, noisy_images)
            gradient_sum += gradient.abs().mean(dim=1, keepdim=True)
        saliency_maps.append(gaussian_blur(gradient_sum, 15))
    return torch.cat(saliency_maps)


def compute_hog_accuracy(train_images: np.ndarray, test_images: np.ndarray, angle: float) -> float:
    """Return the test accuracy of an SVM that classifies HoG descriptors as upright or rotated."""

    def extract_descriptors(images: np.ndarray) -> tuple[list[np.ndarray], list[int]]:
        """Return the descriptors of both views of each image, and their labels (1 if rotated)."""
        pixels_per_cell = (images.shape[1] // 4,) * 2
        views = (
            view
            for pair in DataLoader(RotatedPairDataset(images, angle, IDENTITY_NORMALIZATION), None)
            for view in pair
        )
        descriptors = [hog(view.mean(dim=0).numpy(), 9, pixels_per_cell, (1, 1)) for view in views]
        return descriptors, [0, 1] * len(images)

    search = GridSearchCV(SVC(), SVM_PARAMETER_GRID, cv=GroupKFold(5))
    search.fit(*extract_descriptors(train_images), groups=np.arange(2 * len(train_images)) // 2)
    return search.score(*extract_descriptors(test_images))
