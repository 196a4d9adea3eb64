"""Switches for the optimizations. Disabling them gives the reference code to compare with."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import torch

_CPU_DEVICE_TYPE = "cpu"
_optimizations_enabled = ContextVar("optimizations_enabled", default=True)


@contextmanager
def disable_optimizations() -> Iterator[None]:
    """Disable layer rewrites, batch norm folding and graph capture for models built inside."""
    token = _optimizations_enabled.set(False)
    try:
        yield
    finally:
        _optimizations_enabled.reset(token)


def is_optimization_enabled() -> bool:
    return _optimizations_enabled.get()


def uses_cpu_rewrites(device: torch.device) -> bool:
    """Return whether `device` is a CPU. Others keep torch's layers and use graph capture."""
    return device.type == _CPU_DEVICE_TYPE
