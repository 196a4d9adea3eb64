"""Selecting and applying a model's precision. Heads, losses and weights are always float32."""

from typing import Literal

import torch
from torch import Tensor, nn

from rotsig.acceleration.cpu.capabilities import has_native_bfloat16
from rotsig.acceleration.mixins import apply_mixin
from rotsig.settings.shared import Precision

ResolvedPrecision = Literal["float32", "bfloat16"]
_AMPERE_COMPUTE_CAPABILITY = 8  # Earlier GPUs emulate bfloat16.
# With fewer parameters, the casts cost about as much time as bfloat16 saves.
_MIN_BFLOAT16_PARAMETER_COUNT = 1_000_000


def resolve_precision(
    device: torch.device, requested_precision: Precision, model: nn.Module | None = None
) -> ResolvedPrecision:
    """Return the precision to compute in.

    It is bfloat16 only if `device` supports that natively and `requested_precision` is not
    "float32". With "auto", a `model` of under a million parameters uses float32.
    """
    if device.type == "cuda":
        is_native = torch.cuda.get_device_capability(device)[0] >= _AMPERE_COMPUTE_CAPABILITY
    else:
        is_native = has_native_bfloat16()
    is_small = (
        model is not None
        and sum(p.numel() for p in model.parameters()) < _MIN_BFLOAT16_PARAMETER_COUNT
    )
    is_preferred = requested_precision == "bfloat16" or not is_small
    uses_bfloat16 = requested_precision != "float32" and is_native and is_preferred
    return "bfloat16" if uses_bfloat16 else "float32"


def enable_bfloat16_autocast(model: nn.Module) -> None:
    """Make `model` run under bfloat16 autocast. Its input and output remain float32."""
    apply_mixin(_Bfloat16AutocastMixin, model)


class _Bfloat16AutocastMixin(nn.Module):
    def forward(self, x: Tensor) -> Tensor:
        # Cached casts would be stale inside a captured CUDA graph.
        with torch.autocast(x.device.type, torch.bfloat16, cache_enabled=False):
            return super().forward(x).float()


def get_linear_weights(model: nn.Module) -> list[Tensor]:
    """Return the weights of the `nn.Linear` layers, which autocast converts on every pass."""
    return [layer.weight for layer in model.modules() if type(layer) is nn.Linear]
