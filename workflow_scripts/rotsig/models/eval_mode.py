"""Temporary evaluation mode."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn


@contextmanager
def use_eval_mode(model: nn.Module) -> Iterator[None]:
    """Enter evaluation mode with gradients disabled, and restore each layer's mode on exit."""
    previous_modes = [(layer, layer.training) for layer in model.modules()]
    try:
        with torch.no_grad():
            model.eval()
            yield
    finally:
        for layer, training in previous_modes:
            layer.training = training
