"""Estimating a training step's GPU memory, and reducing it by activation checkpointing."""

import re
import weakref
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from copy import deepcopy
from functools import partial
from typing import NamedTuple

import torch
from timm.layers import DropPath
from torch import Tensor, nn
from torch._ops import OpOverload
from torch._subclasses.fake_tensor import FakeCopyMode, FakeTensorMode
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torch.utils.checkpoint import checkpoint

from rotsig.acceleration.mixins import apply_mixin
from rotsig.acceleration.precision import enable_bfloat16_autocast
from rotsig.errors import OUT_OF_MEMORY_HINT, RotsigError

_BLOCK_CLASS_PATTERN = re.compile("Block|Bottleneck|Residual|SeparableConv|DenseLayer")
# The weights, their initial values, a momentum encoder's copy, and Adam's two moments.
_WEIGHT_COPY_COUNT = 5
# Covers cuDNN's workspace, allocator fragmentation, and norm layers that CUDA runs in float32.
_ACTIVATION_OVERHEAD_FACTOR = 1.25
# The rest of the GPU's memory is reserved: a job may hold a second network and run inference.
_MAX_STEP_MEMORY_FRACTION = 0.6


class MemoryEstimate(NamedTuple):
    """A training step's peak memory, without and with activation checkpointing."""

    default_bytes: float
    checkpointed_bytes: float


def estimate_step_memory(
    model: nn.Module, example_input: Tensor, batch_size: int, bfloat16: bool
) -> MemoryEstimate:
    """Estimate a training step's peak memory by running it on fake tensors, which hold no data.

    `model` must be unoptimized, and is not modified.
    """
    weight_bytes, estimates = sum(parameter.nbytes for parameter in model.parameters()), []
    for checkpointing in (False, True):
        with FakeCopyMode(fake_mode := FakeTensorMode(allow_non_fake_inputs=True)):
            fake_model = deepcopy(model).train()
        if checkpointing:
            enable_activation_checkpointing(fake_model)
        if bfloat16:
            enable_bfloat16_autocast(fake_model)
        with fake_mode, _PeakMemoryTracker() as tracker:
            fake_model(torch.empty(batch_size, *example_input.shape[1:])).sum().backward()
        estimates.append(
            _WEIGHT_COPY_COUNT * weight_bytes + _ACTIVATION_OVERHEAD_FACTOR * tracker.peak_bytes
        )
    return MemoryEstimate(*estimates)


def fit_to_memory(available_bytes: float, model: nn.Module, estimate: MemoryEstimate) -> None:
    """Enable activation checkpointing in `model` if its step needs too much of `available_bytes`.

    Raises RotsigError if the step does not fit even with checkpointing.
    """
    if estimate.checkpointed_bytes > available_bytes:
        raise RotsigError(
            f"A training step needs about {estimate.checkpointed_bytes / 1e9:.1f} GB of GPU memory "
            "even with activation checkpointing, and this job has "
            f"{available_bytes / 1e9:.1f} GB. {OUT_OF_MEMORY_HINT}"
        )
    if estimate.default_bytes > _MAX_STEP_MEMORY_FRACTION * available_bytes:
        enable_activation_checkpointing(model)


class _PeakMemoryTracker(TorchDispatchMode):
    """A dispatch mode that records the peak total size of the live storages created under it."""

    def __init__(self) -> None:
        super().__init__()
        self.bytes_by_storage: dict[int, int] = {}
        self.peak_bytes = 0

    def __torch_dispatch__(
        self,
        operation: OpOverload,
        _: Sequence[type],
        args: Sequence[object] = (),
        kwargs: Mapping[str, object] | None = None,
    ) -> object:
        result = operation(*args, **(kwargs or {}))
        for tensor in [] if operation.is_view else tree_leaves(result):
            if (
                isinstance(tensor, Tensor)
                and id(storage := tensor.untyped_storage()) not in self.bytes_by_storage
            ):
                self.bytes_by_storage[id(storage)] = storage.nbytes()
                weakref.finalize(storage, self.bytes_by_storage.pop, id(storage))
                self.peak_bytes = max(self.peak_bytes, sum(self.bytes_by_storage.values()))
        return result


def enable_activation_checkpointing(model: nn.Module) -> None:
    """Make each innermost block save only its input, and recompute the rest for the backward pass.

    Outputs and gradients are unchanged. Blocks with dropout are skipped.
    """
    for block in filter(_is_block, list(model.modules())):
        submodules = list(block.modules())[1:]
        if not any(
            _is_block(layer) or (isinstance(layer, nn.Dropout) and layer.p) for layer in submodules
        ):
            apply_mixin(_CheckpointedBlock, block)
            for drop_path in (layer for layer in submodules if isinstance(layer, DropPath)):
                apply_mixin(_ReplayableDropPath, drop_path)


def _is_block(layer: nn.Module) -> bool:
    """Return whether the class name of `layer` marks it as a repeated block of a network."""
    return bool(_BLOCK_CLASS_PATTERN.search(type(layer).__name__))


class _ReplayableDropPath(nn.Module):
    """Stochastic depth that can reuse its last mask: a captured graph cannot save RNG state."""

    mask: Tensor | None = None
    is_replaying = False

    def forward(self, x: Tensor) -> Tensor:
        if not self.is_replaying:
            self.mask = super().forward(x.new_ones(len(x), *[1] * (x.ndim - 1)))
        assert self.mask is not None
        return x * self.mask


class _CheckpointedBlock(nn.Module):
    """A mixin that runs a block under activation checkpointing while gradients are enabled."""

    def forward(self, *args: object, **kwargs: object) -> object:
        if not torch.is_grad_enabled():
            return super().forward(*args, **kwargs)
        masks: dict[_ReplayableDropPath, Tensor | None] = {}
        output = checkpoint(
            partial(super().forward, **kwargs),
            *args,
            use_reentrant=False,
            preserve_rng_state=False,
            context_fn=lambda: (nullcontext(), self._enter_recomputation(masks)),
        )
        masks |= {
            layer: layer.mask for layer in self.modules() if isinstance(layer, _ReplayableDropPath)
        }
        return output

    @contextmanager
    def _enter_recomputation(
        self, masks: dict[_ReplayableDropPath, Tensor | None]
    ) -> Iterator[None]:
        """Replay the forward pass's drop-path `masks`, and freeze batch norm running statistics."""
        norms = [layer for layer in self.modules() if isinstance(layer, _BatchNorm)]
        saved_states = [(norm.momentum, norm.num_batches_tracked) for norm in norms]
        try:
            for layer, mask in masks.items():
                layer.is_replaying, layer.mask = True, mask
            for norm in norms:
                norm.momentum, norm.num_batches_tracked = 0, None
            yield
        finally:
            for layer in masks:
                layer.is_replaying = False
            for norm, (momentum, batch_count) in zip(norms, saved_states, strict=True):
                norm.momentum, norm.num_batches_tracked = momentum, batch_count
