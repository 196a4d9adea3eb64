"""`rotsig check`: a test of a machine before a long study. It takes a minute, with no download."""

import json
import platform
import sys
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

from filelock import Timeout

from rotsig.config.loading import load_settings
from rotsig.config.schema import Settings, build_study_cells
from rotsig.errors import NO_FILE_LOCKS_MESSAGE, RotsigError, exit_on_user_error
from rotsig.execution.devices import acquire_gpu_slot, resolve_device
from rotsig.experiments import EXPERIMENTS
from rotsig.files import create_file_lock, write_text_atomic
from rotsig.lazy import torch
from rotsig.settings.access import get_field
from rotsig.settings.shared import RESULTS_DIR
from rotsig.store.cells import MAIN_PART, Cell, Measurements
from rotsig.store.journals import unpack_series
from rotsig.workflow.launch import run_snakemake

# By precision, the largest relative error from the unoptimized float32 loss: at the first step,
# and over the last epoch.
_LOSS_TOLERANCES = {"float32": (0.001, 0.05), "bfloat16": (0.02, 0.1)}
# By device type, the image size in pixels and the image count of the benchmark point.
_BENCHMARK_SIZES = {"cpu": (32, 320), "cuda": (64, 2560)}


class _BenchmarkResult(NamedTuple):
    """The duration, losses and precision of one point, after a warm-up point."""

    seconds: float
    losses: tuple[float, float]  # at the first step, and over the last epoch
    precision: str


def check_environment(
    overrides: Mapping[str, object], executor_arguments: Sequence[str] | None
) -> Iterator[str]:
    """Run the checks and yield their output lines. Raise RotsigError if one fails.

    If `executor_arguments` is None, they run in this process. Otherwise Snakemake submits them with
    those arguments, as it does a study's jobs, so that they run on a compute node.
    """
    settings, file_stem = load_settings(overrides), f".check-{uuid.uuid4().hex[:8]}"
    lock_paths = [
        directory.absolute() / file_stem for directory in (RESULTS_DIR, settings.data_dir)
    ]
    request_path, result_path = (
        RESULTS_DIR / f"{file_stem}.{extension}" for extension in ("json", "txt")
    )
    with ExitStack() as stack:
        for path in [*lock_paths, request_path, result_path]:
            stack.callback(path.unlink, missing_ok=True)
        for lock_path in lock_paths:
            lock_path.parent.mkdir(parents=True, exist_ok=True)
            stack.enter_context(create_file_lock(lock_path))
        if executor_arguments is None:
            yield from run_checks(settings, lock_paths)
            return
        request = {"config": overrides, "lock_paths": lock_paths}
        write_text_atomic(request_path, json.dumps(request, default=str))
        job_config = {
            "request_path": str(request_path),
            "result_path": str(result_path),
            "gpu": int(settings.device != "cpu"),
        }
        yield "The trial is submitted as a job, and may wait in the queue."
        exit_status = run_snakemake(
            {"check_job": job_config}, [*executor_arguments, "--retries", "0"], "rules/check.smk"
        )
        if exit_status or not result_path.exists():
            raise RotsigError(
                f"The check job did not finish (Snakemake's exit status: {exit_status}). "
                "Is the working directory shared with the nodes?"
            )
        *lines, error_message = result_path.read_text().split("\n")
        yield from lines
        if error_message:
            raise RotsigError(error_message)


def run_checks(settings: Settings, lock_paths: Sequence[Path]) -> Iterator[str]:
    """Check the directories, the optimized loss and each experiment in this process.

    Yield an output line for each check, and raise RotsigError if one fails. `lock_paths` are files
    that `check_environment` has locked, possibly on another machine: one in each directory.
    """
    for lock_path in lock_paths:
        _check_shared_directory(lock_path)
        yield f"Folder     {lock_path.parent} is shared, writable, and its locks hold"
    acquire_gpu_slot(settings)
    from rotsig.acceleration import disable_optimizations, get_device_name, release_memory
    from rotsig.commands.learning_checks import check_learning

    device = resolve_device(settings)
    yield f"Device     {get_device_name(device)}, on {platform.node()}"
    cell = _build_benchmark_cell(settings, *_BENCHMARK_SIZES[device.type])
    with disable_optimizations():
        reference = _benchmark_point(cell, device)
    release_memory()
    optimized = _benchmark_point(cell, device)
    yield f"Precision  {optimized.precision}"
    errors = [
        abs(actual / expected - 1)
        for actual, expected in zip(optimized.losses, reference.losses, strict=True)
    ]
    error_text = f"{errors[0]:.2%} at the first step, and {errors[1]:.2%} over the last epoch"
    tolerances = _LOSS_TOLERANCES[optimized.precision]
    if not all(error <= tolerance for error, tolerance in zip(errors, tolerances, strict=True)):
        raise RotsigError(
            f"The optimized loss differs from the float32 reference by {error_text} (tolerances "
            f"{tolerances[0]:.2%} and {tolerances[1]:.2%}, precision={optimized.precision}). "
            "Try precision: float32."
        )
    yield f"Agreement  with the plain float32 loss: off by {error_text}"
    yield (
        f"Speed      a ResNet-18 point of {cell.preprocessing.max_images:,} images at "
        f"{cell.preprocessing.image_size} px takes {optimized.seconds:.2f} s, against "
        f"{reference.seconds:.2f} s untuned: ratio {reference.seconds / optimized.seconds:.1f}"
    )
    yield from check_learning(settings, device)


def _check_shared_directory(lock_path: Path) -> None:
    """Raise unless `lock_path` is visible here, its directory is writable, and its lock is held."""
    directory = lock_path.parent
    if not lock_path.exists():
        raise RotsigError(
            f"{directory} is not shared with {platform.node()}. Use a shared directory."
        )
    write_test_path = lock_path.with_name(f"{lock_path.name}.written")
    write_text_atomic(write_test_path, "")
    write_test_path.unlink()
    try:
        with create_file_lock(lock_path).acquire(blocking=False):
            raise RotsigError(
                f"{directory}: one machine does not see another's locks, so {NO_FILE_LOCKS_MESSAGE}"
            )
    except Timeout:
        pass


def _build_benchmark_cell(settings: Settings, image_size: int, image_count: int) -> Cell:
    """Return a cell of the first experiment, with a random ResNet-18 and the study's precision."""
    experiment_name = next(iter(EXPERIMENTS))
    experiment_overrides = {
        "encoders": ["resnet18.random"],
        "image_size": image_size,
        "max_images": image_count,
        "controls": [],
        "pretrain": {"precision": getattr(settings, experiment_name).pretrain.precision},
    }
    return build_study_cells(load_settings({experiment_name: experiment_overrides}))[0]


def _benchmark_point(cell: Cell, device: "torch.device") -> _BenchmarkResult:
    """Compute two points of `cell` on random images, and return the result of the second."""
    from rotsig.commands.profile_cell import create_context_on_random_data
    from rotsig.execution.shards import evaluate_part

    context = create_context_on_random_data(cell, device)
    for angle in (10, 45):  # The first point is the warm-up, which captures the CUDA graphs.
        records = {
            name: evaluate_part(context, (0, angle, name), part)
            for name, part in cell.parts.items()
        }
    if records[MAIN_PART].gap:
        raise RotsigError(f"Training of the benchmark point failed: {records[MAIN_PART].gap}.")
    metrics: Measurements = records[MAIN_PART].metrics
    losses = float(unpack_series(metrics["loss_by_step"])[0]), metrics["loss"]
    precision = get_field(context, "precision", str)
    return _BenchmarkResult(sum(record.seconds for record in records.values()), losses, precision)


def _run_check_job(request_path: Path, result_path: Path) -> None:
    """Run the checks that `request_path` specifies, as the job of rules/check.smk.

    Write their output to `result_path`. Its last line is the error message, or empty on success.
    """
    request, lines = json.loads(request_path.read_bytes()), list[str]()
    try:
        with exit_on_user_error():
            settings = load_settings(request["config"])
            lines.extend(run_checks(settings, list(map(Path, request["lock_paths"]))))
        lines.append("")
    except SystemExit as error:
        lines.append(str(error).removeprefix("rotsig: "))
    write_text_atomic(result_path, "\n".join(lines))


if __name__ == "__main__":
    _run_check_job(*map(Path, sys.argv[1:]))
