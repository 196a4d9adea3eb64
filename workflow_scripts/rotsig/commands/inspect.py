"""`rotsig inspect`: what a study reads from each dataset, and how it splits the images."""

from collections.abc import Iterator
from functools import cache, partial

from rotsig.commands.advise import ADVICE_EXPERIMENT
from rotsig.data.preprocessing.in_memory import preprocess_in_memory
from rotsig.data.sources import describe_missing_source
from rotsig.errors import RotsigError, format_list
from rotsig.execution.inputs import add_split_summaries, download_source
from rotsig.experiments import EXPERIMENTS
from rotsig.files import create_marked_directory, write_bytes_atomic
from rotsig.planning.study import Study
from rotsig.report.contact_sheet import get_contact_sheet_name, render_contact_sheet
from rotsig.store.examples import PICTURES_DIRECTORY

_CONTACT_SHEET_IMAGE_SIZE = 96  # in pixels


def inspect_datasets(study: Study) -> Iterator[str]:
    """Yield the summary lines of each dataset as they are computed, and write its contact sheet.

    Raises:
        RotsigError: if a source is missing, or if resizing shrinks the objects in required masks
            too much.
    """
    for name, source in study.sources.items():
        if not study.source_stamps[name]:
            raise RotsigError(f"{describe_missing_source(source)}. Correct the path.")
        download_source(source)
        index = source.build_index()
        load_dataset = cache(partial(preprocess_in_memory, index))
        cells = sorted(study.cells.values(), key=lambda cell: cell.experiment != ADVICE_EXPERIMENT)
        cell_by_experiment = {cell.experiment: cell for cell in cells if cell.dataset == name}
        printed_rows: set[tuple[str, str]] = set()
        for experiment, cell in cell_by_experiment.items():
            dataset = load_dataset(cell.preprocessing)
            purpose = "rotsig advise" if experiment == ADVICE_EXPERIMENT else experiment
            if experiment == ADVICE_EXPERIMENT and not (
                dataset.summary.classes or dataset.summary.masks
            ):
                yield f"{name} has no class labels or masks, which {purpose} needs."
                continue
            summary = add_split_summaries(dataset.summary, dataset, cell)
            new_rows = [row for row in summary.format_rows() if row not in printed_rows]
            if new_rows:
                yield f"{name}, for {purpose}" + (" (where it differs)" if printed_rows else "")
            yield from (f"  {title:<10} {text}" for title, text in new_rows)
            printed_rows.update(new_rows)
            requires_masks = EXPERIMENTS[experiment].data.required_annotations == "masks"
            if requires_masks and (shrinkage_message := dataset.summary.describe_mask_shrinkage()):
                raise RotsigError(f"{experiment}.image_size: {shrinkage_message}")
        for reason, file_names in index.excluded.items():
            yield f"Left out as {reason}: {format_list(file_names, 5)}"
        # Images near the target size are detailed, yet small enough to show without resizing.
        sheet_preprocessing = min(
            (cell.preprocessing for cell in cell_by_experiment.values()),
            key=lambda preprocessing: abs(preprocessing.image_size - _CONTACT_SHEET_IMAGE_SIZE),
        )
        sheet_dataset = load_dataset(sheet_preprocessing)
        create_marked_directory(study.directory)
        path = study.directory / PICTURES_DIRECTORY / f"{get_contact_sheet_name(name)}.png"
        write_bytes_atomic(path, render_contact_sheet(sheet_dataset))
        yield f"Contact sheet: {path.absolute()}"
