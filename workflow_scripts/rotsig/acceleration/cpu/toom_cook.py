"""One-dimensional convolution with few multiplications (Toom-Cook).

A convolution is a bilinear map of its input x and kernel w, so it can be written as

    y = output_transform @ ((input_transform @ x) * (kernel_transform @ w))

with three small constant matrices. In a network, each elementwise product above is a full
channels-by-channels matrix product, so the number of products determines the cost. Padding is
never multiplied, and a kernel tap that overlaps only padding is pruned.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.typing import NDArray

Matrix = NDArray[np.float64]

# The points at which polynomials are evaluated, as (numerator, denominator). With more points,
# float32 would lose more than about five of its seven significant digits.
_EVALUATION_POINTS = ((0, 1), (1, 0), (1, 1), (-1, 1), (2, 1), (-1, 2), (1, 2))


@dataclass(frozen=True)
class ToomCookAlgorithm:
    """The three transforms that compute one axis of a convolution.

    Attributes:
        output_transform: (output_length, products).
        input_transform: (products, input_length).
        kernel_transform: (products, len(used_taps)).
        used_taps: The indices of the kernel taps that overlap at least one input element.
    """

    output_transform: Matrix
    input_transform: Matrix
    kernel_transform: Matrix
    used_taps: NDArray[np.intp]


@cache
def build_toom_cook_algorithm(
    input_length: int, kernel_size: int, stride: int, padding: int, low_precision: bool = False
) -> ToomCookAlgorithm | None:
    """Return the algorithm for one axis of a convolution, or None if it would be too inaccurate.

    Set `low_precision` for bfloat16: the evaluation points are then 0, infinity, 1 and -1, so the
    transforms only add, subtract and halve.
    """
    tile_length, max_products = (2, 4) if low_precision else (4, len(_EVALUATION_POINTS))
    output_length = (input_length + 2 * padding - kernel_size) // stride + 1
    output_index, input_index, tap_index = np.ogrid[:output_length, :input_length, :kernel_size]
    # True where the product of an input and a tap contributes to an output.
    conv_tensor = input_index == output_index * stride + tap_index - padding
    # A strided convolution is a sum of unstrided ones, one for each phase of the taps.
    blocks = [
        conv_tensor & (output_index // tile_length == tile_index) & (tap_index % stride == phase)
        for tile_index in range(-(-output_length // tile_length))
        for phase in range(stride)
    ]
    block_factors = [_decompose_block(block, max_products) for block in blocks if block.any()]
    if any(factors is None for factors in block_factors):
        return None
    output_factor, input_factor, kernel_factor = map(
        np.concatenate, zip(*filter(None, block_factors), strict=True)
    )
    used_taps = np.flatnonzero(conv_tensor.any(axis=(0, 1)))
    # Sort the products by tap, so that `kernel_transform` is the identity if each uses one tap.
    order = np.argsort(np.abs(kernel_factor).argmax(axis=1), kind="stable")
    return ToomCookAlgorithm(
        output_factor[order].T, input_factor[order], kernel_factor[order][:, used_taps], used_taps
    )


def _decompose_block(block: NDArray[np.bool_], max_products: int) -> list[Matrix] | None:
    """Return three (products, axis length) matrices whose rows' outer products sum to `block`.

    Return None if that needs more than `max_products` products. With the input axis reversed, the
    three indices of every nonzero entry have the same sum, like the exponents in a product of
    polynomials. The two shorter axes are therefore evaluated, and the longest is solved for.
    """
    used_indices = [np.flatnonzero(block.any(axis=axes)) for axes in [(1, 2), (0, 2), (0, 1)]]
    used_indices[1] = used_indices[1][::-1]
    shortest, middle, longest = np.argsort(
        [len(indices) for indices in used_indices], kind="stable"
    )
    product_count = len(used_indices[shortest]) + len(used_indices[middle]) - 1
    if product_count > max_products:
        return None
    factors = [np.zeros((product_count, length)) for length in block.shape]
    for axis in (shortest, middle):
        indices = used_indices[axis]
        factors[axis][:, indices] = _build_vandermonde_matrix(product_count, len(indices))
    outer_products = np.einsum("ri,rj->ijr", factors[shortest], factors[middle])
    design_matrix = outer_products.reshape(-1, product_count)
    target = block.transpose(shortest, middle, longest).reshape(len(design_matrix), -1)
    factors[longest] = np.linalg.lstsq(design_matrix, target.astype(float))[0].round(12)
    return factors


def _build_vandermonde_matrix(point_count: int, coefficient_count: int) -> Matrix:
    """Return the matrix that evaluates a polynomial at the first `point_count` evaluation points.

    Each row is scaled to a maximum absolute value of 1.
    """
    numerators, denominators = np.array(_EVALUATION_POINTS[:point_count], dtype=float).T[:, :, None]
    exponents = np.arange(coefficient_count)
    rows = numerators**exponents * denominators ** exponents[::-1]
    return rows / np.abs(rows).max(axis=1, keepdims=True)
