"""Counts of completed points, and estimates of the remaining time."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from rotsig.errors import format_list
from rotsig.planning.study import Study
from rotsig.store.cell_store import find_missing_keys
from rotsig.store.cells import Cell


@dataclass(frozen=True)
class CellProgress:
    """The progress of one cell.

    Attributes:
        completed_count: The number of stored points, including those with a gap.
        gap_count: The number of points with a gap.
        seconds_per_point: The mean measured duration of a point; None if none was timed.
        active_job_count: The number of jobs that are writing to the cell's journals.
    """

    cell: Cell
    completed_count: int
    gap_count: int = 0
    seconds_per_point: float | None = None
    active_job_count: int = 0


def get_cell_progress(study: Study, cell: Cell) -> CellProgress:
    """Read the cell's progress from its curve if that is complete, otherwise from its journals."""
    if (status := study.get_curve_status(cell.key)).is_complete and status.header:
        gap_points = {gap[:2] for gap in status.header.provenance.gaps}
        requested_gap_points = [
            point for point in gap_points if point[0] in cell.seeds and point[1] in cell.columns
        ]
        return CellProgress(cell, cell.point_count, len(requested_gap_points))
    if (manifest := study.get_dataset_manifest(cell)) is None:
        return CellProgress(cell, 0)
    records, points = study.load_records(cell), cell.get_points()
    missing_points = set(map(cell.get_point, find_missing_keys(cell, points, records)))
    gap_points = {key[:2] for key, record in records.items() if record.gap}.intersection(points)
    seconds_by_part: dict[str, float] = dict.fromkeys(cell.parts, 0)
    timed_counts: Counter[str] = Counter()
    for (_, _, part), record in records.items():
        if record.seconds and part in seconds_by_part:
            seconds_by_part[part] += record.seconds
            timed_counts[part] += 1
    records_per_scope = {"point": cell.point_count, "seed": len(cell.seeds), "curve": 1}
    cell_seconds = sum(
        seconds_by_part[part] / timed_counts[part] * records_per_scope[cell.parts[part].per]
        for part in timed_counts
    )
    seconds_per_point = cell_seconds / cell.point_count if timed_counts else None
    cell_store = study.get_cell_store(cell)
    journals = cell_store.get_journals(cell_store.resolve_cache_key(manifest, status.header))
    return CellProgress(
        cell,
        cell.point_count - len(missing_points),
        len(gap_points),
        seconds_per_point,
        journals.count_active_writers(),
    )


def estimate_remaining_seconds(cell_progress: Sequence[CellProgress]) -> float | None:
    """Estimate the total job seconds for all pending points; None if no point was timed.

    An untimed cell is assigned the mean time per point of the most similar timed cells. An
    experiment with no timed cell contributes 0, because its points may be 100 times faster.
    """
    timings_by_group: dict[tuple[str, ...], list[float]] = {}
    for progress in cell_progress:
        for group in _list_timing_groups(progress.cell) if progress.seconds_per_point else []:
            timings_by_group.setdefault(group, []).append(progress.seconds_per_point or 0)
    if not timings_by_group:
        return None
    remaining_seconds = 0.0
    for progress in cell_progress:
        groups = _list_timing_groups(progress.cell)
        timings = next(
            (timings_by_group[group] for group in groups if group in timings_by_group), [0]
        )
        pending_count = progress.cell.point_count - progress.completed_count
        remaining_seconds += pending_count * sum(timings) / len(timings)
    return remaining_seconds


def _list_timing_groups(cell: Cell) -> list[tuple[str, ...]]:
    """Return the keys of the groups of cells with timings like `cell`'s, most specific first."""
    return [(cell.key,), (cell.experiment, cell.encoder), (cell.experiment,)]


def format_progress(cell_progress: Sequence[CellProgress]) -> str:
    """Return a line such as '5 of 75 points, about 20 min left with 2 running'."""
    completed_count = sum(progress.completed_count for progress in cell_progress)
    total_count = sum(progress.cell.point_count for progress in cell_progress)
    text = f"{completed_count:,} of {total_count:,} points"
    if gap_count := sum(progress.gap_count for progress in cell_progress):
        text += f", {gap_count:,} with gaps"
    if completed_count < total_count and (
        remaining_seconds := estimate_remaining_seconds(cell_progress)
    ):
        job_count = sum(progress.active_job_count for progress in cell_progress)
        jobs_clause = f"with {job_count} running" if job_count else "for one job; none is running"
        untimed_experiments = {
            progress.cell.experiment
            for progress in cell_progress
            if progress.completed_count < progress.cell.point_count
        }
        untimed_experiments -= {
            progress.cell.experiment for progress in cell_progress if progress.seconds_per_point
        }
        qualifier = "at least" if untimed_experiments else "about"
        duration = format_duration(remaining_seconds / max(job_count, 1))
        text += f", {qualifier} {duration} left {jobs_clause}"
    return text


def get_curve_warnings(study: Study) -> list[str]:
    """Return one-line warnings about stored curves that are invalid or cannot be verified."""
    errors = [error for key in study.cells if (error := study.get_curve_status(key).error_message)]
    warnings = [f"{error} It is made again." for error in errors[:3]]
    if len(errors) > 3:
        warnings.append(f"So are {len(errors) - 3} more curves.")
    if unverified_datasets := study.get_unverified_datasets():
        warnings.append(format_unverified_warning(unverified_datasets))
    return warnings


def format_unverified_warning(datasets: Sequence[str]) -> str:
    """Return the warning that the curves of `datasets` are used without their source images."""
    return (
        f"The images of {format_list(datasets)} are not here, so their stored curves are trusted "
        "without being checked against them."
    )


def format_duration(seconds: float) -> str:
    """Return a rounded duration with its unit, such as '45 s', '20 min', '1.5 h' or '4 days'."""
    for unit, unit_seconds, max_value in [("s", 1, 90), ("min", 60, 90), ("h", 3600, 72)]:
        if seconds / unit_seconds < max_value:
            return f"{seconds / unit_seconds:.{unit == 'h':d}f} {unit}"
    return f"{seconds / 86400:,.0f} days"
