"""The losses and state of the pretraining methods, checked against reference implementations."""

import pytest
import torch
from lightly.loss import NegativeCosineSimilarity, NTXentLoss, VICRegLoss
from torch import nn
from torch.nn.functional import normalize

from rotsig.config.loading import load_settings
from rotsig.methods.byol import BYOL, compute_byol_loss
from rotsig.methods.moco_v2 import MoCo, compute_info_nce_loss
from rotsig.methods.simclr import compute_nt_xent_loss
from rotsig.methods.vicreg import VICRegSettings, compute_vicreg_loss


@pytest.fixture(autouse=True)
def _fixed_seed():
    torch.manual_seed(0)


def test_nt_xent_loss_matches_lightly():
    a, b = torch.randn(2, 16, 8)
    torch.testing.assert_close(compute_nt_xent_loss(torch.cat([a, b]), 0.2), NTXentLoss(0.2)(a, b))


def test_byol_loss_matches_lightly_symmetrized_cosine_loss():
    (p0, p1), (z0, z1), cosine = *torch.randn(2, 2, 16, 8), NegativeCosineSimilarity()
    actual = compute_byol_loss(torch.stack([p0, p1]), torch.stack([z0, z1]))
    torch.testing.assert_close(actual, 2 + cosine(p0, z1) + cosine(p1, z0))


@pytest.mark.parametrize("weights", [(25, 25, 1), (1, 0, 0), (0, 1, 0), (0, 0, 1)])
def test_vicreg_loss_and_gradient_match_lightly(weights):
    embeddings = (0.7 * torch.randn(2, 16, 40)).requires_grad_()
    weights_by_term = dict(zip(["invariance", "variance", "covariance"], weights, strict=True))
    losses = (
        compute_vicreg_loss(embeddings, VICRegSettings(**weights_by_term)),
        VICRegLoss(*weights)(*embeddings),
    )
    torch.testing.assert_close(*losses)
    torch.testing.assert_close(*(torch.autograd.grad(loss, embeddings) for loss in losses))


def test_byol_target_network_is_an_ema_without_gradients():
    method = BYOL(nn.Linear(4, 8), 8, load_settings({}).byol, batch_size=8, image_count=8)
    method.reset_state([], 8)
    initial_weight = method.target_network[0].weight.clone()
    method.network[0].weight.data += 1
    method.compute_loss(*torch.randn(2, 8, 4), torch.arange(8)).backward()
    torch.testing.assert_close(
        method.target_network[0].weight, initial_weight + 1 - method.settings.momentum
    )
    assert method.target_network[0].weight.grad is None
    assert all(parameter.grad is not None for parameter in method.network.parameters())


def test_info_nce_loss_matches_explicit_sum_over_unmasked_keys():
    queries, keys, queue = normalize(torch.randn(3, 6, 8), dim=2)
    exclusion_mask = torch.rand(6, 6) < 0.3
    terms = []
    for query, key, excluded in zip(queries, keys, exclusion_mask, strict=True):
        positive = torch.exp(query @ key / 0.2)
        negatives = sum(torch.exp(query @ negative / 0.2) for negative in queue[~excluded])
        terms.append(-torch.log(positive / (positive + negatives)))
    torch.testing.assert_close(
        compute_info_nce_loss(queries, keys, queue, exclusion_mask, 0.2), sum(terms) / 6
    )


@pytest.fixture
def moco():
    """A MoCo for 10 images that was reset on 8, and their (upright, rotated, indices) batch."""
    encoder = nn.Sequential(nn.Conv2d(3, 8, 2), nn.BatchNorm2d(8), nn.Flatten())
    method = MoCo(encoder, 8, load_settings({}).moco_v2, batch_size=8, image_count=10)
    batch = torch.randn(8, 3, 2, 2), torch.randn(8, 3, 2, 2), torch.arange(8)
    method.reset_state([batch], 8)
    return method, batch


def test_moco_queue_starts_with_one_key_per_training_image(moco):
    method, _ = moco
    assert method.queue_image_indices.tolist() == [*range(8), -1, -1]
    torch.testing.assert_close(method.queue[:8].norm(dim=1), torch.ones(8))


def test_moco_excludes_queued_keys_of_the_same_image(moco):
    method, batch = moco
    method.queue_image_indices.fill_(3)
    assert method.compute_loss(*batch[:2], torch.full((8,), 3)).item() == 0
    assert method.compute_loss(*batch).item() > 0


def test_moco_encoders_receive_both_views_in_different_sub_batches(moco):
    method, (_, _, indices) = moco
    sub_batches = {}
    for name, network in {"query": method.network, "key": method.key_network}.items():
        network.register_forward_pre_hook(
            lambda _, inputs, name=name: sub_batches.update(
                {name: inputs[0][:, 0, 0, 0].view(2, 4)}
            )
        )
    # Each pixel holds its image's index plus 1, negated in the rotated view.
    upright = (indices + 1.0).view(8, 1, 1, 1).expand(8, 3, 2, 2)
    method.compute_loss(upright, -upright, indices)
    for sub_batch in [*sub_batches["query"], *sub_batches["key"]]:
        assert (sub_batch > 0).sum() == 2
    assert sorted(sub_batches["query"].flatten().tolist()) == sorted(
        (-sub_batches["key"]).flatten().tolist()
    )
    key_image_sets = [set(sub_batch.abs().tolist()) for sub_batch in sub_batches["key"]]
    assert set(sub_batches["query"][0].abs().tolist()) not in key_image_sets


def test_moco_key_network_is_an_ema_of_the_query_network(moco):
    method, batch = moco
    initial_weight = method.key_network[1][0].weight.clone()
    method.network[1][0].weight.data += 1
    method.compute_loss(*batch)
    torch.testing.assert_close(
        method.key_network[1][0].weight, initial_weight + 1 - method.settings.momentum
    )
