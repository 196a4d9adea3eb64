"""Selecting a cell by the positional arguments of `rotsig rerun` and `rotsig export`."""

from collections.abc import Sequence

from rotsig.errors import RotsigError, format_list, format_suggestion
from rotsig.experiments import EXPERIMENTS
from rotsig.planning.study import Study
from rotsig.settings.encoders import resolve_timm_name
from rotsig.store.cells import Cell


def find_cell(study: Study, name_components: Sequence[str]) -> Cell:
    """Return the cell that `name_components` name, in the order of its experiment's `cell_usage`.

    An encoder may have any spelling that `resolve_timm_name` accepts. Raises RotsigError if no cell
    matches.
    """
    cell_by_name = {_get_name_components(cell): cell for cell in study.cells.values()}
    resolved_name = (*name_components[:1], *map(resolve_timm_name, name_components[1:]))
    if cell := cell_by_name.get(tuple(name_components)) or cell_by_name.get(resolved_name):
        return cell
    suggestion = format_suggestion(" ".join(resolved_name), map(" ".join, cell_by_name))
    raise RotsigError(
        f"The study {study.settings.name!r} has no cell {' '.join(name_components)!r}. "
        f"{suggestion} Is the --configfile right?"
    )


def get_only_cell(study: Study, experiment: str) -> Cell:
    """Return the single cell of `experiment`. Raise RotsigError if it has none, or several."""
    cells = study.get_cells(experiment)
    if not cells:
        raise RotsigError(f"Give --images, or name a cell, or a data set in {experiment}.datasets.")
    if len(cells) > 1:
        cell_names = [" ".join(_get_name_components(cell)) for cell in cells]
        raise RotsigError(f"Name one cell: {format_list(cell_names, 6, '; ')}.")
    return cells[0]


def _get_name_components(cell: Cell) -> tuple[str, ...]:
    """Return the command-line arguments that name `cell`."""
    includes_experiment = EXPERIMENTS[cell.experiment].cli.cell_name_ends_with_experiment
    experiment = cell.experiment if includes_experiment else ""
    method = "-".join(filter(None, [cell.method, cell.variant]))
    return tuple(filter(None, [cell.dataset, cell.encoder, method, experiment, cell.partner]))
