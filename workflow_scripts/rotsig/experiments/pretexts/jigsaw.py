"""Jigsaw puzzles (Noroozi and Favaro 2016): tile extraction and permutation selection."""

from functools import cache
from itertools import permutations

import numpy as np
import torch
from torch import Tensor

from rotsig.transforms.crops import crop_images

GRAYSCALE_PROBABILITY = 0.3


@cache
def select_distant_permutations(count: int) -> Tensor:
    """Select `count` of the 9! tile permutations greedily, and return them as (count, 9).

    Each maximizes the minimum Hamming distance to the permutations selected before it.
    """
    candidates = np.random.default_rng(0).permutation(
        np.array(list(permutations(range(9))), np.uint8)
    )
    candidate_columns = np.ascontiguousarray(candidates.T)
    min_distances, selected = np.full(len(candidates), 9, np.uint8), []
    for _ in range(count):
        selected.append(farthest := candidates[min_distances.argmax()])
        distances = (
            (candidate_columns != farthest[:, None]).view(np.uint8).sum(axis=0, dtype=np.uint8)
        )
        np.minimum(min_distances, distances, out=min_distances)
    return torch.from_numpy(np.array(selected)).long()


def compute_tile_size(image_size: int) -> int:
    """Return a tile's side in pixels: 18/21 of a cell of the 3 x 3 grid, or 18 in a 64 px image."""
    return round(image_size // 3 * 18 / 21)


def extract_shuffled_tiles(images: Tensor, tile_orders: Tensor) -> Tensor:
    """Crop a tile from each cell of each image's 3 x 3 grid, in the order of `tile_orders`.

    Random offsets, random grayscale and per-tile standardization keep edge continuity and color
    from revealing the permutation.

    Args:
        images: (batch, channels, size, size).
        tile_orders: (batch, 9); tile p of image i comes from grid cell `tile_orders[i, p]`.

    Returns:
        (batch * 9, channels, tile_size, tile_size), with each image's tiles consecutive.
    """
    cell_size = images.shape[2] // 3
    tile_size = compute_tile_size(images.shape[2])
    cell_indices = tile_orders.flatten()
    y_offsets, x_offsets = torch.randint(
        cell_size - tile_size + 1, (2, len(cell_indices)), device=images.device
    )
    repeated_images = images.permute(0, 2, 3, 1)[:, None].expand(-1, 9, -1, -1, -1).flatten(0, 1)
    top = cell_indices // 3 * cell_size + y_offsets
    left = cell_indices % 3 * cell_size + x_offsets
    tiles = crop_images(repeated_images, top, left, tile_size)
    grayscale_mask = (
        torch.rand(len(cell_indices), 1, 1, 1, device=images.device) < GRAYSCALE_PROBABILITY
    )
    tiles = torch.where(grayscale_mask, tiles.mean(dim=3, keepdim=True), tiles)
    std, mean = torch.std_mean(tiles, dim=(1, 2), keepdim=True)
    return ((tiles - mean) / std.clamp(min=0.01)).permute(0, 3, 1, 2)
