"""Classification accuracy of the upright images' features, for datasets with class labels."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rotsig.data.splits import UNLABELED
from rotsig.evaluation.context import DataSplit, EvaluationContext, PairFeatures
from rotsig.evaluation.matching import find_nearest_neighbors
from rotsig.lazy import torch
from rotsig.settings.shared import SGDConfig
from rotsig.store.cells import EvaluationRequest, Evaluator, Measurements

if TYPE_CHECKING:
    from torch import Tensor

_LINEAR_CLASSIFIER_CONFIG = SGDConfig(epochs=20, batch_size=64, learning_rate=0.1)


def get_labeled_split(
    context: EvaluationContext, split: DataSplit
) -> tuple[Tensor, Tensor, Tensor]:
    """Return the labels, and the indices of the training and test images that have one."""
    labels = torch.from_numpy(context.data.labels)
    train_indices, test_indices = (
        indices[labels[indices] != UNLABELED] for indices in (split.train, split.test)
    )
    return labels, train_indices, test_indices


def has_enough_labels(context: EvaluationContext, request: EvaluationRequest) -> bool:
    """Return whether the split has two training classes and a labeled test image."""
    labels, train_indices, test_indices = get_labeled_split(
        context, context.get_split(request.seed)
    )
    return len(labels[train_indices].unique()) > 1 and len(test_indices) > 0


def score_nearest_neighbor(
    features: Tensor, labels: Tensor, train_indices: Tensor, test_indices: Tensor
) -> Tensor:
    """Return, for each test image, whether its nearest training image has the same label."""
    neighbor_indices = find_nearest_neighbors(features[test_indices], features[train_indices])
    return labels[train_indices][neighbor_indices] == labels[test_indices]


def compute_linear_accuracy(
    raw_features: Tensor, split: DataSplit, context: EvaluationContext
) -> float:
    """Return the test accuracy of a linear classifier on the unstandardized `raw_features`."""
    from rotsig.training.linear_classifier import LinearClassifier

    labels, train_indices, test_indices = get_labeled_split(context, split)
    feature_dim, class_count = raw_features.shape[1], int(labels[train_indices].max()) + 1
    classifier = context.get_or_create(
        LinearClassifier, _LINEAR_CLASSIFIER_CONFIG, feature_dim, class_count, raw_features.device
    )
    train_set, test_set = (
        (raw_features[indices], labels[indices].to(raw_features.device))
        for indices in (train_indices, test_indices)
    )
    return classifier.fit_and_score(train_set, None, test_set, split.seed, context.budget)[1]


def evaluate_classification(
    context: EvaluationContext, request: EvaluationRequest, features: PairFeatures
) -> Measurements:
    """Return the test accuracies of a nearest-neighbor and a linear classifier."""
    split = context.get_split(request.seed)
    is_correct = score_nearest_neighbor(
        features.standardize(split.train), *get_labeled_split(context, split)
    )
    return {
        "class_accuracy": is_correct.double().mean().item(),
        "linear_accuracy": compute_linear_accuracy(features.table, split, context),
    }


CLASSIFICATION_EVALUATOR = Evaluator(
    "classes",
    ("class_accuracy", "linear_accuracy"),
    evaluate_classification,
    train=EvaluationContext.train_and_extract_features,
    is_applicable=has_enough_labels,
)
