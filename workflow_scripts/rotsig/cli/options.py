"""The options that subcommands share, and their conversion to config overrides."""

import argparse
import re
from functools import partial
from pathlib import Path

from rotsig.config.loading import WORKFLOW_DIR, load_settings, load_source_config, merge_configs
from rotsig.config.overrides import build_local_study_overrides, parse_override
from rotsig.config.yaml_loader import read_config
from rotsig.errors import RotsigError
from rotsig.experiments import EXPERIMENTS
from rotsig.planning.study import Study
from rotsig.planning.study_name import LocalStudyName
from rotsig.settings.fields import to_absolute_path

Options = argparse.Namespace
LOCAL_CONFIG_PATH = Path("rotsig.yaml")
# These experiments run on --images only if a flag or a Snakemake target names them.
OPT_IN_EXPERIMENTS = tuple(
    name
    for name, experiment in EXPERIMENTS.items()
    if experiment.cli.runs_on_local_images == "on request"
)
# These options say how to read --images, and are invalid without it.
_SOURCE_OPTIONS = ("masks", "columns", "folders", "group_pattern", "split", "foreground", "bands")


def build_study_parser() -> argparse.ArgumentParser:
    """Return the parent parser of --configfile, --config, --images and the related options."""
    parser = argparse.ArgumentParser(add_help=False)
    add_config_list = partial(parser.add_argument, nargs="+", action="extend", default=[])
    add_config_list("--configfile", type=resolve_bundled_path, metavar="FILE", help="your settings")
    add_config_list("--config", metavar="KEY=VALUE", help="single settings")

    group = parser.add_argument_group("your own images")
    add_source_list = partial(group.add_argument, nargs="+", action="extend", default=[])
    group.add_argument(
        "--images", type=Path, metavar="DIR", help="a folder, or a .csv, .npy, .npz or .h5 file"
    )
    group.add_argument("--masks", type=Path, metavar="DIR", help="their masks")
    add_source_list(
        "--columns", metavar="ROLE=TITLE", help="a listing's path, label, group, mask, split"
    )
    group.add_argument("--folders", choices=["classes", "groups"], help="what a subfolder means")
    group.add_argument(
        "--group-pattern", metavar="REGEX", help="finds the patient or slide in each path, or none"
    )
    group.add_argument("--split", choices=["none"], help="ignore the split that the images declare")
    add_source_list(
        "--foreground", metavar="ID", help="the mask ids of the objects (default: not 0)"
    )
    add_source_list("--bands", metavar="N", help="up to four bands to read, counted from 1")
    for name in OPT_IN_EXPERIMENTS:
        group.add_argument(
            f"--{name}",
            dest="requested_experiments",
            action="append_const",
            const=name,
            default=[],
            help=f"run {name} on them too",
        )
    return parser


def build_executor_parser() -> argparse.ArgumentParser:
    """Return the parent parser of --cores and --profile."""
    parser = argparse.ArgumentParser(add_help=False)
    parser.add_argument("--cores", "-c", metavar="N", help="jobs side by side (default: all)")
    parser.add_argument(
        "--profile", type=resolve_bundled_path, metavar="DIR", help="a Snakemake profile"
    )
    return parser


def get_executor_arguments(options: Options) -> list[str]:
    """Return Snakemake's --cores and --profile arguments; with neither option, `--cores all`."""
    cores = options.cores or (None if options.profile else "all")
    value_by_flag = {"--cores": cores, "--profile": options.profile}
    return [item for flag, value in value_by_flag.items() if value for item in (flag, value)]


def build_overrides(options: Options, only_experiment: str = "") -> dict[str, object]:
    """Return the config overrides that the study options specify.

    With --images, `only_experiment` replaces the experiments that are enabled by default. Any other
    experiment that the study has completed stays enabled, so that one report covers them all.
    """
    requested_experiments = [*options.requested_experiments, *filter(None, [only_experiment])]
    include_defaults = not only_experiment
    overrides = _merge_option_overrides(options, requested_experiments, include_defaults)
    if not options.images:
        return overrides
    settings = load_settings(overrides)
    for name in EXPERIMENTS:
        has_curves = (settings.results_dir / "curves" / name).exists()
        if has_curves and not getattr(settings, name).datasets:
            extended_experiments = [*requested_experiments, name]
            extended_overrides = _merge_option_overrides(
                options, extended_experiments, include_defaults
            )
            study = Study(load_settings(extended_overrides))
            if all(study.get_curve_status(cell.key).is_complete for cell in study.get_cells(name)):
                requested_experiments, overrides = extended_experiments, extended_overrides
    return overrides


def _merge_option_overrides(
    options: Options, requested_experiments: list[str], include_defaults: bool
) -> dict[str, object]:
    """Merge each --configfile (default: ./rotsig.yaml), --images and --config; later values win.

    --images enables `requested_experiments`, and the default experiments if `include_defaults`.
    """
    overrides: dict[str, object] = {}
    for path in options.configfile or filter(Path.exists, [LOCAL_CONFIG_PATH]):
        overrides = merge_configs(overrides, read_config(Path(path)))
    if options.images:
        image_overrides = build_local_study_overrides(
            resolve_local_study_name(options).name,
            _build_source_section(options),
            requested_experiments,
            include_defaults,
        )
        # A name from a config file takes precedence over the name derived from --images.
        if overrides.get("name", "default") != "default":
            del image_overrides["name"]
        overrides = merge_configs(overrides, image_overrides)
    elif dependent_options := [
        *options.requested_experiments,
        *(key for key in _SOURCE_OPTIONS if getattr(options, key)),
    ]:
        raise RotsigError(f"--{dependent_options[0].replace('_', '-')} needs --images.")
    for assignment in options.config:
        overrides = merge_configs(overrides, parse_override(assignment))
    return overrides


def resolve_local_study_name(options: Options) -> LocalStudyName:
    """Return the study name derived from --images. Raise RotsigError if a path does not exist."""
    for option in ("images", "masks"):
        if (path := getattr(options, option)) and not to_absolute_path(path).exists():
            raise RotsigError(f"--{option}: {path} does not exist. Correct the path.")
    return LocalStudyName(load_source_config(_build_source_section(options), error_prefix="--"))


def _build_source_section(options: Options) -> dict[str, object]:
    """Return --images and its related options as an entry of a config's `datasets` section."""
    section = {
        key: value for key in ["images", *_SOURCE_OPTIONS] if (value := getattr(options, key))
    }
    for key in section.keys() & {"foreground", "bands"}:
        section[key] = " ".join(section[key]).strip("[]")
    if options.columns:
        section["columns"] = _parse_columns(options.columns)
    return {"masks": None} | {
        key: str(value) if isinstance(value, Path) else value for key, value in section.items()
    }


def _parse_columns(arguments: list[str]) -> dict[str, str]:
    """Parse the values of --columns, `ROLE=TITLE ...` or `{ROLE: TITLE, ...}`, into a dict."""
    assignments = re.split(r"[,\n]\s*(?=\w+\s*[=:])", "\n".join(arguments).strip("{}"))
    matches = [re.fullmatch(r"(\w+)\s*[=:](.+)", assignment) for assignment in assignments]
    if not all(matches):
        raise RotsigError("--columns: write ROLE=TITLE, as in path=image_id 'label=Final dx'.")
    return {match[1]: match[2].strip() for match in matches if match}


def resolve_bundled_path(path: str) -> str:
    """Map a path under presets/ or profiles/ to the bundled copy, unless it exists locally.

    Those paths then work from any working directory, as they do in a clone.
    """
    is_bundled = path.startswith(("presets/", "profiles/")) and not Path(path).exists()
    return str(WORKFLOW_DIR / path) if is_bundled else path
