"""`rotsig rerun`: invalidating the stored points of one cell, and computing them again."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace

from rotsig.commands.cell_names import find_cell
from rotsig.config.loading import load_settings
from rotsig.data.preprocessed import DatasetManifest
from rotsig.data.sources import describe_missing_source
from rotsig.errors import RotsigError, format_list
from rotsig.planning.study import Study, lock_study
from rotsig.settings.angles import ANGLE_DECIMALS
from rotsig.store.cells import Cell, RecordKey
from rotsig.workflow.launch import run_snakemake, validate_snakemake_arguments


def rerun_cell(
    overrides: Mapping[str, object],
    name_components: Sequence[str],
    angles: Sequence[float] | None,
    executor_arguments: Sequence[str],
) -> int:
    """Recompute a cell's points at `angles` (default: all), and return Snakemake's exit status.

    The tables and the report are rebuilt only if every other curve is complete, so that no other
    cell is trained. Nothing is invalidated until the cell and all arguments have been validated.
    """
    study = Study(load_settings(overrides))
    cell = find_cell(study, name_components)
    validate_rerun(study, cell, angles)
    affected_cells = get_affected_cells(study, cell)
    other_keys = study.cells.keys() - {affected_cell.key for affected_cell in affected_cells}
    if all(study.get_curve_status(key).is_complete for key in other_keys):
        targets = ["all"]
    else:
        targets = [str(study.get_curve_path(affected_cell)) for affected_cell in affected_cells]
    snakemake_arguments = [*targets, *executor_arguments]
    validate_snakemake_arguments(overrides, snakemake_arguments)
    invalidate_points(study, cell, angles)
    return run_snakemake(overrides, snakemake_arguments)


def validate_rerun(study: Study, cell: Cell, angles: Sequence[float] | None) -> None:
    """Raise RotsigError unless `cell` has all `angles`, and its data and annotations exist."""
    requested_angles = {round(angle, ANGLE_DECIMALS) for angle in angles or []}
    if unknown_angles := sorted(requested_angles - set(cell.angles)):
        valid_angles = format_list(cell.angles) or "none"
        raise RotsigError(f"{cell.key} has no angle {unknown_angles[0]:g}. It has {valid_angles}.")
    for affected_cell in get_affected_cells(study, cell):
        for dataset in affected_cell.datasets:
            if study.source_stamps[dataset] is None:
                reason = describe_missing_source(study.sources[dataset])
                raise RotsigError(f"{reason}, so {cell.key} is left as it is.")
        study.require_annotations(affected_cell)


def get_affected_cells(study: Study, cell: Cell) -> list[Cell]:
    """Return `cell`, and the cells that evaluate its trained models on a partner dataset."""
    partner_cells = (
        candidate
        for candidate in study.cells.values()
        if candidate.partner and replace(candidate, partner="").key == cell.key
    )
    return [cell, *partner_cells]


def invalidate_points(study: Study, cell: Cell, angles: Sequence[float] | None) -> None:
    """Invalidate the curve of `cell` and its points at `angles` (default: all of its angles).

    Its saved models are deleted, and their evaluations on partner datasets are invalidated too.
    Parts that all angles share are invalidated only if `angles` is not given.
    """
    selected_angles = {round(angle, ANGLE_DECIMALS) for angle in angles or cell.angles}
    shared_parts = {name for name, part in cell.parts.items() if part.per != "point"}

    def is_selected(key: RecordKey) -> bool:
        seed, angle, part_name = key
        return seed in cell.seeds and (
            not angles if part_name in shared_parts else angle in selected_angles
        )

    lock = lock_study(study.directory)
    try:
        manifest = _find_manifest(study, cell)
        if not cell.partner:
            for partner in _list_stored_partners(study, cell):
                # Include partners that the config no longer lists: they evaluated the old model.
                partner_cell = replace(cell, partner=partner)
                study.get_cell_store(partner_cell).invalidate(
                    _find_manifest(study, partner_cell), is_selected
                )
            if manifest:
                shutil.rmtree(study.get_models_directory(cell, manifest), ignore_errors=True)
        study.get_cell_store(cell).invalidate(manifest, is_selected)
    finally:
        lock.release()


def _find_manifest(study: Study, cell: Cell) -> DatasetManifest | None:
    """Return the current dataset manifest of `cell`, or else that of a compatible stored curve."""
    if cell.key in study.cells and (manifest := study.get_dataset_manifest(cell)):
        return manifest
    # Source files with a new mtime may still have the content that the curve was computed from,
    # which only preprocessing them would show.
    curve = study.get_cell_store(cell).load_curve(header_only=True)
    is_compatible = curve and cell.is_compatible_digest(curve.provenance.settings_digest)
    return curve.provenance.data if curve and is_compatible else None


def _list_stored_partners(study: Study, cell: Cell) -> set[str]:
    """Return the partner datasets with stored points or curves, for any model on `cell.dataset`."""
    directories = [
        study.get_cell_store(cell).points_directory.parent,
        study.get_curve_path(cell).parent,
    ]
    partners = (
        path.name.removeprefix("on-")
        for directory in directories
        for path in directory.glob("on-*")
    )
    return set(partners) if cell.model_name else set()
