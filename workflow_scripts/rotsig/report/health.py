"""Health checks of training runs, as a table and as the report's first finding."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from rotsig.errors import format_count, format_list
from rotsig.report.findings import Finding, format_cell_name
from rotsig.report.sections import ReportSection, ReportTable
from rotsig.statistics.noise import estimate_mean_over_seeds
from rotsig.store.curves import Curve

HEALTH_SECTION_TITLE = "Health"
_QUESTION = "Did the training work?"
_TABLE_COLUMNS = (
    *("experiment", "dataset", "encoder", "method", "variant"),
    *("problem", "metric", "failed", "trainings", "value", "baseline"),
    *("change", "change_low", "change_high"),
)


class HealthProblem(NamedTuple):
    """A way in which training can fail.

    Attributes:
        name: The value of the health table's "problem" column.
        message_template: Text with {} for the number of affected curves. Its first clause must be
            a complete sentence, because the headline shows only that clause.
        rank: Sort key in the report; the lowest comes first.
    """

    name: str
    message_template: str
    rank: int = 5


@dataclass(frozen=True)
class HealthCheck:
    """The result of comparing one metric of a curve with its baseline. Arrays are (seeds, angles).

    Attributes:
        value: The metric, with NaN where there is no training run to check.
        failed: True where the run has `problem`.
        title: The metric's name in the report. Set only if `baseline` is its value before training.
    """

    problem: HealthProblem
    metric: str
    value: NDArray
    baseline: NDArray
    failed: NDArray[np.bool_]
    title: str = ""


HealthCheckFunction = Callable[[Curve], Iterable[HealthCheck]]
_MISSING_BASELINE = HealthProblem(
    "not judged",
    "Training could not be judged in {}, stored without a baseline. Run the study where its images "
    "are to add one.",
    rank=9,
)


def build_missing_baseline_check(curve: Curve, metric: str) -> HealthCheck:
    """Return a check that flags every finite value of `metric` as having no stored baseline."""
    value = curve[metric]
    return HealthCheck(_MISSING_BASELINE, metric, value, value * np.nan, np.isfinite(value))


def build_health_table(curves: Sequence[Curve], get_checks: HealthCheckFunction) -> pd.DataFrame:
    """Return one row per curve and failed check.

    "value" and "baseline" are means over the failed runs. "change" is their mean difference over
    all of the curve's runs, with its confidence interval over seeds.
    """
    return _build_failure_table(_collect_failures(curves, get_checks))


def _build_failure_table(failures: Sequence[tuple[Curve, HealthCheck]]) -> pd.DataFrame:
    """Return the health table, in which row i describes `failures[i]`."""
    rows = []
    for curve, check in failures:
        provenance, failed = curve.provenance, check.failed
        seed_changes = np.ma.masked_invalid(check.value - check.baseline).mean(axis=1).compressed()
        rows.append(
            (
                provenance.experiment,
                provenance.dataset,
                provenance.encoder,
                provenance.method,
                provenance.variant,
                check.problem.name,
                check.metric,
                failed.sum(),
                np.isfinite(check.value).sum(),
                check.value[failed].mean(),
                check.baseline[failed].mean(),
                *estimate_mean_over_seeds(seed_changes),
            )
        )
    return pd.DataFrame(rows, columns=list(_TABLE_COLUMNS))


def _collect_failures(
    curves: Sequence[Curve], get_checks: HealthCheckFunction
) -> list[tuple[Curve, HealthCheck]]:
    """Return each check that at least one run failed, paired with its curve."""
    return [(curve, check) for curve in curves for check in get_checks(curve) if check.failed.any()]


def build_health_section(curves: Sequence[Curve], get_checks: HealthCheckFunction) -> ReportSection:
    """Return the report section that lists failed checks and gaps.

    If there are none, the section has only a headline finding, or no content if no check applies.
    """
    table = _build_failure_table(failures := _collect_failures(curves, get_checks))
    problems = {check.problem for _, check in failures}
    messages, details = [], []
    for problem in sorted(problems, key=lambda problem: (problem.rank, problem.name)):
        rows = table[table.problem == problem.name]
        curve_count = len({id(failures[index][0]) for index in rows.index})
        worst_first = rows.sort_values("change")
        messages.append(problem.message_template.format(format_count(curve_count, "curve")))
        metric_title = failures[worst_first.index[0]][1].title
        details.append(
            messages[-1]
            + _describe_significance(rows, metric_title)
            + _describe_worst_case(worst_first.iloc[0], metric_title, len(rows))
        )
    # A gap starts with its seed and angle, which identify one training run.
    if gap_count := sum(len({gap[:2] for gap in curve.provenance.gaps}) for curve in curves):
        messages.append(f"{format_count(gap_count, 'training')} gave no number, which left a gap.")
    if not messages:
        has_checks = any(True for curve in curves for _ in get_checks(curve))
        answer = "Yes. Every training passed its checks, and none diverged."
        return ReportSection(
            HEALTH_SECTION_TITLE,
            findings=[Finding(_QUESTION, answer, is_headline=True)] * has_checks,
        )
    first_clauses = [re.split(r"[:,.] ", message)[0].rstrip(".") + "." for message in messages]
    is_inconclusive = not gap_count and all(
        check.problem is _MISSING_BASELINE for _, check in failures
    )
    verdict = (
        "That is not known everywhere."
        if is_inconclusive
        else "Not everywhere, so read the rest with care."
    )
    answer = " ".join([verdict, *first_clauses])
    findings = [Finding(_QUESTION, answer, is_headline=True)]
    findings += [Finding("What went wrong?", "", details)] * bool(details)
    table_text = (
        "'Value' and 'Baseline' are means over the trainings that failed. 'Change' is the mean "
        "difference over all of the curve's trainings, with its 95% interval over seeds."
    )
    display_table = table.rename(columns={"failed": "not judged"}) if is_inconclusive else table
    tables = [
        ReportTable(
            "Each problem", display_table, len(table) > 8, table_text * (not is_inconclusive)
        ),
        _build_gap_table(curves),
    ]
    section_text = "Each training is set beside chance or beside doing nothing."
    return ReportSection(HEALTH_SECTION_TITLE, section_text, findings, tables=tables)


def _build_gap_table(curves: Sequence[Curve]) -> ReportTable:
    """Return a table of gaps, with one row per curve, metric group and reason."""
    rows = []
    for curve in (curve for curve in curves if curve.provenance.gaps):
        gaps = pd.DataFrame(curve.provenance.gaps, columns=["seed", "angle", "part", "reason"])
        for (part, reason), group in gaps.groupby(["part", "reason"]):
            angles_text = format_list([f"{angle:g}" for angle in group.angle.unique()], 6)
            rows.append((format_cell_name(curve.provenance), part, reason, len(group), angles_text))
    table = pd.DataFrame(rows, columns=["curve", "part", "reason", "points", "angles"])
    return ReportTable("Gaps: trainings that gave no number", table)


def _describe_significance(rows: pd.DataFrame, metric_title: str) -> str:
    """Return a sentence on how many health table `rows` show a decrease beyond seed noise.

    Return "" if `metric_title` is empty or the change in any row is not negative.
    """
    if not metric_title or (rows.change >= 0).any():
        return ""
    if rows.change_high.isna().all():
        return " One seed cannot tell this from noise."
    return f" The fall is beyond the noise between seeds in {(rows.change_high < 0).sum()} of them."


def _describe_worst_case(row: pd.Series, metric_title: str, case_count: int) -> str:
    """Return a sentence on `row`, the worst of `case_count` rows, or "" if it has no baseline."""
    if pd.isna(row.baseline):
        return ""
    scores = (
        f"{metric_title} went from {row.baseline:.2f} to {row.value:.2f}"
        if metric_title
        else f"{row.value:.2g} against {row.baseline:.2g}"
    )
    failed_runs = f"{row.failed} of {format_count(int(row.trainings), 'training')}"
    prefix = "The worst is" if case_count > 1 else "That is"
    return f" {prefix} {format_cell_name(row)}, in {failed_runs}: {scores}."
