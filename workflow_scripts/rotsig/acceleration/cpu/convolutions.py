"""Equivalents of `nn.Conv2d` that need less arithmetic on a CPU.

At 32 px, most of a network's weights are applied to feature maps of 4 x 4 or smaller, where
PyTorch's convolution spends most of its time multiplying zero padding.
"""

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import linear

from rotsig.acceleration.cpu.toom_cook import Matrix, ToomCookAlgorithm


class PackedConv(nn.Module):
    """A convolution whose `weight` has a custom layout, with outputs along `out_channel_axis`."""

    weight: nn.Parameter
    bias: nn.Parameter | None
    out_channel_axis: int

    def pack_weight(self, reference_weight: Tensor) -> Tensor:
        """Convert a weight from `nn.Conv2d`'s layout to this layer's."""
        raise NotImplementedError

    def unpack_weight(self, packed_weight: Tensor, initial_weight: Tensor) -> Tensor:
        """Invert `pack_weight`, copying any pruned entries from the unpacked `initial_weight`."""
        raise NotImplementedError

    def transform_weight(self, weight: Tensor) -> Tensor:
        """Convert a packed weight to the operand that `convolve` multiplies by."""
        return weight

    def convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        """Convolve `x` with a `weight` from `transform_weight`, without adding the bias."""
        raise NotImplementedError

    def forward(self, x: Tensor) -> Tensor:
        return self._conv_forward(x, self.transform_weight(self.weight), self.bias)

    def _conv_forward(self, x: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        """Convolve and add `bias`. Batch norm folding calls this as it calls `nn.Conv2d`'s."""
        return add_bias(self.convolve(x, weight), bias)


class PointwiseConv(PackedConv):
    """A 1 x 1 convolution as one matrix product over channels-last pixels."""

    out_channel_axis = 0

    def __init__(self, conv: nn.Conv2d) -> None:
        super().__init__()
        self.weight = nn.Parameter(self.pack_weight(conv.weight.detach()).clone())
        self.bias = conv.bias  # type: ignore[assignment]
        self.stride = conv.stride

    def pack_weight(self, reference_weight: Tensor) -> Tensor:
        return reference_weight.flatten(1)

    def unpack_weight(self, packed_weight: Tensor, initial_weight: Tensor) -> Tensor:
        return packed_weight.view_as(initial_weight)

    def convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        pixels = x.permute(0, 2, 3, 1)
        if self.stride != (1, 1):
            pixels = pixels[:, :: self.stride[0], :: self.stride[1]].contiguous()
        return linear(pixels, weight).permute(0, 3, 1, 2)


class OnePixelConvTranspose(nn.ConvTranspose2d):
    """An unpadded transposed convolution of a 1 x 1 feature map, as one matrix product."""

    def forward(self, x: Tensor, output_size: list[int] | None = None) -> Tensor:
        output = (x.flatten(1) @ self.weight.flatten(1)).unflatten(1, self.weight.shape[1:])
        return add_bias(output.contiguous(memory_format=torch.channels_last), self.bias)


class SmallMapConv(PackedConv):
    """A convolution of square feature maps of a fixed size, with `algorithm` along each axis.

    `weight` is (taps, in_channels / groups, out_channels). Taps that multiply only zero padding
    are pruned unless `keep_unused_taps` is set.
    """

    out_channel_axis = 2
    input_transform: Tensor | None
    kernel_transform: Tensor | None
    output_transform: Tensor | None

    def __init__(
        self, conv: nn.Conv2d, algorithm: ToomCookAlgorithm, keep_unused_taps: bool
    ) -> None:
        super().__init__()
        taps, kernel_transform = algorithm.used_taps, algorithm.kernel_transform
        if keep_unused_taps:
            taps = np.arange(conv.kernel_size[0])
            kernel_transform = kernel_transform @ np.eye(len(taps))[algorithm.used_taps]
        self.tap_indices = (taps[:, None] * conv.kernel_size[0] + taps).ravel().tolist()
        self.weight = weight = nn.Parameter(self.pack_weight(conv.weight.detach()))
        self.bias = conv.bias  # type: ignore[assignment]
        self.groups = conv.groups
        self.output_size = len(algorithm.output_transform)
        for name, matrix in [
            ("input_transform", algorithm.input_transform),
            ("kernel_transform", kernel_transform),
            ("output_transform", algorithm.output_transform),
        ]:
            self.register_buffer(name, _build_2d_transform(matrix, weight), persistent=False)

    def pack_weight(self, reference_weight: Tensor) -> Tensor:
        return reference_weight.flatten(2).permute(2, 1, 0)[self.tap_indices].contiguous()

    def unpack_weight(self, packed_weight: Tensor, initial_weight: Tensor) -> Tensor:
        reference_weight = initial_weight.flatten(2).clone()
        reference_weight[:, :, self.tap_indices] = packed_weight.permute(2, 1, 0)
        return reference_weight.view_as(initial_weight)

    def transform_weight(self, weight: Tensor) -> Tensor:
        """Return each Toom-Cook product's weight: (products, in_channels / groups, outputs)."""
        return _apply_transform(self.kernel_transform, weight)

    def convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        # `inputs` is (products, batch, in_channels).
        inputs = _apply_transform(self.input_transform, x.permute(2, 3, 0, 1).flatten(0, 1))
        if self.groups == 1:
            products = torch.bmm(inputs, weight)
        elif self.groups == x.shape[1] == weight.shape[2]:
            products = inputs * weight.to(inputs.dtype)
        else:
            inputs, weight = (tensor.unflatten(2, (self.groups, -1)) for tensor in (inputs, weight))
            products = torch.einsum("rngi,rigo->rngo", inputs, weight).flatten(2)
        output = _apply_transform(self.output_transform, products)
        output = output.unflatten(0, (self.output_size, self.output_size))
        return output.permute(2, 3, 0, 1).contiguous(memory_format=torch.channels_last)


def _apply_transform(matrix: Tensor | None, values: Tensor) -> Tensor:
    """Multiply the first axis of `values` by `matrix`, where None means the identity."""
    return values if matrix is None else (matrix @ values.flatten(1)).unflatten(1, values.shape[1:])


def add_bias(feature_maps: Tensor, bias: Tensor | None) -> Tensor:
    """Add a per-channel `bias` to (batch, channels, height, width) `feature_maps`.

    Call it last so that the result is not a view: autograd copies views that are modified in place.
    """
    return (
        feature_maps if bias is None else feature_maps + bias.to(feature_maps.dtype)[:, None, None]
    )


def _build_2d_transform(matrix: Matrix, weight: Tensor) -> Tensor | None:
    """Return the matrix that applies `matrix` to both rows and columns; None for the identity.

    It has the dtype and device of `weight`.
    """
    if np.array_equal(matrix, np.eye(len(matrix))):
        return None
    return torch.from_numpy(np.kron(matrix, matrix)).to(weight)
