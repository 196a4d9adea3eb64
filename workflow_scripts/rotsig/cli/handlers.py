"""A handler for each subcommand, which translates its options and prints its output.

A handler takes the parsed options and the unrecognized arguments, and returns the exit status. Its
docstring is the subcommand's `--help` text. A module that loads torch, pandas or matplotlib is
imported inside its handler, so that the other subcommands start quickly.
"""

import os
from collections.abc import Iterable
from pathlib import Path

from rotsig.cli.options import (
    LOCAL_CONFIG_PATH,
    OPT_IN_EXPERIMENTS,
    Options,
    build_overrides,
    get_executor_arguments,
    resolve_local_study_name,
)
from rotsig.commands.advise import ADVICE_EXPERIMENT, validate_advice_settings
from rotsig.commands.datasets import DATASET_COLUMNS, describe_datasets, format_dataset_credits
from rotsig.commands.init import copy_config_templates
from rotsig.commands.list_studies import list_studies
from rotsig.commands.rerun import rerun_cell
from rotsig.commands.run import format_conclusion, run_study, validate_targets
from rotsig.commands.status import format_study_status, save_progress_figure
from rotsig.config.loading import load_settings
from rotsig.errors import RotsigError
from rotsig.planning.study import Study


def handle_run(options: Options, snakemake_arguments: list[str]) -> int:
    """Run the workflow. Targets and other options, such as --dry-run, go to Snakemake."""
    options.requested_experiments += [
        name for name in OPT_IN_EXPERIMENTS if options.images and name in snakemake_arguments
    ]
    overrides = build_overrides(options)
    validate_targets(load_settings(overrides), snakemake_arguments)
    return _run_and_print_conclusion(options, overrides, snakemake_arguments)


def handle_advise(options: Options, snakemake_arguments: list[str]) -> int:
    """Find whether pretraining on your images helps your task, and with how much rotation."""
    overrides = build_overrides(options, only_experiment=ADVICE_EXPERIMENT)
    validate_advice_settings(load_settings(overrides))
    return _run_and_print_conclusion(options, overrides, snakemake_arguments, ADVICE_EXPERIMENT)


def handle_inspect(options: Options, _: list[str]) -> int:
    """Show what would be read from the images, and draw a contact sheet. Trains nothing."""
    from rotsig.commands.inspect import inspect_datasets

    options.requested_experiments += [ADVICE_EXPERIMENT] if options.images else []
    _print_lines(inspect_datasets(Study(load_settings(build_overrides(options)))))
    return 0


def handle_rerun(options: Options, _: list[str]) -> int:
    """Retrain one cell, or some of its angles, and nothing else."""
    return rerun_cell(
        build_overrides(options), options.cell, options.angles, get_executor_arguments(options)
    )


def handle_export(options: Options, _: list[str]) -> int:
    """Train an encoder and save it as a safetensors file: the recommended one on all your training
    images, or that of one cell and angle."""
    from rotsig.commands.export import ExportRequest, export_weights

    request = ExportRequest(
        cell_name_components=options.cell,
        network=options.network,
        seed=options.seed,
        angle=options.angle,
        policy_name=options.rotation,
        image_size=options.image_size,
        epochs=options.epochs,
    )
    only_experiment = ADVICE_EXPERIMENT if request.selects_advice_cell else ""
    study = Study(load_settings(build_overrides(options, only_experiment)))
    print(export_weights(study, request).absolute())
    return 0


def handle_status(options: Options, _: list[str]) -> int:
    """Show each curve's progress, and the time left. With no study named, list those here."""
    is_study_specified = (
        options.configfile or options.config or options.images or LOCAL_CONFIG_PATH.exists()
    )
    if not (is_study_specified or options.plot):
        print("\n".join(list_studies()) or "There is no study in this folder's results/ yet.")
        if not load_settings({}).results_dir.exists():
            return 0
        print()
    study = Study(load_settings(build_overrides(options)))
    _print_lines(format_study_status(study))
    if options.plot:
        print(save_progress_figure(study).absolute())
    return 0


def handle_report(options: Options, _: list[str]) -> int:
    """Make every table and figure, and the page, from a results folder or a file of curves."""
    from rotsig.results.outputs import write_all_outputs

    print(format_conclusion(write_all_outputs(options.path, _get_style_path(options))))
    return 0


def handle_compare(options: Options, _: list[str]) -> int:
    """Overlay studies, list the settings that differ, and give paired differences."""
    from rotsig.results.comparison import compare_studies

    study_paths = [options.path, *options.other_paths]
    report_path, findings = compare_studies(study_paths, _get_style_path(options))
    print(f"{findings}\n\n{report_path.absolute()}")
    return 0


def handle_estimate(options: Options, _: list[str]) -> int:
    """Profile a point of each model here, and price what is left."""
    from rotsig.commands.estimate import estimate_remaining_cost
    from rotsig.planning.plan import Plan

    core_count = options.cores or os.cpu_count() or 1
    plan = Plan.from_settings(load_settings(build_overrides(options)), core_count)
    _print_lines(estimate_remaining_cost(plan, core_count))
    return 0


def handle_check(options: Options, _: list[str]) -> int:
    """Test the device, locks, directories and each experiment, here or through a --profile."""
    from rotsig.commands.check import check_environment

    executor_arguments = get_executor_arguments(options) if options.profile else None
    _print_lines(check_environment(build_overrides(options), executor_arguments))
    return 0


def handle_init(options: Options, _: list[str]) -> int:
    """Write a commented config and the profiles into this folder."""
    _print_lines(copy_config_templates(LOCAL_CONFIG_PATH))
    return 0


def handle_datasets(options: Options, _: list[str]) -> int:
    """List the data sets that can be named in a config."""
    from rich.console import Console
    from rich.table import Column, Table

    settings = load_settings(build_overrides(options))
    table = Table(*(Column(title, no_wrap=True) for title in DATASET_COLUMNS), box=None)
    for row in describe_datasets(settings):
        table.add_row(*row)
    Console().print(table)
    if options.credits:
        _print_lines(format_dataset_credits())
    return 0


def _run_and_print_conclusion(
    options: Options,
    overrides: dict[str, object],
    snakemake_arguments: list[str],
    experiment_name: str = "",
) -> int:
    """Run the workflow and return its exit status.

    After a successful run that is not a dry run, print the report's path and the verdict of
    `experiment_name` (default: the whole study).
    """
    settings = load_settings(overrides)
    local_study = resolve_local_study_name(options) if options.images else None
    arguments = [*snakemake_arguments, *get_executor_arguments(options)]
    result = run_study(overrides, settings.name, arguments, local_study)
    if result.exit_status == 0 and result.was_executed:
        print(format_conclusion(settings.results_dir, experiment_name))
    return result.exit_status


def _print_lines(lines: Iterable[str]) -> None:
    """Print and flush each line as it is generated, since the next one may take minutes."""
    for line in lines:
        print(line, flush=True)


def _get_style_path(options: Options) -> Path | None:
    """Return the value of --style. Raise RotsigError if it is given and is not a file."""
    if options.style and not options.style.is_file():
        raise RotsigError(f"--style: {options.style} is not a file. Name a matplotlib style file.")
    return options.style
