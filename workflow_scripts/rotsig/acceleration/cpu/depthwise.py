"""A depthwise convolution with a faster backward pass on a CPU."""

from typing import Protocol

import torch
from torch import Tensor, nn
from torch.nn.functional import conv2d


class DepthwiseConv(nn.Conv2d):
    """A depthwise convolution with custom gradients where PyTorch's are slow.

    These are the weight gradient of kernels larger than 3 x 3, and the input gradient of strided
    convolutions in bfloat16.
    """

    def _conv_forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        if torch.is_autocast_enabled("cpu"):
            x, weight = x.bfloat16(), weight.bfloat16()
        bias = bias if bias is None else bias.to(x.dtype)
        return _DepthwiseConvFunction.apply(x, weight, bias, self.stride, self.padding)


class _DepthwiseContext(Protocol):
    """The autograd context of `_DepthwiseConvFunction`."""

    saved_tensors: tuple[Tensor, ...]
    needs_input_grad: tuple[bool, ...]
    stride: tuple[int, int]
    padding: tuple[int, int]

    def save_for_backward(self, *tensors: Tensor) -> None: ...


class _DepthwiseConvFunction(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: _DepthwiseContext,
        x: Tensor,
        weight: Tensor,
        bias: Tensor | None,
        stride: tuple[int, int],
        padding: tuple[int, int],
    ) -> Tensor:
        ctx.save_for_backward(x, weight)
        ctx.stride, ctx.padding = stride, padding
        return conv2d(x, weight, bias, stride, padding, groups=len(weight))

    @staticmethod
    def backward(ctx: _DepthwiseContext, grad_output: Tensor) -> tuple[Tensor | None, ...]:
        x, weight = ctx.saved_tensors
        stride, padding = ctx.stride, ctx.padding
        batch_size, channels = x.shape[:2]
        needs_grad_input, needs_grad_weight, needs_grad_bias = ctx.needs_input_grad[:3]
        # bias_sizes, stride, padding, dilation, transposed, output_padding, groups
        conv_arguments = [channels], stride, padding, (1, 1), False, (0, 0), channels
        conv_backward = torch.ops.aten.convolution_backward
        grad_input = grad_weight = grad_bias = None
        if needs_grad_input and x.dtype == torch.bfloat16 and stride != (1, 1):
            # Use the unstrided convolution, with zero gradient at the outputs that `stride` skips.
            output_sizes = (size + 2 * padding[0] - weight.shape[2] + 1 for size in x.shape[2:])
            dilated_grad = grad_output.new_zeros(batch_size, *output_sizes, channels)
            dilated_grad = dilated_grad.permute(0, 3, 1, 2)
            dilated_grad[:, :, :: stride[0], :: stride[1]] = grad_output
            grad_input = conv_backward(
                dilated_grad, x, weight, None, (1, 1), *conv_arguments[2:], (True, False, False)
            )[0]
        elif needs_grad_input:
            grad_input = conv_backward(
                grad_output, x, weight, *conv_arguments, (True, False, False)
            )[0]
        if needs_grad_weight and weight.shape[2] <= 3:
            _, grad_weight, grad_bias = conv_backward(
                grad_output, x, weight, *conv_arguments, (False, True, needs_grad_bias)
            )
        elif needs_grad_weight:
            # The weight gradient is itself a depthwise convolution, of each channel of each image
            # with that channel's output gradient.
            feature_maps = x.permute(2, 3, 0, 1).reshape(1, *x.shape[2:], -1).permute(0, 3, 1, 2)
            kernels = grad_output.reshape(batch_size * channels, 1, *grad_output.shape[2:])
            correlations = conv2d(
                feature_maps, kernels, None, 1, padding, stride, batch_size * channels
            )
            per_image_grads = correlations[0, :, : weight.shape[2], : weight.shape[3]]
            grad_weight = per_image_grads.reshape(batch_size, *weight.shape).sum(dim=0)
        if needs_grad_bias and grad_bias is None:
            grad_bias = grad_output.sum(dim=(0, 2, 3))
        return grad_input, grad_weight, grad_bias, None, None
