"""Writing a study's tables, figures and report from its curves. Needs neither data nor torch."""

import json
import shutil
from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace
from itertools import chain
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rotsig.data.preprocessed import load_verified_dataset
from rotsig.errors import RotsigError
from rotsig.experiments import EXPERIMENTS
from rotsig.files import write_text_atomic
from rotsig.planning.output_rules import ALL_OUTPUT_FILES, LEGACY_OUTPUT_FILES, OutputRule
from rotsig.planning.plan import Plan
from rotsig.planning.progress import format_unverified_warning
from rotsig.planning.staleness import record_checksums
from rotsig.planning.study import Study, lock_study
from rotsig.report.findings import Finding
from rotsig.report.health import build_health_section
from rotsig.report.page import render_report
from rotsig.report.provenance import (
    build_data_section,
    build_files_section,
    build_methods_section,
    build_settings_section,
)
from rotsig.report.sections import ReportSection
from rotsig.report.tables import to_escaped_csv
from rotsig.results.study_results import (
    CachedStudyResults,
    OutputContent,
    load_curves,
    run_health_checks,
)
from rotsig.store.curves import CorruptCurveError, Curve, read_curve, write_curve

_IMPORT_MARKER_FILE = ".imported"  # marks a study directory whose curves were imported from a file
_UNVERIFIED_WARNING = (
    "This page was made from stored curves alone, without checking them against any images."
)


class _WorkflowResults(CachedStudyResults):
    """The results that a job sees: the curves in `input_paths`, and any preprocessed images."""

    def __init__(self, study: Study, input_paths: Sequence[Path]) -> None:
        super().__init__(
            study.directory,
            {path: _read_input_curve(path) for path in input_paths if path.suffix == ".h5"},
        )
        self.study = study

    def load_images(self, experiment: str) -> dict[str, NDArray[np.uint8]]:
        """Return the images by dataset name, for the datasets that are preprocessed and intact."""
        cells = {cell.dataset: cell for cell in self.study.get_cells(experiment)}
        datasets = {
            name: load_verified_dataset(self.study.get_preprocessed_directory(cell))
            for name, cell in cells.items()
        }
        return {name: dataset.images for name, dataset in datasets.items() if dataset}


def _read_input_curve(path: Path) -> Curve:
    """Read a curve without its series. If it is corrupt, touch the file and raise."""
    try:
        return read_curve(path, series=False)
    except CorruptCurveError as error:
        # Disk corruption changes no timestamp, so invalidate the planner's cached header.
        path.touch()
        raise CorruptCurveError(f"{error} Run the same command to rebuild it.") from error


def run_output_rule(plan: Plan, input_paths: Sequence[Path], output_paths: Sequence[Path]) -> None:
    """Run the workflow job that writes `output_paths`, and record its files' checksums."""
    study, unverified = plan.study, plan.manifest.trusted
    rule = next(
        rule
        for rule in plan.output_rules.all_rules
        if output_paths[0] in plan.get_rule_paths(rule)[1]
    )
    warning = format_unverified_warning(unverified) if unverified else ""
    results = _WorkflowResults(study, input_paths)
    _write_rule_outputs(
        results, rule, study.settings.figure_style, warning, write_placeholders=True
    )
    record_checksums(
        study.directory, input_paths, output_paths, plan.get_rule_parameters(rule.name)
    )


def write_all_outputs(path: str | PathLike, style_path: Path | None) -> Path:
    """Write every table, figure and the report, and return the study directory that has them.

    `path` is a study directory, or a file of curves to import.
    """
    study_directory, curves = load_curves(path)
    with lock_study(study_directory):
        if Path(path).expanduser().is_file():
            _write_imported_curves(study_directory, curves)
        for file in LEGACY_OUTPUT_FILES:
            (study_directory / file).unlink(missing_ok=True)
        results = CachedStudyResults(study_directory, curves)
        for rule in results.output_rules.all_rules:
            _write_rule_outputs(
                results, rule, style_path, _UNVERIFIED_WARNING, write_placeholders=False
            )
    return study_directory


def _write_imported_curves(study_directory: Path, curves: Mapping[Path, Curve]) -> None:
    """Write `curves` to their paths, after deleting the curves and outputs of any earlier import.

    Raises:
        RotsigError: `study_directory` contains a study that was not imported.
    """
    has_results = any(
        (study_directory / name).exists() for name in ("curves", "points", *ALL_OUTPUT_FILES)
    )
    marker_path = study_directory / _IMPORT_MARKER_FILE
    if has_results and ((study_directory / "points").exists() or not marker_path.exists()):
        raise RotsigError(f"{study_directory} holds another study. Rename the file to import.")
    marker_path.touch()
    shutil.rmtree(study_directory / "curves", ignore_errors=True)
    for file in ALL_OUTPUT_FILES:
        (study_directory / file).unlink(missing_ok=True)
    for path, curve in curves.items():
        write_curve(path, curve)


def _write_rule_outputs(
    results: CachedStudyResults,
    rule: OutputRule,
    style_path: Path | None,
    unverified_warning: str,
    write_placeholders: bool,
) -> None:
    """Compute and write the output files of `rule`.

    A figure without data is written as a placeholder if `write_placeholders`, and otherwise its
    file is deleted. `unverified_warning` is shown in the report unless it is empty.
    """
    is_report = rule.name == results.output_rules.report_rule.name
    style_context: AbstractContextManager[object] = nullcontext()
    if is_report or any(file.endswith(".png") for file in rule.output_files):
        from rotsig.report.style import plot_placeholder, save_figure, use_figure_style

        style_context = use_figure_style(style_path)
    with style_context:
        outputs: Mapping[str, OutputContent] = (
            _build_report(results, unverified_warning)
            if is_report
            else results.compute_outputs(rule)
        )
        for path in (results.study_directory / file for file in rule.output_files):
            if isinstance(content := outputs[path.stem], str | pd.DataFrame):
                write_text_atomic(
                    path, content if isinstance(content, str) else to_escaped_csv(content)
                )
            elif content or write_placeholders:
                save_figure(content or plot_placeholder(path.stem), path)
            else:
                path.unlink(missing_ok=True)


def _build_report(results: CachedStudyResults, unverified_warning: str) -> dict[str, str]:
    """Return the report's HTML under "report", and its findings as JSON under "verdict".

    The JSON maps each experiment's name to its findings as text, and "" to the headline findings.
    """
    curves = results.all_curves
    enabled_experiments = {
        name: experiment for name, experiment in EXPERIMENTS.items() if results.curves(name)
    }
    sections_by_experiment = {
        name: list(experiment.results.build_sections(results))
        for name, experiment in enabled_experiments.items()
    }
    health_section = build_health_section(curves, run_health_checks)
    sections = [*chain(*sections_by_experiment.values()), health_section]
    settings_section = build_settings_section(curves)
    file_descriptions = {
        file: description
        for file, description in results.output_rules.linked_files.items()
        if (results.study_directory / file).exists()
    }
    warning_findings = (
        [Finding("Were the images checked?", unverified_warning)] if unverified_warning else []
    )
    provenance_sections = [
        build_data_section(results, curves),
        build_methods_section(sections, curves),
        build_files_section(file_descriptions),
        replace(settings_section, findings=[*settings_section.findings, *warning_findings]),
    ]
    summary_sections = [health_section, *chain(*sections_by_experiment.values()), settings_section]
    verdicts = {"": _format_findings(summary_sections, headlines_only=True)}
    for name, experiment_sections in sections_by_experiment.items():
        experiment_health = build_health_section(results.curves(name), run_health_checks)
        health_sections = [experiment_health] if experiment_health.text else []
        verdicts[name] = _format_findings(
            health_sections + experiment_sections, headlines_only=False
        )
    html = render_report(results.study_directory.resolve().name, sections + provenance_sections)
    return {"report": html, "verdict": json.dumps(verdicts)}


def _format_findings(sections: Sequence[ReportSection], headlines_only: bool) -> str:
    findings = (finding for section in sections for finding in section.findings)
    return "\n\n".join(
        finding.format_text() for finding in findings if finding.is_headline or not headlines_only
    )
