"""`rotsig run`: running a study's workflow, and the conclusion that is printed afterwards."""

import json
from collections.abc import Mapping, Sequence
from pathlib import Path

from rotsig.config.schema import Settings
from rotsig.errors import RotsigError
from rotsig.experiments import EXPERIMENTS
from rotsig.planning.output_rules import REPORT_FILE, VERDICT_FILE
from rotsig.planning.study_name import LocalStudyName
from rotsig.workflow.launch import WorkflowResult, run_workflow


def validate_targets(settings: Settings, snakemake_arguments: Sequence[str]) -> None:
    """Raise RotsigError if a target in `snakemake_arguments` is an experiment with no datasets."""
    for target in EXPERIMENTS.keys() & snakemake_arguments:
        if not getattr(settings, target).datasets:
            raise RotsigError(f"{target}.datasets is empty, so this target has nothing to run.")


def run_study(
    overrides: Mapping[str, object],
    study_name: str,
    snakemake_arguments: Sequence[str],
    local_study: LocalStudyName | None,
) -> WorkflowResult:
    """Run the workflow of the study that `overrides` configure.

    `local_study` is the name derived from --images, if given. Its image source is recorded in the
    study only if that name is `study_name`, which a config may have overridden.
    """
    image_source = None
    if local_study is not None and local_study.name == study_name:
        image_source = local_study.source
    return run_workflow(overrides, snakemake_arguments, image_source)


def format_conclusion(results_directory: Path, experiment_name: str = "") -> str:
    """Return the verdict of `experiment_name` (default: the whole study) and the report's path.

    If there is no report, return the path of `results_directory`. A report that exists is up to
    date, because a run removes obsolete outputs.
    """
    report_path = results_directory / REPORT_FILE
    if not report_path.exists():
        return str(results_directory.absolute())
    if verdict := json.loads((results_directory / VERDICT_FILE).read_bytes())[experiment_name]:
        return f"\n{verdict}\n\n{report_path.absolute()}"
    return str(report_path.absolute())
