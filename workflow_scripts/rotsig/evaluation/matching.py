"""Feature similarity between each test image and its rotation. These metrics train no probe."""

from __future__ import annotations

from typing import TYPE_CHECKING

from rotsig.evaluation.context import DataSplit, EvaluationContext, PairFeatures
from rotsig.lazy import functional, torch
from rotsig.store.cells import EvaluationRequest, Evaluator, Measurements

if TYPE_CHECKING:
    from torch import Tensor

_BLOCK_ROW_COUNT = 1024


def find_nearest_neighbors(queries: Tensor, references: Tensor) -> Tensor:
    """Return, for each query, the index of the reference with the highest cosine similarity."""
    references = functional.normalize(references, dim=1)
    query_blocks = queries.split(_BLOCK_ROW_COUNT)
    return torch.cat([(block @ references.T).argmax(dim=1) for block in query_blocks]).cpu()


def compute_retrieval_accuracy(upright_features: Tensor, rotated_features: Tensor) -> float:
    """Return the fraction of rotated images whose nearest upright image is their source."""
    neighbor_indices = find_nearest_neighbors(rotated_features, upright_features)
    return (neighbor_indices == torch.arange(len(rotated_features))).double().mean().item()


def compute_match_auc(upright_features: Tensor, rotated_features: Tensor) -> float:
    """Return the ROC AUC of cosine similarity for separating matching from non-matching pairs.

    Row i of both arguments belongs to the same image. Ties count as one half.
    """
    upright_features, rotated_features = (
        functional.normalize(view, dim=1) for view in (upright_features, rotated_features)
    )
    # Average over interleaved blocks: scoring all pairs of a large test set adds little precision.
    block_count, block_aucs = -(-len(upright_features) // _BLOCK_ROW_COUNT), []
    for offset in range(block_count):
        cosines = rotated_features[offset::block_count] @ upright_features[offset::block_count].T
        is_match = torch.eye(len(cosines), dtype=torch.bool, device=cosines.device)
        positives, negatives = cosines[is_match], cosines[~is_match].sort().values
        ranks = (torch.searchsorted(negatives, positives, side=side) for side in ("left", "right"))
        block_aucs.append(torch.cat([*ranks]).double().mean().item() / len(negatives))
    return sum(block_aucs) / block_count


def evaluate_matching(features: PairFeatures, split: DataSplit) -> Measurements:
    """Return the retrieval accuracy and match AUC of the test images and their rotations."""
    upright, rotated = (view[split.test] for view in features.standardize(split.train).chunk(2))
    return {
        "retrieval": compute_retrieval_accuracy(upright, rotated),
        "match_auc": compute_match_auc(upright, rotated),
    }


def _evaluate_request(
    context: EvaluationContext, request: EvaluationRequest, features: PairFeatures
) -> Measurements:
    """Run `evaluate_matching` on the split of `request.seed`."""
    return evaluate_matching(features, context.get_split(request.seed))


MATCHING_EVALUATOR = Evaluator(
    "matching",
    ("retrieval", "match_auc"),
    _evaluate_request,
    train=EvaluationContext.train_and_extract_features,
)
