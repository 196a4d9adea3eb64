"""`rotsig estimate`: a study's remaining points, time on this machine, downloads and disk space."""

import subprocess
import sys
import time
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cache

import torch

from rotsig.acceleration import get_device_name
from rotsig.commands.profile_cell import CellCost, profile_cell
from rotsig.data.preprocessed import read_manifest
from rotsig.data.sources import DatasetSource, DownloadSource
from rotsig.execution.devices import list_visible_gpus, resolve_device
from rotsig.experiments import EXPERIMENTS
from rotsig.models.encoders import estimate_weight_bytes
from rotsig.planning.plan import Plan
from rotsig.planning.progress import format_duration
from rotsig.store.cell_store import find_missing_keys
from rotsig.store.cells import Cell

_GPU_OVERHEAD_BYTES = 1e9  # for the CUDA context and the probes
_SLICES_PER_CASE = 65  # the approximate number of slices of a volume that contain tumor
_BYTES_PER_RECORD = 600  # for its journal line, its curve values and its table row


def estimate_remaining_cost(plan: Plan, cores: int) -> Iterator[str]:
    """Profile each model that has pending points; yield a line for each, and then the totals.

    The wall time assumes `cores` parallel jobs on this machine.
    """
    study = plan.study
    device = resolve_device(study.settings)
    cells_by_model: dict[str, list[Cell]] = defaultdict(list)
    for cell_key in filter(plan.pending_shards.get, plan.pending_shards):
        cell = study.cells[cell_key]
        cells_by_model[" ".join(filter(None, [cell.experiment, cell.model_name]))].append(cell)
    if not cells_by_model:
        yield "No points are left."
        return

    yield f"Rehearsing a point of each model on {get_device_name(device)}:"
    startup_seconds, label_width = _measure_startup_seconds(), max(map(len, cells_by_model))
    total_point_count, disk_bytes, download_bytes = 0, {}, {}
    seconds_by_device_type: dict[str, float] = defaultdict(float)
    for model_label, cells in cells_by_model.items():
        point_count, seconds, cost_by_workload = 0, 0.0, dict[tuple, CellCost]()
        uses_gpu = EXPERIMENTS[cells[0].experiment].execution.uses_gpu
        model_device = device if uses_gpu else torch.device("cpu")
        for cell in cells:
            records = study.load_records(cell)
            missing_keys = find_missing_keys(cell, cell.get_points(), records)
            point_count += len(set(map(cell.get_point, missing_keys)))
            image_count = _estimate_image_count(plan, cell)
            record_by_part = {key[2]: records.get(key) for key in missing_keys}
            # Cells that lack the same metrics share one profiling run, at the largest image count.
            workload = (
                bool(cell.partner),
                *(
                    (part_name, *sorted(record.metrics if record else []))
                    for part_name, record in record_by_part.items()
                ),
            )
            if workload not in cost_by_workload:
                max_image_count = max(_estimate_image_count(plan, other) for other in cells)
                cost_by_workload[workload] = profile_cell(
                    cell, record_by_part, max_image_count, model_device
                )
            cost = cost_by_workload[workload]
            seconds += image_count * sum(
                cost.seconds_per_image[part_name] for _, _, part_name in missing_keys
            )
            seconds += startup_seconds * len(plan.pending_shards[cell.key])

            disk_bytes[cell.key] = len(missing_keys) * (_BYTES_PER_RECORD + cost.model_bytes)
            weights_path = study.get_weights_path(cell)
            if weights_path and not (weights_path.exists() or study.get_checkpoint_config(cell)):
                download_bytes[cell.weights] = estimate_weight_bytes(cell.weights)
            array_directory = study.get_preprocessed_directory(cell)
            if not read_manifest(array_directory):
                disk_bytes[str(array_directory)] = _estimate_array_bytes(plan, cell)
                source = study.sources[cell.dataset]
                if isinstance(source, DownloadSource) and not source.is_downloaded():
                    download_bytes[source.directory.name] = (source.entry.megabytes or 0) * 10**6
        total_point_count += point_count
        seconds_by_device_type[model_device.type] += seconds
        memory_text = _format_gpu_memory(plan, cells, cost_by_workload.values())
        yield (
            f"  {model_label:<{label_width}}  {point_count:>9,} points  "
            f"{seconds / point_count:10,.2f} s each  {format_duration(seconds):>9}{memory_text}"
        )

    gpu_count = max(1, len(list_visible_gpus(study.settings)))
    gpu_seconds, cpu_seconds = seconds_by_device_type["cuda"], seconds_by_device_type["cpu"]
    wall_seconds = max(gpu_seconds / gpu_count, (cpu_seconds + gpu_seconds) / cores)
    compute_text = " and ".join(
        f"{device_seconds / 3600:,.2f} {unit}"
        for device_seconds, unit in [(gpu_seconds, "GPU-hours"), (cpu_seconds, "CPU-hours")]
        if device_seconds
    )
    unknown_size_names = [name for name, byte_count in download_bytes.items() if not byte_count]
    unknown_size_text = f", and {', '.join(unknown_size_names)}" if unknown_size_names else ""
    total_download_bytes = sum(download_bytes.values())
    yield f"Points left: {total_point_count:,}"
    yield (
        f"Compute:     {compute_text}; about {format_duration(wall_seconds)} here "
        f"with --cores {cores}"
    )
    yield f"Download:    {_format_bytes(total_download_bytes)}{unknown_size_text}"
    # A download counts twice, because it is stored beside its extracted or converted copy.
    yield f"Disk:        {_format_bytes(sum(disk_bytes.values()) + 2 * total_download_bytes)}"


def _format_gpu_memory(plan: Plan, cells: Sequence[Cell], costs: Iterable[CellCost]) -> str:
    """Describe the peak GPU memory of `cells`, without and with activation checkpointing.

    Return an empty string if `costs` have no GPU memory estimate.
    """
    default_bytes, checkpointed_bytes = max(cost.gpu_bytes for cost in costs)
    fixed_bytes = _GPU_OVERHEAD_BYTES + max(_estimate_array_bytes(plan, cell) for cell in cells)
    if not default_bytes:
        return ""
    return (
        f"  GPU memory {(fixed_bytes + default_bytes) / 1e9:.1f} GB, "
        f"or {(fixed_bytes + checkpointed_bytes) / 1e9:.1f} at least"
    )


def _estimate_array_bytes(plan: Plan, cell: Cell) -> int:
    """Return the size of the preprocessed images of `cell`, assuming three uint8 channels."""
    return _estimate_image_count(plan, cell) * cell.preprocessing.image_size**2 * 3


def _estimate_image_count(plan: Plan, cell: Cell) -> int:
    """Return the number of images that `cell` uses, which is exact once they are preprocessed."""
    if manifest := plan.study.get_dataset_manifest(cell):
        return manifest.images
    available_count = _count_available_images(plan.study.sources[cell.dataset])
    return min(available_count, cell.preprocessing.max_images or available_count)


@cache
def _count_available_images(source: DatasetSource) -> int:
    """Count the images of a local `source`, or estimate those of a download from the catalog."""
    if not isinstance(source, DownloadSource):
        return len(source.build_index().items)
    # A count that has a unit is a number of volumes, not of images.
    count, _, unit = source.entry.count.partition(" ")
    return int(count) * (_SLICES_PER_CASE if unit else 1)


def _measure_startup_seconds() -> float:
    """Time a new Python process that imports the training code, as each job does."""
    start_time = time.perf_counter()
    subprocess.run([sys.executable, "-Pc", "import rotsig.training.pretraining"], check=True)
    return time.perf_counter() - start_time


def _format_bytes(byte_count: float) -> str:
    """Format `byte_count` in decimal GB, or in MB if it is below 1 GB."""
    return f"{byte_count / 1e9:,.1f} GB" if byte_count >= 1e9 else f"{byte_count / 1e6:,.0f} MB"
