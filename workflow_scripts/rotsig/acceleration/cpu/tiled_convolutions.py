"""3 x 3 convolutions of larger feature maps, by Toom-Cook on 6 x 6 tiles that overlap by 2."""

from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import pad

from rotsig.acceleration.cpu.convolutions import SmallMapConv
from rotsig.acceleration.cpu.toom_cook import Matrix, ToomCookAlgorithm, build_toom_cook_algorithm


class TiledConv(SmallMapConv):
    """A convolution that copies its input into tiles and convolves each as a small feature map."""

    tile_indices: Tensor

    def __init__(self, conv: nn.Conv2d, input_size: int) -> None:
        super().__init__(conv, _build_tile_algorithm(), keep_unused_taps=False)
        self.tiles_per_side = -(-input_size // 4)
        padded_size = 4 * self.tiles_per_side + 2
        pixel_indices = torch.arange(padded_size**2).view(padded_size, -1)
        tile_indices = pixel_indices.unfold(0, 6, 4).unfold(1, 6, 4).flatten()
        self.register_buffer("tile_indices", tile_indices, persistent=False)

    def convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        batch_size, channels, size, _ = x.shape
        tiled_size = 4 * self.tiles_per_side
        end_padding = tiled_size - size + 1
        padded = pad(x.permute(0, 2, 3, 1), (0, 0, 1, end_padding, 1, end_padding))
        pixel_indices = torch.arange(batch_size)[:, None] * padded.shape[1] ** 2 + self.tile_indices
        tile_pixels = padded.reshape(-1, channels).index_select(0, pixel_indices.flatten())
        tiles = tile_pixels.view(-1, 6, 6, channels)
        y = super().convolve(tiles.permute(0, 3, 1, 2), weight).permute(0, 2, 3, 1)
        y = y.view(batch_size, self.tiles_per_side, self.tiles_per_side, 4, 4, -1).transpose(2, 3)
        y = y.reshape(batch_size, tiled_size, tiled_size, -1)[:, :size, :size]
        return y.contiguous().permute(0, 3, 1, 2)


class BandedConv(SmallMapConv):
    """A convolution that extracts and transforms its tiles with one banded matrix per axis.

    The matrices grow with the input, so this is faster than `TiledConv` only up to about 16 x 16.
    """

    def __init__(self, conv: nn.Conv2d, input_size: int) -> None:
        algorithm = _build_tile_algorithm()
        super().__init__(conv, algorithm, keep_unused_taps=False)
        self.input_transform = _build_banded_matrix(algorithm.input_transform, input_size, 1)
        self.output_transform = _build_banded_matrix(algorithm.output_transform.T, input_size, 0)

    def convolve(self, x: Tensor, weight: Tensor) -> Tensor:
        products = torch.bmm(_BandedTransform.apply(self.input_transform, x), weight)
        return _TransposedBandedTransform.apply(self.output_transform, products)


def _build_tile_algorithm() -> ToomCookAlgorithm:
    """Return the algorithm that computes 4 outputs from 6 inputs with a kernel of size 3."""
    algorithm = build_toom_cook_algorithm(6, 3, 1, 0)
    assert algorithm is not None
    return algorithm


def _build_banded_matrix(tile_transform: Matrix, size: int, padding: int) -> Tensor:
    """Repeat the (6, pixels) `tile_transform` at every tile offset, as (6 * tiles, size)."""
    tile_count = -(-size // 4)
    matrix = np.zeros((6, tile_count, 4 * tile_count + 2), np.float32)
    for index in range(tile_count):
        matrix[:, index, 4 * index : 4 * index + tile_transform.shape[1]] = tile_transform
    return torch.from_numpy(matrix[..., padding : padding + size].reshape(-1, size).copy())


class _BandedContext(Protocol):
    """The autograd context of the banded transforms."""

    matrix: Tensor


class _BandedTransform(torch.autograd.Function):
    """The linear map from (batch, channels, size, size) to (36, tiles * batch, channels)."""

    @staticmethod
    def forward(ctx: _BandedContext, matrix: Tensor, x: Tensor) -> Tensor:
        ctx.matrix = matrix
        _, channels, size, _ = x.shape
        pixels = x.permute(3, 2, 0, 1).reshape(size, size, -1)
        columns = _transform_middle_axis(matrix, pixels).view(size, 6, -1)
        return _transform_middle_axis(matrix, columns.transpose(0, 1)).view(36, -1, channels)

    @staticmethod
    def backward(ctx: _BandedContext, grad_output: Tensor) -> tuple[None, Tensor]:
        return None, _TransposedBandedTransform.apply(ctx.matrix, grad_output)


class _TransposedBandedTransform(torch.autograd.Function):
    """The transpose of `_BandedTransform`, without autograd's copy between the two axes."""

    @staticmethod
    def forward(ctx: _BandedContext, matrix: Tensor, products: Tensor) -> Tensor:
        ctx.matrix = matrix
        row_count, size = matrix.shape
        product_rows = products.reshape(6, row_count, -1)
        columns = products.new_empty(size, 6, product_rows.shape[2])
        for row, destination in zip(product_rows, columns.unbind(1), strict=True):
            torch.mm(matrix.T, row, out=destination)
        y = _transform_middle_axis(matrix.T, columns.view(size, row_count, -1))
        y = y.view(size, size, -1, products.shape[2])
        return y.permute(2, 3, 1, 0).clone(memory_format=torch.channels_last)

    @staticmethod
    def backward(ctx: _BandedContext, grad_output: Tensor) -> tuple[None, Tensor]:
        return None, _BandedTransform.apply(ctx.matrix, grad_output)


def _transform_middle_axis(matrix: Tensor, values: Tensor) -> Tensor:
    """Multiply the middle axis of the 3-D `values` by `matrix`, without the copy that `@` makes."""
    return torch.bmm(matrix.expand(len(values), -1, -1), values)
