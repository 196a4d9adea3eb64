"""Comparison of studies: overlaid curves, differing settings and paired differences."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, combinations, cycle, product
from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd

from rotsig.colors import BLUE, GREEN, ORANGE, PURPLE, RED, SKY_BLUE
from rotsig.errors import RotsigError, format_count
from rotsig.experiments import EXPERIMENTS
from rotsig.files import create_marked_directory, write_text_atomic
from rotsig.planning.output_rules import REPORT_FILE
from rotsig.planning.study_name import build_study_name
from rotsig.report.findings import Finding, format_percentage_points, join_with_and
from rotsig.report.grid_figure import plot_grid
from rotsig.report.metrics import MetricSpec
from rotsig.report.page import render_report
from rotsig.report.panels import Panel, Trace, get_column_titles
from rotsig.report.provenance import build_files_section, collect_settings
from rotsig.report.sections import PanelGrid, ReportSection, ReportTable
from rotsig.report.style import save_figure, use_figure_style
from rotsig.report.tables import to_escaped_csv
from rotsig.results.study_results import StudyResults, load_curves
from rotsig.settings.fields import normalize_name
from rotsig.settings.identity import compute_digest
from rotsig.settings.shared import RESULTS_DIR, AngleSweepSettings
from rotsig.statistics.angle_grid import is_nonzero_angle
from rotsig.statistics.noise import estimate_mean_over_seeds
from rotsig.store.curves import Curve

_CELL_FIELDS = "dataset", "encoder", "method", "variant", "partner"
_LINE_STYLES = [
    (BLUE, "-"),
    (RED, "--"),
    (GREEN, "-."),
    (ORANGE, ":"),
    (PURPLE, "-"),
    (SKY_BLUE, "--"),
]
_METHOD_DESCRIPTION = (
    "A curve is compared with the first study's curve of the same data set and model, on the "
    "seeds and angles that both have, without 0°. Intervals are paired by seed, and are not "
    "corrected for the number of comparisons."
)
CurvesByStudy = dict[str, Curve]  # one cell's curves by study name; the first is the reference


def compare_studies(paths: Sequence[str | PathLike], style_path: Path | None) -> tuple[Path, str]:
    """Compare each study in `paths` with the first, and write the outputs to results/compare_*.

    Returns:
        The path of the report, and its findings as plain text.
    """
    results = [StudyResults(*load_curves(path)) for path in paths]
    names = [study.study_directory.resolve().name for study in results]
    if len(set(names)) != len(names):
        names = [f"{name} ({index + 1})" for index, name in enumerate(names)]
    studies = dict(zip(names, results, strict=True))
    groups_by_experiment = {
        experiment: groups
        for experiment in EXPERIMENTS
        if (groups := _group_curves_by_cell(experiment, studies))
    }
    paired_tables = [
        table
        for experiment, groups in groups_by_experiment.items()
        for group in groups
        for table in _compute_paired_means(experiment, group)
    ]
    if not paired_tables:
        raise RotsigError(
            f"{names[0]} has no experiment, dataset and model in common with the other studies."
        )
    full_name = "_".join(["compare", *names])
    output_directory = RESULTS_DIR / build_study_name(
        [full_name if len(full_name) < 70 else f"compare_{compute_digest(names)}"]
    )
    if (output_directory / "curves").exists():
        raise RotsigError(
            f"The output directory {output_directory} contains a study. "
            "Rename it, or run this command in another directory."
        )
    create_marked_directory(output_directory)

    paired_means = pd.concat(paired_tables)
    tables = {
        "overall": _build_differences_table(paired_means, ["experiment"]),
        "differences": _build_differences_table(paired_means, ["experiment", *_CELL_FIELDS]),
        "settings": _build_settings_table(studies),
    }
    captions = ["Differences over all curves", "Differences for each curve", "Settings that differ"]
    file_descriptions = {
        f"tables/{name}.csv": caption for name, caption in zip(tables, captions, strict=True)
    }
    for file, table in zip(file_descriptions, tables.values(), strict=True):
        write_text_atomic(output_directory / file, to_escaped_csv(table))
    for experiment in EXPERIMENTS:
        for stale_figure in output_directory.glob(f"figures/{experiment}.p[nd][gf]"):
            stale_figure.unlink()
    sections = []
    for experiment, groups in groups_by_experiment.items():
        if (
            issubclass(EXPERIMENTS[experiment].settings_type, AngleSweepSettings)
            and EXPERIMENTS[experiment].results.metrics
        ):
            metrics = EXPERIMENTS[experiment].results.metrics
            grid = PanelGrid(metrics, [_build_panel(group, metrics, names) for group in groups])
            sections.append(
                ReportSection(experiment.capitalize(), "Each study's own curves.", grid=grid)
            )
            with use_figure_style(style_path):
                if figure := plot_grid(grid.panels, metrics[0]):
                    for extension in ("png", "pdf"):
                        file = f"figures/{experiment}.{extension}"
                        save_figure(figure, output_directory / file)
                        file_descriptions[file] = f"{metrics[0].title} in each study"
    findings = [
        _build_settings_finding(tables["settings"]),
        *_build_difference_findings(tables["overall"], names[0]),
    ]
    report_tables = [
        ReportTable(caption, table, len(table) > 30)
        for caption, table in zip(captions, tables.values(), strict=True)
    ]
    protocol_summary = (
        f"The study {names[0]} was compared with {join_with_and(names[1:])}. {_METHOD_DESCRIPTION}"
    )
    sections += [
        ReportSection(
            "Differences",
            _METHOD_DESCRIPTION,
            findings,
            tables=report_tables,
            protocol_summary=protocol_summary,
        ),
        build_files_section(file_descriptions),
    ]
    report_path = output_directory / REPORT_FILE
    write_text_atomic(report_path, render_report(" against ".join(names), sections))
    return report_path, "\n\n".join(finding.format_text() for finding in findings)


def _group_curves_by_cell(
    experiment: str, studies: Mapping[str, StudyResults]
) -> list[CurvesByStudy]:
    """Group each curve of the first study with the matching curves of the other studies.

    Invalid values are masked, and curves without a match are omitted.
    """
    mask_invalid_values = EXPERIMENTS[experiment].results.mask_invalid_values
    (reference_name, reference_curves), *other_studies = (
        (name, list(map(mask_invalid_values, study.curves(experiment))))
        for name, study in studies.items()
    )
    groups = [{reference_name: curve} for curve in reference_curves]
    for name, curves in other_studies:
        for index, curve in _match_curves(reference_curves, curves):
            groups[index][name] = curve
    return [group for group in groups if len(group) > 1]


def _match_curves(
    reference_curves: Sequence[Curve], other_curves: Sequence[Curve]
) -> list[tuple[int, Curve]]:
    """Return (index in `reference_curves`, other curve) for curves with equal `_CELL_FIELDS`.

    If none match, the studies differ in the dataset, encoder or method itself. As few of these
    fields as possible are then ignored, provided that the rest identify each study's curves.
    """
    for ignored_fields in chain(*(combinations(_CELL_FIELDS[:3], count) for count in range(4))):
        fields = [field for field in _CELL_FIELDS if field not in ignored_fields]
        reference_indices, other_indices = (
            {
                tuple(normalize_name(getattr(curve.provenance, field)) for field in fields): index
                for index, curve in enumerate(curves)
            }
            for curves in (reference_curves, other_curves)
        )
        if (
            len(reference_indices) == len(reference_curves)
            and len(other_indices) == len(other_curves)
            and reference_indices.keys() & other_indices.keys()
        ):
            return [
                (index, other_curves[other_indices[key]])
                for key, index in reference_indices.items()
                if key in other_indices
            ]
    return []


def _compute_paired_means(experiment: str, group: CurvesByStudy) -> Iterator[pd.DataFrame]:
    """Yield a table with one row per seed, for each metric of each non-reference study.

    Its columns `value` and `reference` are the two curves' means over the angles at which both
    have a value, or NaN if there are none. In an angle sweep, 0° is excluded.
    """
    (_, reference_curve), *other_curves = group.items()
    definition = EXPERIMENTS[experiment]
    cell_columns = {"experiment": experiment} | {
        field: getattr(reference_curve.provenance, field) for field in _CELL_FIELDS
    }
    for (study_name, curve), metric in product(other_curves, definition.results.metrics):
        if not (reference_curve.has_metrics(metric.name) and curve.has_metrics(metric.name)):
            continue
        seeds = np.union1d(reference_curve.seed, curve.seed)
        angles = np.union1d(reference_curve.angle, curve.angle)
        value_grids = np.array(
            [
                source.reindex_metric(metric.name, seeds, angles)
                for source in (curve, reference_curve)
            ]
        )
        excluded = np.isnan(value_grids).any(axis=0)
        excluded |= ~is_nonzero_angle(angles) & issubclass(
            definition.settings_type, AngleSweepSettings
        )
        means, reference_means = (
            np.ma.masked_array(grid, excluded).mean(axis=1).filled(np.nan) for grid in value_grids
        )
        key_columns = cell_columns | {"metric": metric.name, "study": study_name}
        yield pd.DataFrame(
            key_columns | {"seed": seeds, "value": means, "reference": reference_means}
        )


def _build_differences_table(paired_means: pd.DataFrame, group_columns: list[str]) -> pd.DataFrame:
    """Estimate the difference from the reference, paired by seed, with its confidence interval.

    The table has one row for each combination of `group_columns`, metric and study.
    """
    rows = []
    key_columns = [*group_columns, "metric", "study"]
    for key_values, group in paired_means.groupby(key_columns, sort=False):
        by_seed = group.dropna().groupby("seed")[["value", "reference"]].mean()
        row: dict[str, object] = dict(zip(key_columns, key_values, strict=True))
        row |= {"seeds": len(by_seed)}
        row |= {"mean": by_seed.value.mean(), "reference_mean": by_seed.reference.mean()}
        difference = estimate_mean_over_seeds((by_seed.value - by_seed.reference).to_numpy())
        rows.append(row | difference.to_columns("difference"))
    return pd.DataFrame(rows)


def _build_settings_table(studies: Mapping[str, StudyResults]) -> pd.DataFrame:
    """Tabulate the settings that differ, for the experiments that two or more `studies` ran."""
    settings_by_study = [collect_settings(study.all_curves) for study in studies.values()]
    experiments_by_study = [
        {experiment for experiment, _ in settings} for settings in settings_by_study
    ]
    rows = [
        (*key, *values)
        for key in dict.fromkeys(chain(*settings_by_study))
        if sum(key[0] in experiments for experiments in experiments_by_study) > 1
        and len(set(values := [settings.get(key, "not set") for settings in settings_by_study])) > 1
    ]
    return pd.DataFrame(
        rows, columns=["experiment", "setting", *(f"in {name}" for name in studies)]
    )


def _build_panel(
    group: CurvesByStudy, metrics: Sequence[MetricSpec], study_names: Sequence[str]
) -> Panel:
    """Return a panel that overlays the curves in `group`, styled by index in `study_names`."""
    styles = dict(zip(study_names, cycle(_LINE_STYLES)))
    traces_by_metric = {
        metric.name: [
            Trace(study_name, curve.angle, curve.seed, curve[metric.name], *styles[study_name])
            for study_name, curve in group.items()
            if curve.has_metrics(metric.name)
        ]
        for metric in metrics
    }
    reference_curve = next(iter(group.values()))
    return Panel(
        reference_curve.provenance.dataset,
        get_column_titles(reference_curve),
        {name: traces for name, traces in traces_by_metric.items() if traces},
    )


def _build_settings_finding(settings: pd.DataFrame) -> Finding:
    """Return the finding that lists the rows of `_build_settings_table`."""
    rows = settings.itertuples(index=False)
    details = [
        f"{experiment}, {key}: {join_with_and(map('{} {}'.format, values, settings.columns[2:]))}"
        for experiment, key, *values in rows
    ]
    answer = f"{format_count(len(details), 'setting')}:" if details else "None of their settings."
    return Finding("What differs?", answer, details, is_headline=True)


def _build_difference_findings(differences: pd.DataFrame, reference_name: str) -> Iterator[Finding]:
    """Yield a finding per experiment and study: whether each metric differs from the reference."""
    for (experiment, study_name), rows in differences.groupby(["experiment", "study"], sort=False):
        titles = {metric.name: metric.title for metric in EXPERIMENTS[experiment].results.metrics}
        details = []
        # The losses of different methods have no common scale.
        for row in rows[rows.metric != "loss"].itertuples():
            if not row.seeds:
                details.append(f"{titles[row.metric]}: they share no seed and angle.")
                continue
            is_significant = row.difference_low > 0 or row.difference_high < 0
            conclusion = (
                "one seed cannot tell"
                if row.seeds == 1
                else f"{'beyond' if is_significant else 'within'} the noise"
            )
            means = f"{row.mean:.3f} against {row.reference_mean:.3f}"
            difference = format_percentage_points(row, "difference")
            details.append(f"{titles[row.metric]}: {means}, {difference}; {conclusion}.")
        question = f"In {experiment}, how does {study_name} differ from {reference_name}?"
        yield Finding(
            question, "Brackets hold 95% intervals over seeds.", details, is_headline=True
        )
