"""The metrics that compare features by cosine similarity, without training a probe."""

import pytest
import torch
from sklearn.metrics import roc_auc_score
from sklearn.metrics.pairwise import cosine_similarity

from rotsig.evaluation.classification import score_nearest_neighbor
from rotsig.evaluation.matching import compute_match_auc, compute_retrieval_accuracy


def test_nearest_neighbor_scores_match_a_worked_example():
    basis = torch.eye(4)
    assert compute_retrieval_accuracy(basis, basis[[0, 1, 3, 2]]) == 0.5
    features, labels = basis[[0, 1, 0, 0]], torch.tensor([7, 8, 7, 8])
    is_correct = score_nearest_neighbor(
        features, labels, torch.tensor([0, 1]), torch.tensor([2, 3])
    )
    assert is_correct.tolist() == [True, False]


@pytest.mark.parametrize(("image_count", "tolerance"), [(60, 1e-6), (1500, 0.002)])
def test_match_auc_equals_scikit_learn_roc_auc(image_count, tolerance):
    upright, noise = torch.randn(2, image_count, 8, generator=torch.Generator().manual_seed(0))
    cosines = cosine_similarity(upright + 2 * noise, upright)
    expected = roc_auc_score(torch.eye(image_count).flatten(), cosines.ravel())
    assert compute_match_auc(upright, upright + 2 * noise) == pytest.approx(expected, abs=tolerance)
    identical_features = torch.eye(8)[[0] * image_count]
    assert compute_match_auc(identical_features, identical_features) == 0.5
