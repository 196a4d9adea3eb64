"""Batch norm with frozen statistics, or over sub-batches."""

from functools import partial

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm


def freeze_batch_norm(model: nn.Module) -> None:
    """Put the batch norms of `model` in evaluation mode. Their affine parameters still train."""
    for layer in model.modules():
        if isinstance(layer, _BatchNorm):
            layer.eval()


def split_batch_norm(model: nn.Module, split_count: int) -> None:
    """Make `model` normalize `split_count` contiguous sub-batches separately, as GPUs would."""
    for layer in model.modules():
        if isinstance(layer, nn.BatchNorm2d):
            # Patch the instance instead of wrapping it, so that its state dict keys are unchanged.
            layer.forward = partial(_normalize_sub_batches, layer, split_count)  # type: ignore[method-assign]


def _normalize_sub_batches(norm: nn.Module, split_count: int, x: Tensor) -> Tensor:
    """Apply `norm` to each sub-batch of `x` in training mode, and to all of `x` otherwise."""
    if not norm.training:
        return type(norm).forward(norm, x)
    sizes = [(len(x) + index) // split_count for index in range(split_count)]
    return torch.cat([type(norm).forward(norm, sub_batch) for sub_batch in x.split(sizes)])
