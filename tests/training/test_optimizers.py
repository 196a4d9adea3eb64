"""The optimizers and learning rate schedule, checked against reference implementations."""

from copy import deepcopy

import pytest
import torch
from lightly.utils.lars import LARS
from torch import nn

from rotsig.training.optimizers import (
    FusedAdamW,
    LARSOptimizer,
    build_cosine_schedule,
    split_by_weight_decay,
)


@pytest.fixture(autouse=True)
def _fixed_seed():
    torch.manual_seed(0)


def test_lars_matches_lightly():
    model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 1))
    reference_model = deepcopy(model)
    lars = LARSOptimizer(*split_by_weight_decay(model.parameters(), False), weight_decay=0.01)
    lars.learning_rate.fill_(0.3)
    decay_parameters, no_decay_parameters = split_by_weight_decay(
        reference_model.parameters(), False
    )
    groups = [{"params": decay_parameters, "weight_decay": 0.01}, {"params": no_decay_parameters}]
    reference_optimizer = LARS(groups, lr=0.3, momentum=0.9)
    for x in torch.randn(3, 8, 4):
        lars.backward_and_step(model(x).square().mean())
        reference_optimizer.zero_grad()
        reference_model(x).square().mean().backward()
        reference_optimizer.step()
    torch.testing.assert_close(model.state_dict(), reference_model.state_dict())


def test_adamw_matches_torch_after_reset_state():
    model = nn.Sequential(nn.Linear(4, 4), nn.LayerNorm(4), nn.Linear(4, 1))
    reference_model, batches = deepcopy(model), torch.randn(3, 8, 4)
    adamw = FusedAdamW(*split_by_weight_decay(model.parameters(), False), weight_decay=0.1)
    # The learning rate is 0, so this step changes only the optimizer state.
    adamw.backward_and_step(model(batches[0]).sum())
    adamw.reset_state()
    adamw.learning_rate.fill_(0.01)
    decay_parameters, no_decay_parameters = split_by_weight_decay(
        reference_model.parameters(), False
    )
    groups = [
        {"params": decay_parameters, "weight_decay": 0.1},
        {"params": no_decay_parameters, "weight_decay": 0},
    ]
    reference_optimizer = torch.optim.AdamW(groups, lr=0.01)
    for x in batches:
        adamw.backward_and_step(model(x).square().mean())
        reference_optimizer.zero_grad()
        reference_model(x).square().mean().backward()
        reference_optimizer.step()
    torch.testing.assert_close(model.state_dict(), reference_model.state_dict())


def test_schedule_is_linear_warmup_then_cosine_decay():
    expected = [0.5, 1, 1, 0.854, 0.5, 0.146]
    assert build_cosine_schedule(1, 6, warmup_fraction=0.34).tolist() == pytest.approx(
        expected, abs=1e-3
    )
