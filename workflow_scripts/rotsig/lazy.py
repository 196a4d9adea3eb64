"""Lazy imports and garbage collector settings that reduce process startup time.

Modules that planning imports use these to refer to torch and other slow imports.
"""

import atexit
import gc
import os
import sys
from collections.abc import Callable
from importlib import import_module
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any

__all__ = ["configure_gc", "functional", "import_lazily", "nn", "torch"]


def configure_gc() -> None:
    """Make garbage collection infrequent, and skip it at exit.

    Scanning the libraries' objects for cycles takes a quarter of the startup and shutdown time.
    """
    gc.set_threshold(100_000)
    atexit.register(_skip_final_collection)


def _skip_final_collection() -> None:
    """Exclude all objects from the final collection, and silence stderr if triton is imported."""
    gc.freeze()
    if "triton" in sys.modules:  # torch imports it; it would report frozen objects as leaks
        sys.stderr.flush()
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def import_lazily(qualified_name: str) -> Callable[..., Any]:
    """Return a wrapper that imports and calls 'module:function', with positional arguments."""
    return lambda *arguments: resolve_name(qualified_name)(*arguments)


class _LazyModule:
    """A proxy that imports the module `name` on first attribute access."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __getattr__(self, attribute: str) -> Any:
        return getattr(import_module(self._name), attribute)


if TYPE_CHECKING:
    import torch
    from torch import nn
    from torch.nn import functional
else:
    torch, nn, functional = map(_LazyModule, ["torch", "torch.nn", "torch.nn.functional"])
