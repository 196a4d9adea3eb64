"""The `rotsig` command: argument parsing and printing. `rotsig.commands` holds the logic."""

import argparse
import sys
from collections.abc import Callable, Sequence
from importlib.metadata import version
from pathlib import Path

from rotsig.cli import handlers
from rotsig.cli.options import Options, build_executor_parser, build_study_parser
from rotsig.errors import exit_on_user_error
from rotsig.experiments import EXPERIMENTS
from rotsig.lazy import configure_gc
from rotsig.workflow.signals import exit_on_interrupt


def main(arguments: Sequence[str] | None = None) -> None:
    """Run the subcommand in `arguments` (default: `sys.argv[1:]`), and exit with its status."""
    configure_gc()
    parser = _build_parser()
    options, extra_arguments = parser.parse_known_args(arguments)
    # Only run and advise forward unrecognized arguments to Snakemake.
    if extra_arguments and options.handler not in {handlers.handle_run, handlers.handle_advise}:
        parser.error(f"unrecognized arguments: {' '.join(extra_arguments)}")
    with exit_on_user_error(), exit_on_interrupt():
        sys.exit(options.handler(options, extra_arguments))


def _build_parser() -> argparse.ArgumentParser:
    """Return the parser of all subcommands. Each sets `handler` in the parsed options."""
    study_parser, executor_parser = build_study_parser(), build_executor_parser()
    parser = argparse.ArgumentParser(prog="rotsig", description=sys.modules["rotsig"].__doc__)
    parser.add_argument("--version", action="version", version=version("rotsig"))
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add_command(
        name: str, handler: Callable[[Options, list[str]], int], *parents: argparse.ArgumentParser
    ) -> argparse.ArgumentParser:
        """Add and return a subparser whose help text is the docstring of `handler`."""
        help_text = handler.__doc__
        subparser = subparsers.add_parser(
            name, parents=parents, help=help_text, description=help_text, allow_abbrev=False
        )
        subparser.set_defaults(handler=handler)
        return subparser

    add_command("run", handlers.handle_run, study_parser, executor_parser)
    add_command("advise", handlers.handle_advise, study_parser, executor_parser)
    add_command("inspect", handlers.handle_inspect, study_parser)

    rerun_parser = add_command("rerun", handlers.handle_rerun, study_parser, executor_parser)
    rerun_parser.add_argument("cell", nargs="+", help=_format_cell_usage())
    rerun_parser.add_argument("--angles", type=float, nargs="+", help="only these angles")

    _add_export_arguments(add_command("export", handlers.handle_export, study_parser))

    status_parser = add_command("status", handlers.handle_status, study_parser)
    status_parser.add_argument("--plot", action="store_true", help="draw what is there")

    estimate_parser = add_command("estimate", handlers.handle_estimate, study_parser)
    estimate_parser.add_argument("--cores", "-c", type=int, metavar="N", help="default: all")

    report_parser = add_command("report", handlers.handle_report)
    compare_parser = add_command("compare", handlers.handle_compare)
    for subparser in (report_parser, compare_parser):
        subparser.add_argument("path", help="a results folder, or a .csv, .npy or .npz of curves")
        subparser.add_argument("--style", type=Path, metavar="FILE", help="a matplotlib style file")
    compare_parser.add_argument(
        "other_paths", nargs="+", metavar="path", help="those to compare with it"
    )

    add_command("check", handlers.handle_check, study_parser, executor_parser)
    add_command("init", handlers.handle_init)

    datasets_parser = add_command("datasets", handlers.handle_datasets, study_parser)
    datasets_parser.add_argument(
        "--credits", action="store_true", help="add citations and licences"
    )
    return parser


def _add_export_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("cell", nargs="*", help=_format_cell_usage())
    parser.add_argument("--angle", type=float, help="of a cell that was pretrained at each angle")
    parser.add_argument("--rotation", metavar="POLICY", help="default: the recommended one")
    parser.add_argument("--image-size", type=int, metavar="PX", help="default: the advice's")
    parser.add_argument("--epochs", type=int, metavar="N", help="default: as long as the advice's")
    parser.add_argument("--seed", type=int, help="default: the study's first")
    parser.add_argument(
        "--unet",
        dest="network",
        action="store_const",
        const="unet",
        default="encoder",
        help="the U-Net, not just the encoder",
    )


def _format_cell_usage() -> str:
    """Return the help text of the `cell` argument: how each experiment's cells are named."""
    return ", ".join(
        experiment.cli.cell_usage
        + (f" {name}" if experiment.cli.cell_name_ends_with_experiment else "")
        for name, experiment in EXPERIMENTS.items()
    )
