"""Batch norm over sub-batches."""

import torch
from torch import nn

from rotsig.models.batch_norm import split_batch_norm


def test_sub_batches_are_normalized_separately():
    x = torch.randn(8, 3, 2, 2) + torch.arange(8).view(8, 1, 1, 1)
    split_batch_norm(norm := nn.BatchNorm2d(3), 2)
    for sub_batch in norm(x).chunk(2):
        assert sub_batch.mean().abs() < 1e-5
