"""Replacing a model's convolutions with faster equivalents."""

from typing import NamedTuple

import torch
from torch import Tensor, nn

from rotsig.acceleration.cpu.convolutions import OnePixelConvTranspose, PointwiseConv, SmallMapConv
from rotsig.acceleration.cpu.depthwise import DepthwiseConv
from rotsig.acceleration.cpu.tiled_convolutions import BandedConv, TiledConv
from rotsig.acceleration.cpu.toom_cook import ToomCookAlgorithm, build_toom_cook_algorithm
from rotsig.acceleration.tracing import trace_input_shapes

_MAX_SMALL_MAP_SIZE = 8
# The cost per step of rearranging one weight, in multiplications by that weight, on an AMD Zen 5.
_TOOM_COOK_WEIGHT_COST, _NATIVE_WEIGHT_COST = 60, 230


class RewriteTarget(NamedTuple):
    """The batch size, instruction set and precision that rewrites are selected for."""

    batch_size: int
    avx512: bool = False
    bfloat16: bool = False


def rewrite_convolutions(
    model: nn.Module, example_input: Tensor, target: RewriteTarget, keep_unused_taps: bool = False
) -> None:
    """Replace, in place, the convolutions that have a faster equivalent at `example_input`'s size.

    Kernel taps that multiply only zero padding are pruned unless `keep_unused_taps` is set. The
    selection never depends on timing, so that results are reproducible.
    """
    for name, shapes in trace_input_shapes(model, example_input, nn.Conv2d).items():
        conv = model.get_submodule(name)
        if type(conv) is nn.Conv2d and len(shapes) == 1:
            model.set_submodule(name, _rewrite_conv(conv, shapes.pop(), target, keep_unused_taps))
    for name, shapes in trace_input_shapes(model, example_input, nn.ConvTranspose2d).items():
        layer = model.get_submodule(name)
        geometry = layer.padding, layer.output_padding, layer.dilation, layer.groups
        if {shape[2:] for shape in shapes} == {(1, 1)} and geometry == ((0, 0), (0, 0), (1, 1), 1):
            layer.__class__ = OnePixelConvTranspose


def _rewrite_conv(
    conv: nn.Conv2d, input_shape: torch.Size, target: RewriteTarget, keep_unused_taps: bool
) -> nn.Module:
    """Return the fastest equivalent of `conv` for `input_shape`, which may be `conv` itself."""
    geometry = [input_shape[2:], conv.kernel_size, conv.stride, conv.padding]
    if isinstance(conv.padding, str) or conv.padding_mode != "zeros" or conv.dilation != (1, 1):
        return conv
    if any(pair[0] != pair[1] for pair in geometry):
        return conv
    input_size, kernel_size, stride, padding = (int(pair[0]) for pair in geometry)
    # With fewer channels, extracting and transforming the tiles costs more than it saves. The
    # transforms' large coefficients would lose all three of bfloat16's significant digits.
    has_enough_channels = min(conv.in_channels, conv.out_channels) >= (128 if target.avx512 else 64)
    allows_tiling = has_enough_channels and not target.bfloat16 and input_size > 6
    if allows_tiling and (kernel_size, stride, padding, conv.groups) == (3, 1, 1, 1):
        return (BandedConv if input_size <= 16 else TiledConv)(conv, input_size)
    if input_size <= _MAX_SMALL_MAP_SIZE:
        if kernel_size == 1 and padding == 0 and conv.groups == 1:
            # PyTorch reorders the weights on every call, which is significant only for few pixels.
            pixel_count = target.batch_size * (input_size // stride) ** 2
            has_few_pixels = pixel_count <= 4 * (conv.in_channels + conv.out_channels)
            return PointwiseConv(conv) if has_few_pixels or not target.avx512 else conv
        algorithm = build_toom_cook_algorithm(
            input_size, kernel_size, stride, padding, low_precision=target.bfloat16
        )
        if algorithm and _is_toom_cook_faster(conv, algorithm, target):
            return SmallMapConv(conv, algorithm, keep_unused_taps)
    has_slow_backward = kernel_size > 3 or (stride > 1 and target.bfloat16)
    if has_slow_backward and conv.groups == conv.in_channels == conv.out_channels:
        conv.__class__ = DepthwiseConv
    return conv


def _is_toom_cook_faster(
    conv: nn.Conv2d, algorithm: ToomCookAlgorithm, target: RewriteTarget
) -> bool:
    """Predict from operation counts whether a `SmallMapConv` is faster than `conv`."""
    product_count, input_size = algorithm.input_transform.shape
    output_size, kernel_size = len(algorithm.output_transform), conv.kernel_size[0]
    if conv.groups > 1:
        # PyTorch's grouped convolutions are fast unless the kernel is larger than the input.
        return kernel_size > input_size or input_size <= 2
    if output_size == 1:
        return True  # PyTorch's convolution is slow for a 1 x 1 output.
    channel_pairs = conv.in_channels * conv.out_channels
    transform_cost = input_size**2 * conv.in_channels + output_size**2 * conv.out_channels
    if not target.avx512:
        toom_cook_cost = product_count**2 * (channel_pairs + transform_cost)
        return toom_cook_cost <= (output_size * kernel_size) ** 2 * channel_pairs
    # With AVX-512, multiplication is fast enough that memory traffic matters too.
    batch_size = target.batch_size
    toom_cook_cost = product_count**2 * (
        (batch_size + _TOOM_COOK_WEIGHT_COST) * channel_pairs + 2 * batch_size * transform_cost
    )
    weight_count = kernel_size**2 * channel_pairs
    return toom_cook_cost <= weight_count * (batch_size * output_size**2 + _NATIVE_WEIGHT_COST)
