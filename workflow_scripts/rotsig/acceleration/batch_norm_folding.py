"""Folding batch norm with running statistics into the preceding convolution.

Folding replaces the norm's passes over the feature maps with as many passes over the weights. It
is therefore used for all inference, but in training only where the feature maps are larger.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import cast

import torch
from timm.layers import BatchNormAct2d
from torch import Tensor, nn

from rotsig.acceleration.cpu.convolutions import PackedConv
from rotsig.acceleration.cpu.depthwise import DepthwiseConv
from rotsig.acceleration.mixins import apply_mixin
from rotsig.acceleration.tracing import trace_layers
from rotsig.models.eval_mode import use_eval_mode

_MAX_RELATIVE_ERROR = 1e-3


class _FoldedNormMixin(nn.Module):
    """A batch norm that skips normalization while it is folded into its convolution."""

    weight: Tensor
    bias: Tensor
    running_mean: Tensor
    running_var: Tensor
    eps: float
    folding_enabled: bool

    @property
    def is_folded(self) -> bool:
        return self.folding_enabled and not self.training

    def forward(self, x: Tensor) -> Tensor:
        if not self.is_folded:
            return super().forward(x)
        return self.act(x) if isinstance(self, BatchNormAct2d) else x


class _FoldedConvMixin(nn.Module):
    """A convolution that also applies its batch norm while that norm is folded."""

    weight: Tensor
    bias: Tensor | None
    _conv_forward: Callable[..., Tensor]
    # The tuple avoids registering the norm as a submodule, which would duplicate its state keys.
    norm: tuple[_FoldedNormMixin]
    cached_parameters: tuple[Tensor, ...] | None = None

    def compute_folded_parameters(self) -> tuple[Tensor, Tensor]:
        """Return the weight and bias for `_conv_forward`, with the norm folded in."""
        (norm,) = self.norm
        scale = norm.weight * (norm.running_var + norm.eps).rsqrt()
        offset = norm.running_mean if self.bias is None else norm.running_mean - self.bias
        channel_axis = self.out_channel_axis if isinstance(self, PackedConv) else 0
        scale_shape = [-1] + [1] * (self.weight.ndim - 1 - channel_axis)
        weight = self.weight * scale.view(scale_shape)
        if isinstance(self, PackedConv):
            weight = self.transform_weight(weight)
        return weight, norm.bias - offset * scale

    def forward(self, x: Tensor) -> Tensor:
        if not self.norm[0].is_folded:
            return super().forward(x)
        return self._conv_forward(x, *(self.cached_parameters or self.compute_folded_parameters()))


class BatchNormFolding:
    """Folds the batch norms of `model`, in place, into the convolutions that precede them.

    `batch_size` decides which norms are also folded in training; with 0, they are folded only in
    `inference_mode`. Nothing is folded if that would change the output for `example_input`.
    """

    def __init__(self, model: nn.Module, example_input: Tensor, batch_size: int) -> None:
        self.model = model
        self.conv_norm_pairs: list[tuple[_FoldedConvMixin, _FoldedNormMixin]] = []
        conv_outputs: dict[int, tuple[_FoldedConvMixin, Tensor]] = {}

        def record_layer(
            _name: str, layer: nn.Module, inputs: tuple[Tensor, ...], output: Tensor
        ) -> None:
            """Pair each batch norm with the convolution that produced its input."""
            if type(layer) in {nn.Conv2d, DepthwiseConv} or isinstance(layer, PackedConv):
                # The reference to `output` keeps its id from being reused.
                conv_outputs[id(output)] = cast(_FoldedConvMixin, layer), output
            elif type(layer) in {nn.BatchNorm2d, BatchNormAct2d} and id(inputs[0]) in conv_outputs:
                conv, feature_maps = conv_outputs[id(inputs[0])]
                norm = cast(_FoldedNormMixin, layer)
                activation_count = batch_size * feature_maps[0].numel()
                norm.folding_enabled = activation_count > 2 * conv.weight.numel()
                if norm.affine and norm.track_running_stats:
                    self.conv_norm_pairs.append((conv, norm))

        reference_output = trace_layers(model, example_input, record_layer)
        distinct_layers = {layer for pair in self.conv_norm_pairs for layer in pair}
        if len(distinct_layers) < 2 * len(self.conv_norm_pairs):
            self.conv_norm_pairs = []  # A layer that is in two pairs cannot be folded.
        for conv, norm in self.conv_norm_pairs:
            apply_mixin(_FoldedConvMixin, conv)
            apply_mixin(_FoldedNormMixin, norm)
            conv.norm = (norm,)
        if self.conv_norm_pairs:
            with self.inference_mode(example_input.dtype):
                difference = model(example_input) - reference_output
                relative_error = difference.norm() / reference_output.norm()
            # Folding is incorrect if a convolution's output is also used without its norm.
            if not relative_error < _MAX_RELATIVE_ERROR:
                for _, norm in self.conv_norm_pairs:
                    norm.folding_enabled = False
                self.conv_norm_pairs = []

    @contextmanager
    def inference_mode(self, dtype: torch.dtype) -> Iterator[None]:
        """Enter evaluation mode with the current weights folded once and cached as `dtype`."""
        previous_flags = [norm.folding_enabled for _, norm in self.conv_norm_pairs]
        trainable_parameters = [p for p in self.model.parameters() if p.requires_grad]
        with use_eval_mode(self.model):
            try:
                for conv, norm in self.conv_norm_pairs:
                    conv.cached_parameters = tuple(
                        tensor.to(dtype) for tensor in conv.compute_folded_parameters()
                    )
                    norm.folding_enabled = True
                # Saliency needs input gradients only, so skip the weight gradients.
                self.model.requires_grad_(False)
                yield
            finally:
                for parameter in trainable_parameters:
                    parameter.requires_grad_()
                for (conv, norm), flag in zip(self.conv_norm_pairs, previous_flags, strict=True):
                    norm.folding_enabled, conv.cached_parameters = flag, None
