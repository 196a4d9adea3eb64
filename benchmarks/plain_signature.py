"""The plain loop for one signature point, with timm, lightly and a DataLoader.

It shares no training code with rotsig, and has the same images, split, steps and model sizes.
"""

import copy
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from itertools import pairwise

import numpy as np
import timm
import torch
from lightly.loss import NTXentLoss
from lightly.models.modules import MoCoProjectionHead, SimCLRProjectionHead
from lightly.models.utils import batch_shuffle, batch_unshuffle, update_momentum
from sklearn.metrics import roc_auc_score
from torch import Tensor, nn
from torch.optim import SGD
from torch.utils.data import DataLoader, Dataset, TensorDataset
from torchvision.transforms import InterpolationMode
from torchvision.transforms.functional import normalize, rotate, to_tensor

from rotsig.experiments.signatures import SignatureTrialConfig
from rotsig.methods.moco_v2 import MoCoSettings
from rotsig.methods.pretraining_config import PretrainedTrialConfig
from rotsig.methods.simclr import SimCLRSettings
from rotsig.training.pretraining import select_adamw_learning_rate

# timm warns when it resizes Swin's relative position bias tables.
warnings.filterwarnings("ignore", module="timm.layers.interpolate")

# A mapping with the keys "mean" and "std", such as a timm model's `pretrained_cfg`.
type NormalizationConfig = Mapping[str, object]
# Maps a batch of first views and a batch of second views to their loss.
type LossFunction = Callable[[Tensor, Tensor], Tensor]


class RotatedPairDataset(Dataset):
    """The upright and rotated views of each image; only the upright view if `angle` is None.

    `mask_to_disc` zeroes the pixels outside the inscribed circle, as the control `disc` does.
    """

    def __init__(
        self,
        images: np.ndarray,
        angle: float | None,
        normalization: NormalizationConfig,
        mask_to_disc: bool = False,
    ) -> None:
        self.images, self.angle, self.normalization = images, angle, normalization
        axis = torch.linspace(-1, 1, images.shape[1])
        self.disc_mask = torch.hypot(axis[:, None], axis) <= 1 if mask_to_disc else None

    def __len__(self) -> int:
        return len(self.images)

    def __getitem__(self, index: int) -> list[Tensor]:
        image = to_tensor(self.images[index])
        views = [image]
        if self.angle is not None:
            views.append(rotate(image, self.angle, InterpolationMode.BILINEAR))
        views = views if self.disc_mask is None else [view * self.disc_mask for view in views]
        return [
            normalize(view, self.normalization["mean"], self.normalization["std"]) for view in views
        ]


def compute_signature_point(
    recipe: SignatureTrialConfig,
    train_images: np.ndarray,
    test_images: np.ndarray,
    label_splits: Sequence[np.ndarray],
    seed: int,
    angle: float,
    controls: Sequence[str] = (),
    device: torch.device | str = "cpu",
) -> float:
    """Pretrain on the (count, size, size, 3) `train_images`, and return the probe's test accuracy.

    The other metrics, and their values before pretraining, are computed and discarded, so that the
    work equals that of a rotsig point. `label_splits` holds the training and the test labels.
    """

    def compute_features(part_name: str) -> list[Tensor]:
        """Return the training and test features of a new encoder, pretrained unless for "start"."""
        torch.manual_seed(seed)
        weights_name = recipe.pretraining.weights
        model_name = weights_name.removesuffix(".random")
        size_arguments = (
            {"img_size": train_images.shape[1]} if model_name.startswith(("vit", "swin")) else {}
        )
        encoder = timm.create_model(
            model_name, pretrained=model_name == weights_name, num_classes=0, **size_arguments
        )
        datasets = [
            RotatedPairDataset(images, angle, encoder.pretrained_cfg, part_name == "disc")
            for images in (train_images, test_images)
        ]
        if part_name != "start":
            pretrain_encoder(encoder.to(device), datasets[0], recipe)
        return [extract_features(encoder.to(device), pairs) for pairs in datasets]

    main_features, start_features = compute_features("main"), compute_features("start")
    for features in (main_features, start_features):
        compute_feature_metrics(*features, *label_splits)
    evaluate_pair_probe(*start_features, recipe)  # This is also the control "frozen".
    for control in set(controls) - {"frozen"}:
        features = compute_features(control) if control == "disc" else main_features
        evaluate_pair_probe(*features, recipe, control)
    return evaluate_pair_probe(*main_features, recipe)


def move_to_model_device(model: nn.Module, views: list[Tensor]) -> list[Tensor]:
    return [view.to(next(model.parameters()).device) for view in views]


def pretrain_encoder(encoder: nn.Module, pairs: Dataset, recipe: PretrainedTrialConfig) -> None:
    """Train `encoder` in place on `pairs`, with SimCLR or MoCo v2 and a cosine schedule."""
    settings, schedule = recipe.pretraining.contrastive, recipe.pretraining.schedule
    loader = DataLoader(pairs, min(len(pairs), schedule.batch_size), shuffle=True, drop_last=True)
    # Eval mode affects only batch normalization, because these encoders have no dropout.
    encoder.train(schedule.batch_norm == "batch")
    build_method = build_simclr if recipe.pretraining.method == "simclr" else build_moco
    model, compute_loss = build_method(encoder, loader, settings)
    learning_rate = settings.learning_rate or select_adamw_learning_rate(
        encoder, recipe.pretraining.method
    )
    build_optimizer = (
        torch.optim.AdamW if settings.optimizer == "adamw" else partial(SGD, momentum=0.9)
    )
    optimizer = build_optimizer(
        model.parameters(), learning_rate, weight_decay=settings.weight_decay
    )
    scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, schedule.epochs * len(loader))
    for _ in range(schedule.epochs):
        for views in loader:
            optimizer.zero_grad()
            compute_loss(*move_to_model_device(model, views)).backward()
            optimizer.step()
            scheduler.step()


def build_simclr(
    encoder: nn.Module, loader: DataLoader, settings: SimCLRSettings
) -> tuple[nn.Module, LossFunction]:
    """Return `encoder` with a projection head, and SimCLR's loss function. `loader` is unused."""
    feature_dim = encoder.num_features
    model = nn.Sequential(encoder, SimCLRProjectionHead(feature_dim, feature_dim, 128)).to(
        next(encoder.parameters()).device
    )
    criterion = NTXentLoss(settings.temperature)
    return model, lambda *views: criterion(*model(torch.cat(views)).chunk(2))


def build_moco(
    encoder: nn.Module, loader: DataLoader, settings: MoCoSettings
) -> tuple[nn.Module, LossFunction]:
    """Return `encoder` with a projection head, and MoCo v2's loss function.

    The queue is filled from one pass over `loader`. Each call of the loss function also updates the
    momentum encoder and the queue.
    """
    feature_dim, device = encoder.num_features, next(encoder.parameters()).device
    model = nn.Sequential(encoder, MoCoProjectionHead(feature_dim, feature_dim, 128)).to(device)
    key_model = copy.deepcopy(model).requires_grad_(False)
    queue_size = min(settings.queue, len(loader.dataset))
    criterion = NTXentLoss(settings.temperature, memory_bank_size=(queue_size, 128)).to(device)
    uses_batch_statistics = encoder.training and any(
        isinstance(module, nn.BatchNorm2d) for module in encoder.modules()
    )
    chunk_count = max(2, loader.batch_size // 32) if uses_batch_statistics else 1

    def merge_views(even_view: Tensor, odd_view: Tensor) -> Tensor:
        """Return a batch of the even rows of `even_view` and the odd rows of `odd_view`."""
        is_even = torch.arange(len(even_view), device=device)[:, None, None, None] % 2 == 0
        return torch.where(is_even, even_view, odd_view)

    def compute_keys(upright: Tensor, rotated: Tensor) -> Tensor:
        """Encode the views that are not queries, with shuffled batch normalization."""
        images, permutation = batch_shuffle(merge_views(rotated, upright))
        keys = torch.cat([key_model(chunk) for chunk in images.chunk(chunk_count)])
        return batch_unshuffle(keys, permutation)

    def compute_loss(upright: Tensor, rotated: Tensor) -> Tensor:
        update_momentum(model, key_model, settings.momentum)
        queries = torch.cat(
            [model(chunk) for chunk in merge_views(upright, rotated).chunk(chunk_count)]
        )
        return criterion(queries, compute_keys(upright, rotated))

    for views in loader:
        keys = compute_keys(*move_to_model_device(model, views))
        criterion.memory_bank(nn.functional.normalize(keys, dim=1), update=True)
    return model, compute_loss


@torch.no_grad()
def extract_features(encoder: nn.Module, pairs: Dataset) -> Tensor:
    """Return the (2, image_count, feature_dim) features of the upright and the rotated views."""
    encoder.eval()
    batches = [
        torch.stack([encoder(view) for view in move_to_model_device(encoder, views)])
        for views in DataLoader(pairs, 128)
    ]
    return torch.cat(batches, dim=1)


def compute_feature_metrics(
    train_features: Tensor, test_features: Tensor, *label_splits: np.ndarray
) -> list[float]:
    """Return retrieval accuracy, match AUC, and nearest-neighbor and linear class accuracies.

    Both feature tensors are (2, image_count, feature_dim), as `extract_features` returns them.
    """
    train_upright, test_upright, test_rotated = (
        nn.functional.normalize(features - train_features.mean(dim=(0, 1)), dim=1)
        for features in (train_features[0], *test_features)
    )
    similarities, is_match = (test_rotated @ test_upright.T).cpu(), torch.eye(len(test_upright))
    return [
        (similarities.argmax(dim=1) == is_match.argmax(dim=1)).float().mean().item(),
        roc_auc_score(is_match.flatten(), similarities.flatten()),
        *compute_class_accuracies(train_upright, test_upright, *label_splits),
    ]


def compute_class_accuracies(
    train_features: Tensor, test_features: Tensor, *label_splits: np.ndarray
) -> list[float]:
    """Return the nearest-neighbor and linear test accuracies of centered (count, dim) features.

    `label_splits` are the training labels, then the test labels.
    """
    device = train_features.device
    train_labels, test_labels = (
        torch.from_numpy(labels).clamp(min=0).to(device) for labels in label_splits
    )
    train_embeddings, test_embeddings = (
        nn.functional.normalize(features, dim=1) for features in (train_features, test_features)
    )
    classifier = nn.Linear(train_embeddings.shape[1], int(train_labels.max()) + 1).to(device)
    optimizer = SGD(classifier.parameters(), 0.1, 0.9)
    for _ in range(20):
        dataset = TensorDataset(16 * train_embeddings, train_labels)
        for inputs, labels in DataLoader(dataset, 64, shuffle=True):
            optimizer.zero_grad()
            nn.functional.cross_entropy(classifier(inputs), labels).backward()
            optimizer.step()
    predictions = (
        train_labels[(test_embeddings @ train_embeddings.T).argmax(dim=1)],
        classifier(16 * test_embeddings).argmax(dim=1),
    )
    return [(predicted == test_labels).float().mean().item() for predicted in predictions]


def evaluate_pair_probe(
    train_features: Tensor, test_features: Tensor, recipe: SignatureTrialConfig, control: str = ""
) -> float:
    """Train an MLP to classify pairs of features, and return its balanced test accuracy.

    A positive pair is an image and its rotated view; a negative pair is two different images.
    Both feature tensors are (2, image_count, feature_dim), as `extract_features` returns them.
    """
    mean = train_features.mean(dim=(0, 1))
    std = (train_features - mean).std()
    train_features, test_features = (train_features - mean) / std, (test_features - mean) / std

    def build_pairs(first: Tensor, second: Tensor) -> Tensor:
        return second if control == "second_only" else torch.cat([first, second], dim=1)

    def sample_negative_pairs(features: Tensor) -> Tensor:
        permutation = torch.randperm(features.shape[1])
        second_view = int(control == "rotated_negatives")
        return build_pairs(features[0, permutation], features[second_view, permutation.roll(1)])

    widths = [build_pairs(*train_features).shape[1], 256, 128, 64, 32, 16, 1]
    layers = [nn.Linear(*dimensions) for dimensions in pairwise(widths)]
    for layer in layers:
        nn.init.kaiming_normal_(layer.weight, nonlinearity="relu")
        nn.init.zeros_(layer.bias)
    device = train_features.device
    modules = [module for layer in layers for module in (layer, nn.ReLU())][:-1]
    probe = nn.Sequential(*modules).to(device)
    optimizer = torch.optim.SGD(probe.parameters(), recipe.probe.learning_rate, 0.9)
    inputs = torch.cat([build_pairs(*train_features), sample_negative_pairs(train_features)])
    labels = (torch.arange(len(inputs), device=device) < train_features.shape[1]).float()[:, None]
    pairs = TensorDataset(inputs, labels)
    for _ in range(recipe.probe.epochs):
        for batch_inputs, batch_labels in DataLoader(
            pairs, min(len(pairs), recipe.probe.batch_size), shuffle=True, drop_last=True
        ):
            optimizer.zero_grad()
            logits = probe(batch_inputs)
            nn.functional.binary_cross_entropy_with_logits(logits, batch_labels).backward()
            optimizer.step()
    with torch.no_grad():
        true_positive_rate = (probe(build_pairs(*test_features)) > 0).float().mean()
        negative_pairs = torch.cat([sample_negative_pairs(test_features) for _ in range(16)])
        true_negative_rate = (probe(negative_pairs) <= 0).float().mean()
    return (true_positive_rate + true_negative_rate).item() / 2
