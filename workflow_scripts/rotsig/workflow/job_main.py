"""The entry point of the rules' jobs.

    python -m rotsig.workflow.job_main JOB TARGET --input FILE ... --output FILE ...

Each job imports only the libraries that it needs, so only training and fetching weights load torch.
Standard output is the job's log; warnings and errors also go to standard error.
"""

import gc
import logging
import resource
import signal
import sys
import time
from argparse import ArgumentParser, Namespace
from functools import partial
from pathlib import Path

from filelock import Timeout

from rotsig.data.preprocessed import DatasetManifest, load_preprocessed_dataset, read_manifest
from rotsig.data.sources import DownloadSource
from rotsig.errors import RESUME_HINT, RotsigError, exit_on_user_error
from rotsig.execution import inputs
from rotsig.execution.inputs import InputManifest
from rotsig.execution.shards import run_shard
from rotsig.files import write_text_atomic
from rotsig.lazy import configure_gc
from rotsig.planning.plan import Plan
from rotsig.store.cells import Cell

logger = logging.getLogger("rotsig")

_WORK_STEALING_SECONDS = 45  # a job that has run for longer starts no shard of another job
_CLEAR_LINE = "\r\x1b[2K" * sys.stderr.isatty()  # erases the progress bar


def run_download_job(plan: Plan, arguments: Namespace) -> None:
    """Download the dataset whose directory is named `arguments.target`, and write a marker."""
    sources = (
        source for source in plan.study.sources.values() if isinstance(source, DownloadSource)
    )
    inputs.download_source(
        next(source for source in sources if source.directory.name == arguments.target)
    )
    arguments.output[0].touch()


def run_prepare_job(plan: Plan, arguments: Namespace) -> None:
    """Create or verify the preprocessed dataset `arguments.target`, and write its manifest."""
    dataset, preprocessing, directory = plan.find_preprocessed_dataset(arguments.target)
    manifest = inputs.ensure_preprocessed(plan.study, dataset, preprocessing, directory)
    _write_manifest(arguments, manifest)


def run_weights_job(plan: Plan, arguments: Namespace) -> None:
    """Create or verify the weights file whose stem is `arguments.target`; write its manifest."""
    cells_by_path = {
        path: cell
        for cell in plan.study.cells.values()
        if (path := plan.study.get_weights_path(cell))
    }
    if not (path := next((path for path in cells_by_path if path.stem == arguments.target), None)):
        raise RotsigError(
            f"The weights file for {arguments.target!r} changed during the run. {RESUME_HINT}"
        )
    _write_manifest(arguments, inputs.ensure_weights(plan.study, cells_by_path[path], path))


def _write_manifest(arguments: Namespace, manifest: InputManifest) -> None:
    """Write `manifest` as JSON to the job's output file."""
    write_text_atomic(arguments.output[0], manifest.model_dump_json())


def run_shard_job(plan: Plan, arguments: Namespace) -> None:
    """Compute shard `arguments.shard` of the cell `arguments.target`, and write a marker.

    Importing torch takes as long as a small point. So a job that has imported it, or whose shard is
    locked by another job, also computes the plan's `open_shards` until it has run for
    `_WORK_STEALING_SECONDS`. The jobs of those shards then have nothing left to compute.
    """
    study, cell, start_time = plan.study, plan.study.cells[arguments.target], time.monotonic()
    manifests = [
        InputManifest.model_validate_json(path.read_bytes())
        for path in arguments.input
        if path.suffix == ".json"
    ]
    if study.get_checkpoint_config(cell) and manifests[-1].path != study.get_weights_path(cell):
        raise RotsigError(f"The weights {cell.encoder!r} changed during the run. {RESUME_HINT}")
    open_shards = plan.manifest.open_shards
    is_complete = _compute_shard(plan, cell, arguments.shard, manifests, blocking=not open_shards)
    for key, index in open_shards if "torch" in sys.modules or not is_complete else ():
        if time.monotonic() - start_time > _WORK_STEALING_SECONDS:
            break
        other_cell = study.cells[key]
        if (key, index) != (arguments.target, arguments.shard) and (
            cached_manifests := inputs.get_cached_inputs(study, other_cell)
        ):
            gc.collect()  # frees the previous shard's model
            logger.info("Taking on shard %d of %s", index, key)
            _compute_shard(plan, other_cell, index, cached_manifests, blocking=False)
    if not is_complete:
        _compute_shard(plan, cell, arguments.shard, manifests, blocking=True)
    logger.info("Peak memory: %d MB", resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000)
    arguments.output[0].touch()


def _compute_shard(
    plan: Plan, cell: Cell, shard_index: int, input_manifests: list[InputManifest], blocking: bool
) -> bool:
    """Compute the missing points of one shard of `cell`, and return True.

    If another job holds the shard's lock, wait for it if `blocking`; otherwise return False.
    """
    study = plan.study
    study.require_annotations(cell)
    context_factory = partial(inputs.create_context, study, cell, input_manifests)
    load_shared_records = partial(study.load_shared_records, cell)
    try:
        run_shard(
            study.get_cell_store(cell),
            _require_dataset_manifest(plan, cell),
            plan.get_shards(cell)[shard_index],
            context_factory,
            load_shared_records,
            blocking,
        )
    except Timeout:
        return False
    return True


def run_merge_job(plan: Plan, arguments: Namespace) -> None:
    """Merge the stored points of the cell `arguments.target` into its curve file."""
    study = plan.study
    cell, status = study.cells[arguments.target], study.get_curve_status(arguments.target)
    cell_store = study.get_cell_store(status.legacy_cell or cell)
    manifest = _require_dataset_manifest(plan, cell)
    directory = study.get_preprocessed_directory(cell)
    if manifest.summary and read_manifest(directory):
        dataset = load_preprocessed_dataset(directory)
        summary = inputs.add_split_summaries(manifest.summary, dataset, cell)
        manifest = manifest.model_copy(update={"summary": summary})
    cell_store.save_curve(manifest, " ".join(map(str, status.source_stamps)))


def _require_dataset_manifest(plan: Plan, cell: Cell) -> DatasetManifest:
    """Return the manifest of the dataset of `cell`, or raise RotsigError if there is none."""
    if not (manifest := plan.study.get_dataset_manifest(cell)):
        raise RotsigError(
            f"The prepared images of {cell.key} were removed during the run. {RESUME_HINT}"
        )
    return manifest


def run_output_job(plan: Plan, arguments: Namespace) -> None:
    """Write the tables, figures or report that `arguments.output` lists."""
    from rotsig.results.outputs import run_output_rule

    run_output_rule(plan, arguments.input, arguments.output)


# The keys are the job names that rules/*.smk pass.
_JOBS = {
    "download": run_download_job,
    "prepare": run_prepare_job,
    "weights": run_weights_job,
    "shard": run_shard_job,
    "merge": run_merge_job,
    "output": run_output_job,
}


def main() -> None:
    """Run the job that the command line names, with the plan that the environment names."""
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=_JOBS)
    parser.add_argument("target")
    parser.add_argument("--shard", type=int)
    for option in ("--input", "--output"):
        parser.add_argument(option, type=Path, nargs="*", default=[])
    arguments = parser.parse_args()
    if signal.getsignal(signal.SIGINT) != signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.SIG_DFL)  # no traceback: the main process reports it
    configure_gc()
    console_handler = logging.StreamHandler(sys.stderr)
    console_handler.setLevel(logging.WARNING)
    console_handler.setFormatter(logging.Formatter(f"{_CLEAR_LINE}rotsig: %(message)s"))
    logger.handlers = [logging.StreamHandler(sys.stdout), console_handler]
    logger.setLevel(logging.INFO)
    # Logging fails on a full disk, which exit_on_user_error reports in one line.
    logger.propagate = logging.raiseExceptions = False
    with exit_on_user_error():
        try:
            _JOBS[arguments.job](Plan.from_environment(), arguments)
        except RotsigError as error:
            logger.info("%s", error)
            print(_CLEAR_LINE, end="", file=sys.stderr)
            raise


if __name__ == "__main__":
    main()
