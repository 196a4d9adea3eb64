"""Applying the optimizations to a model, and converting its weights to and from reference form."""

import math
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING

import torch
from torch import Tensor, nn

from rotsig.acceleration.cpu.capabilities import has_avx512
from rotsig.acceleration.cpu.convolutions import PackedConv
from rotsig.acceleration.cpu.rewriting import RewriteTarget, rewrite_convolutions
from rotsig.acceleration.device import get_free_gpu_bytes
from rotsig.acceleration.flags import is_optimization_enabled, uses_cpu_rewrites
from rotsig.acceleration.precision import (
    ResolvedPrecision,
    enable_bfloat16_autocast,
    get_linear_weights,
    resolve_precision,
)
from rotsig.models.eval_mode import use_eval_mode
from rotsig.profiling import UNLIMITED, ProfilingRun, StepBudget
from rotsig.settings.shared import Precision

if TYPE_CHECKING:
    from rotsig.acceleration.batch_norm_folding import BatchNormFolding


class OptimizedModel:
    """An optimized `model`, which is called as usual, with state dict conversion and inference."""

    def __init__(
        self,
        model: nn.Module,
        initial_state: Mapping[str, Tensor],
        precision: ResolvedPrecision,
        folding: "BatchNormFolding | None",
    ) -> None:
        self.model, self.precision, self._folding = model, precision, folding
        layers = model.named_modules()
        self._packed_layers = {
            f"{name}.weight": layer for name, layer in layers if isinstance(layer, PackedConv)
        }
        self._reference_weights = {
            key: initial_state[key].contiguous() for key in self._packed_layers
        }

    def get_reference_state_dict(self) -> dict[str, Tensor]:
        """Return the current weights as a state dict that the unoptimized model can load."""
        return self.unpack_state_dict(self.model.state_dict())

    def load_reference_state_dict(self, state_dict: Mapping[str, Tensor]) -> None:
        """Load a state dict of the unoptimized model."""
        self._reference_weights = {key: state_dict[key] for key in self._packed_layers}
        self.model.load_state_dict(self.pack_state_dict(state_dict))

    def unpack_state_dict(self, packed_state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Convert tensors with the optimized weights' keys and shapes to the unoptimized shapes.

        Pruned kernel weights take their values from the last reference state that was loaded.
        """
        return {
            key: self._packed_layers[key].unpack_weight(tensor, self._reference_weights[key])
            if key in self._packed_layers
            else tensor.cpu()
            for key, tensor in packed_state.items()
        }

    def pack_state_dict(self, reference_state: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """Convert tensors with the unoptimized weights' keys and shapes to the optimized shapes."""
        return {
            key: self._packed_layers[key].pack_weight(tensor)
            if key in self._packed_layers
            else tensor
            for key, tensor in reference_state.items()
        }

    @contextmanager
    def inference_mode(self) -> Iterator[None]:
        """Put the model in evaluation mode, with gradients disabled unless re-enabled inside."""
        dtype = getattr(torch, self.precision)
        full_precision_data = {weight: weight.data for weight in get_linear_weights(self.model)}
        with self._folding.inference_mode(dtype) if self._folding else use_eval_mode(self.model):
            try:
                for weight, data in full_precision_data.items():
                    weight.data = data.to(dtype)
                yield
            finally:
                for weight, data in full_precision_data.items():
                    weight.data = data


def optimize_model(
    model: nn.Module,
    example_input: Tensor,
    device: torch.device,
    precision: Precision,
    batch_size: int,
    keep_unused_weights: bool = False,
    fold_batch_norm: bool = False,
    gradient_batch_size: int | None = None,
    budget: StepBudget = UNLIMITED,
) -> OptimizedModel:
    """Optimize a CPU `model` in place, and move it to `device`.

    If a training step would not fit in GPU memory, activation checkpointing is enabled.

    Args:
        example_input: A batch with the shape of the real inputs, apart from the batch size.
        batch_size: The number of inputs per step.
        keep_unused_weights: Do not prune kernel weights that multiply only zero padding. Set it
            for LARS, which needs each layer's full weight norm.
        fold_batch_norm: Fold batch norms that use running statistics into their convolutions.
        gradient_batch_size: The number of inputs per step that need gradients; by default, all.
        budget: If it is a ProfilingRun, it records the step's estimated GPU memory.
    """
    # Imported lazily: these import timm, which a job without a network does not need.
    from rotsig.acceleration.batch_norm_folding import BatchNormFolding
    from rotsig.acceleration.cpu.attention import skip_unused_tokens
    from rotsig.acceleration.cpu.pooling import keep_gradients_channels_last

    initial_state = model.state_dict()
    if not is_optimization_enabled():
        return OptimizedModel(model.to(device), initial_state, "float32", None)
    resolved_precision, on_cpu = (
        resolve_precision(device, precision, model),
        uses_cpu_rewrites(device),
    )
    gradient_batch_size = batch_size if gradient_batch_size is None else gradient_batch_size
    available_bytes = get_free_gpu_bytes(device)
    if gradient_batch_size and (math.isfinite(available_bytes) or isinstance(budget, ProfilingRun)):
        from rotsig.acceleration.cuda.memory import estimate_step_memory, fit_to_memory

        # A profiling run on a CPU estimates the memory for a GPU that supports bfloat16.
        uses_bfloat16 = resolved_precision == "bfloat16" or (on_cpu and precision != "float32")
        estimate = estimate_step_memory(model, example_input, gradient_batch_size, uses_bfloat16)
        if isinstance(budget, ProfilingRun):
            budget.memory_estimates.append(estimate)
        fit_to_memory(available_bytes, model, estimate)
    if example_input.ndim == 4:
        model.to(memory_format=torch.channels_last)
    if on_cpu:  # on a GPU, cuDNN selects the algorithms
        target = RewriteTarget(batch_size, has_avx512(), resolved_precision == "bfloat16")
        rewrite_convolutions(model, example_input, target, keep_unused_taps=keep_unused_weights)
        skip_unused_tokens(model, example_input)
        keep_gradients_channels_last(model)
        if "segmentation_models_pytorch" in sys.modules:  # otherwise, the model is not a U-Net
            from rotsig.acceleration.cpu.upsampling import fuse_upsampling

            fuse_upsampling(model)
    folding = (
        BatchNormFolding(model, example_input, batch_size * on_cpu) if fold_batch_norm else None
    )
    if resolved_precision == "bfloat16":
        enable_bfloat16_autocast(model)
    return OptimizedModel(model.to(device), initial_state, resolved_precision, folding)
