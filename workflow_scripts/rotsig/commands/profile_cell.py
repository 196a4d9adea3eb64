"""Profiling the points of a cell on this machine, by running its code with truncated loops."""

import tempfile
import time
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

from rotsig.acceleration import release_memory
from rotsig.data.preprocessed import PreprocessedDataset
from rotsig.execution.shards import evaluate_part
from rotsig.experiments import EXPERIMENTS
from rotsig.experiments.experiment import CellInputs
from rotsig.methods.pretraining_config import PretrainedTrialConfig
from rotsig.profiling import UNLIMITED, ProfilingRun, StepBudget
from rotsig.settings.encoders import get_random_weights_name
from rotsig.store.cells import Cell
from rotsig.store.journals import ResultRecord

# The time for more images than this is extrapolated linearly.
MAX_PROFILED_IMAGES = 5000
# On a CPU, the time per image hardly changes once a batch has this many pixels.
_MAX_CPU_BATCH_PIXELS = 64 * 64 * 64
# A profiling run that takes at most this many seconds is repeated, to time it after warm-up.
_REPEAT_THRESHOLD_SECONDS = 20


class CellCost(NamedTuple):
    """The estimated cost of one point of a cell.

    Attributes:
        seconds_per_image: By part name, the part's duration divided by the dataset's image count.
        model_bytes: The size of the model files that a point saves.
        gpu_bytes: The GPU memory of its networks, without and with activation checkpointing.
    """

    seconds_per_image: dict[str, float]
    model_bytes: int
    gpu_bytes: tuple[float, float]


def profile_cell(
    cell: Cell,
    stored_records: Mapping[str, ResultRecord | None],
    image_count: int,
    device: torch.device,
) -> CellCost:
    """Estimate the cost of a point of `cell` with `image_count` random images and random weights.

    `stored_records` maps the name of each part to profile to its stored record, or to None. Metrics
    that a record already has are not computed, and so not counted.
    """
    cost = _measure_cost(cell, stored_records, image_count, device)
    release_memory()
    return cost


def _measure_cost(
    cell: Cell,
    stored_records: Mapping[str, ResultRecord | None],
    image_count: int,
    device: torch.device,
) -> CellCost:
    """Do the profiling run of `profile_cell`. Its tensors are unreferenced once this returns."""
    is_gpu, image_size = device.type == "cuda", cell.preprocessing.image_size
    profiling_run = ProfilingRun(
        synchronize=torch.cuda.synchronize if is_gpu else tuple,  # `tuple()` is a no-op.
        warmup_iterations=6 if is_gpu else 2,  # A step's CUDA graph is captured at its fourth call.
        max_batch_size=None if is_gpu else max(4, _MAX_CPU_BATCH_PIXELS // image_size**2),
    )
    profiled_count, seconds_per_image = min(image_count, MAX_PROFILED_IMAGES), {}
    with tempfile.TemporaryDirectory() as directory:
        cell = _replace_with_random_weights(cell)
        context = create_context_on_random_data(
            cell, device, profiled_count, Path(directory), profiling_run
        )
        start_time = time.perf_counter()
        for angle in (45.0, 50.0):
            for part_name, record in stored_records.items():
                part_start_time = profiling_run.get_extrapolated_time()
                evaluate_part(context, (0, angle, part_name), cell.parts[part_name], record)
                part_seconds = profiling_run.get_extrapolated_time() - part_start_time
                seconds_per_image[part_name] = part_seconds / profiled_count
            # A cell with a partner always needs the second pass: the first trains the model that a
            # real point would load from disk.
            if not cell.partner and (
                not cell.angles or time.perf_counter() - start_time > _REPEAT_THRESHOLD_SECONDS
            ):
                break
        model_bytes = sum(path.stat().st_size for path in Path(directory).iterdir())
    default_bytes, checkpointed_bytes = (
        sum(estimate[index] for estimate in set(profiling_run.memory_estimates)) for index in (0, 1)
    )
    return CellCost(
        seconds_per_image, 0 if cell.partner else model_bytes, (default_bytes, checkpointed_bytes)
    )


def _replace_with_random_weights(cell: Cell) -> Cell:
    """Return `cell` with its initial weights, if any, set to random, to avoid a download."""
    if not isinstance(cell.recipe, PretrainedTrialConfig):
        return cell
    pretraining = cell.recipe.pretraining.model_copy(
        update={"weights": get_random_weights_name(cell.weights)}
    )
    return replace(cell, recipe=cell.recipe.model_copy(update={"pretraining": pretraining}))


def create_context_on_random_data(
    cell: Cell,
    device: torch.device,
    image_count: int | None = None,
    models_directory: Path = Path(),
    budget: StepBudget = UNLIMITED,
) -> object:
    """Return the evaluation context of `cell` on a dataset from `generate_random_dataset`.

    `image_count` defaults to the cell's `max_images`. The dataset also serves as its partner.
    """
    dataset = generate_random_dataset(
        image_count or cell.preprocessing.max_images or 0, cell.preprocessing.image_size
    )
    inputs = CellInputs(
        dataset, device, None, dataset if cell.partner else None, models_directory, budget
    )
    return EXPERIMENTS[cell.experiment].execution.create_context(cell, inputs)


def generate_random_dataset(image_count: int, image_size: int) -> PreprocessedDataset:
    """Return RGB images of 6 x 6 randomly colored blocks, from a fixed seed.

    A mask selects the blocks whose red value exceeds 127. The two classes alternate, and have green
    values below 128 (class 0) or from 128 (class 1).
    """
    blocks = np.random.default_rng(0).integers(256, size=(image_count, 6, 6, 3), dtype=np.uint8)
    labels = np.arange(image_count) % 2
    blocks[..., 1] = blocks[..., 1] // 2 + 128 * labels[:, None, None]
    block_indices = np.arange(image_size) * 6 // image_size
    images = blocks.take(block_indices, axis=1).take(block_indices, axis=2)
    masks, groups = images[..., 0] > 127, np.arange(image_count)
    return PreprocessedDataset(images, masks, labels, groups, np.full(image_count, -1))
