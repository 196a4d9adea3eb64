"""Functions that launch the bundled workflow from any working directory."""

import json
import subprocess
import sys
import tempfile
import uuid
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from rotsig.config.loading import WORKFLOW_DIR
from rotsig.errors import RotsigError
from rotsig.files import write_text_atomic
from rotsig.settings.fields import FrozenModel
from rotsig.settings.sources import LocalSourceConfig

LAUNCH_REQUEST_KEY = "_launch_request"  # in Snakemake's config; its value is JSON text


class LaunchRequest(FrozenModel):
    """The values that a rotsig command passes to the Snakefile besides the study's settings."""

    execution_marker: Path | None = None  # created unless Snakemake only lists or displays jobs
    image_source: LocalSourceConfig | None = None  # recorded as the study's source, under its lock


class WorkflowResult(NamedTuple):
    """The outcome of one Snakemake invocation."""

    exit_status: int
    was_executed: bool  # False after a dry run, --rulegraph and the like; True if up to date


def run_workflow(
    overrides: Mapping[str, object],
    arguments: Sequence[str],
    image_source: LocalSourceConfig | None,
) -> WorkflowResult:
    """Run the main Snakefile. Pass `image_source` if the study is named after that source."""
    with tempfile.TemporaryDirectory(prefix="rotsig-") as directory:
        marker = Path(directory, "executed")
        request = LaunchRequest(execution_marker=marker, image_source=image_source)
        config = {**overrides, LAUNCH_REQUEST_KEY: request.model_dump_json()}
        return WorkflowResult(run_snakemake(config, arguments), marker.exists())


def run_snakemake(
    config: Mapping[str, object], arguments: Sequence[str], snakefile: str = "Snakefile"
) -> int:
    """Run Snakemake and return its exit status. It runs in this process, to receive its signals."""
    from snakemake.cli import main

    from rotsig.workflow.log_filters import is_essential_record
    from rotsig.workflow.snakemake_internals import SNAKEMAKE_LOGGER

    if not {"-n", "--dry-run", "--verbose"} & set(arguments):
        # rotsig prints its own progress; Snakemake's messages for every job would obscure it.
        SNAKEMAKE_LOGGER.addFilter(is_essential_record)
    try:
        with _prepare_arguments(config, snakefile) as common_arguments:
            main([*common_arguments, *arguments])
    except SystemExit as exit_error:
        if isinstance(exit_error.code, str):
            raise
        return exit_error.code or 0
    return 0


def validate_snakemake_arguments(overrides: Mapping[str, object], arguments: Sequence[str]) -> None:
    """Raise RotsigError if a Snakemake dry run with `overrides` and `arguments` fails."""
    with _prepare_arguments(overrides) as common_arguments:
        command = [sys.executable, "-Pm", "snakemake", *common_arguments, *arguments, "-nq"]
        process = subprocess.run(command, capture_output=True, text=True)
    if process.returncode:
        last_line = (process.stdout + process.stderr).strip().splitlines()[-1]
        raise RotsigError(f"{last_line.removeprefix('rotsig: ')} Nothing was changed.")


@contextmanager
def _prepare_arguments(
    config: Mapping[str, object], snakefile: str = "Snakefile"
) -> Iterator[list[str]]:
    """Write `config` to a temporary file, and yield the Snakemake arguments of every command."""
    # In the working directory, because jobs on a cluster read it too.
    config_path = Path(".snakemake", "rotsig", f"{uuid.uuid4().hex}.json").absolute()
    write_text_atomic(config_path, json.dumps(config, default=str, ensure_ascii=False))
    try:
        yield [
            *("--snakefile", str(WORKFLOW_DIR / snakefile)),
            *("--configfile", str(config_path)),
            *("--scheduler", "greedy"),
            "--nolock",  # the study's lock replaces Snakemake's, which persists after a SIGKILL
        ]
    finally:
        config_path.unlink(missing_ok=True)
