"""The pending work of a run and its approximate duration, computed before any job starts.

Each experiment estimates a point's work as a number of forward passes of one image through its
encoder. `rotsig estimate` measures the duration instead, which takes about a minute.
"""

from collections.abc import Iterator, Sequence

from rotsig.errors import format_count, format_list
from rotsig.experiments import EXPERIMENTS
from rotsig.planning.progress import CellProgress, format_duration
from rotsig.planning.study import Study
from rotsig.settings.encoders import PINNED_ENCODERS

# Each pair is a lower bound (a fast CPU) and an upper bound (a slow CPU).
_FORWARD_PASS_SECONDS = 0.2e-3, 0.8e-3  # ResNet-18 on one 32 px image, with one thread
_JOB_STARTUP_SECONDS = 3, 8
_OUTPUT_RULES_SECONDS = 8, 30  # all tables, figures and the report

_DEFAULT_ENCODER_COST = 3  # relative to ResNet-18, for an encoder outside PINNED_ENCODERS
_DEFAULT_IMAGE_COUNT = 10_000


def format_forecast(
    study: Study, cell_progress: Sequence[CellProgress], job_count: int, cores: int | None
) -> Iterator[str]:
    """Yield a line per experiment with pending points, then the estimated duration of the run.

    `cores` is None if the jobs run on GPUs or on a cluster, whose speed is unknown.
    """
    unfinished = [
        progress
        for progress in cell_progress
        if progress.completed_count < progress.cell.point_count
    ]
    for experiment in dict.fromkeys(progress.cell.experiment for progress in unfinished):
        yield _format_pending_work(
            experiment,
            [progress for progress in unfinished if progress.cell.experiment == experiment],
        )
    if cores is None or not all(
        progress.seconds_per_point or EXPERIMENTS[progress.cell.experiment].planning.estimate_work
        for progress in unfinished
    ):
        yield "That takes a time that shows once the first points are done."
    elif unfinished:
        concurrency = min(cores, job_count)
        durations = []
        for bound_index in (0, 1):
            compute_seconds = sum(
                _estimate_cell_seconds(study, progress, bound_index) for progress in unfinished
            )
            job_seconds = compute_seconds + job_count * _JOB_STARTUP_SECONDS[bound_index]
            durations.append(job_seconds / concurrency + _OUTPUT_RULES_SECONDS[bound_index])
        duration_range = " to ".join(dict.fromkeys(map(format_duration, durations)))
        yield (
            f"That takes roughly {duration_range} on {format_count(concurrency, 'core')}, "
            "besides reading the images."
        )


def _format_pending_work(experiment: str, cell_progress: Sequence[CellProgress]) -> str:
    """Return a sentence with the pending point count, datasets and models of one experiment."""
    cells = [progress.cell for progress in cell_progress]
    pending_count = sum(
        progress.cell.point_count - progress.completed_count for progress in cell_progress
    )
    models = list(dict.fromkeys(filter(None, (cell.model_name for cell in cells))))
    datasets = format_list(list(dict.fromkeys(cell.dataset for cell in cells)), 4)
    models_clause = f", with {format_list(models, 4)}" if models else ""
    return (
        f"To train: {format_count(pending_count, 'point')} of {experiment} on {datasets} "
        f"at {cells[0].preprocessing.image_size} px{models_clause}."
    )


def _estimate_cell_seconds(study: Study, progress: CellProgress, bound_index: int) -> float:
    """Estimate the single-core seconds for a cell's pending points.

    Uses the measured time per point if there is one, and otherwise the experiment's work estimate.
    `bound_index` is 0 for the lower bound and 1 for the upper bound.
    """
    cell = progress.cell
    estimate_work = EXPERIMENTS[cell.experiment].planning.estimate_work
    pending_count = cell.point_count - progress.completed_count
    if progress.seconds_per_point or not estimate_work:
        return pending_count * (progress.seconds_per_point or 0)
    manifest = study.get_dataset_manifest(cell)
    image_count = (
        manifest.images if manifest else cell.preprocessing.max_images or _DEFAULT_IMAGE_COUNT
    )
    pinned_encoder = PINNED_ENCODERS.get(cell.weights.partition(".")[0].partition("@")[0])
    default_cost = _DEFAULT_ENCODER_COST if cell.encoder else 1
    encoder_cost = pinned_encoder.relative_cost if pinned_encoder else default_cost
    relative_area = (cell.preprocessing.image_size / 32) ** 2
    forward_passes = estimate_work(cell, image_count) * encoder_cost * relative_area
    return pending_count * forward_passes * _FORWARD_PASS_SECONDS[bound_index]
