"""`rotsig status`: the progress of a study, as text and as a figure."""

from collections.abc import Iterator
from pathlib import Path

from rotsig.errors import RotsigError
from rotsig.experiments import EXPERIMENTS
from rotsig.planning.output_rules import PROGRESS_FIGURE_FILE
from rotsig.planning.progress import format_progress, get_cell_progress, get_curve_warnings
from rotsig.planning.study import Study
from rotsig.store.curves import build_curve


def format_study_status(study: Study) -> Iterator[str]:
    """Yield a line with each cell's completed point count, then any warnings, then the total."""
    cell_progress = [get_cell_progress(study, cell) for cell in study.cells.values()]
    key_width = max((len(key) for key in study.cells), default=0)
    for progress in cell_progress:
        gap_text = f"  {progress.gap_count} with gaps" if progress.gap_count else ""
        count_text = f"{progress.completed_count:>6} / {progress.cell.point_count}"
        yield f"{progress.cell.key:<{key_width}}  {count_text}{gap_text}"
    yield from get_curve_warnings(study)
    yield f"{study.directory}: {format_progress(cell_progress)}"


def save_progress_figure(study: Study) -> Path:
    """Plot the points computed so far, and return the path of the figure.

    It shows the first experiment that has a progress plot and a preprocessed dataset. Raises
    RotsigError if there is none.
    """
    from rotsig.report.style import save_figure, use_figure_style

    for name, experiment in EXPERIMENTS.items():
        started_cells = [
            (cell, manifest)
            for cell in study.get_cells(name)
            if (manifest := study.get_dataset_manifest(cell))
        ]
        if experiment.results.plot_progress and started_cells:
            curves = [
                build_curve(cell, study.load_records(cell), manifest, "")
                for cell, manifest in started_cells
            ]
            path = study.directory / PROGRESS_FIGURE_FILE
            with use_figure_style(study.settings.figure_style):
                save_figure(experiment.results.plot_progress(curves), path)
            return path
    plottable_names = " or ".join(
        name for name, experiment in EXPERIMENTS.items() if experiment.results.plot_progress
    )
    raise RotsigError(f"There are no points of {plottable_names} to plot yet.")
