"""Overriding the methods of an existing layer."""

from torch import nn


def apply_mixin(mixin: type[nn.Module], layer: nn.Module) -> None:
    """Change the class of `layer`, in place, to a subclass in which `mixin` takes precedence.

    The mixin calls the original methods through `super()`. The layer's class name and state dict
    keys are unchanged, and copies of the layer keep the mixin.
    """
    layer.__class__ = type(type(layer).__name__, (mixin, type(layer)), {})
