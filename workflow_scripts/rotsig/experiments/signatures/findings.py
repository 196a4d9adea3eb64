"""The findings of the signature experiment, as sentences computed from its tables."""

from collections.abc import Collection, Sequence
from typing import Any, Protocol

import pandas as pd

from rotsig.controls import CONTROLS
from rotsig.errors import format_count
from rotsig.experiments.pretraining_report import compute_means_by_seed, format_baseline_comparison
from rotsig.report.findings import (
    Finding,
    format_cell_name,
    format_percentage_points,
    get_start_encoder_title,
    join_with_and,
    substitute_start_encoder,
)
from rotsig.statistics.harmonics import MIN_HARMONIC_ANGLE_COUNT
from rotsig.statistics.noise import ALPHA
from rotsig.store.curves import Curve

_VERDICT_PHRASES = {
    "removes": "vanishes",
    "keeps": "stays",
    "reverses": "is reversed",
    "weakens": "is weaker",
    "cannot tell": "may or may not stay",
}


class TableRow(Protocol):
    """A row from `DataFrame.itertuples`, with one attribute per column."""

    def __getattr__(self, column: str, /) -> Any: ...


def build_signature_findings(
    curves: Sequence[Curve], responses: pd.DataFrame, controls: pd.DataFrame
) -> list[Finding]:
    """Return the findings in report order, from the `responses` and `controls` tables."""
    weights_names = {curve.provenance.weights for curve in curves}
    findings = [
        _build_response_finding(responses),
        *_build_cause_findings(controls, weights_names),
        *_build_mean_score_findings(curves, get_start_encoder_title(weights_names)),
    ]
    findings += [
        *_build_dataset_findings(responses),
        _build_period_finding(responses),
        *_build_control_findings(controls, weights_names),
    ]
    if "best_angle" in responses:
        findings.append(
            _build_best_angle_finding(responses.dropna(subset="best_angle"), weights_names)
        )
    return findings


def get_baseline_titles(weights_names: Collection[str]) -> dict[str, str]:
    """Map each best-angle gain column of the responses table to the title of its baseline."""
    return {
        "gain_over_none": "no rotation (0°)",
        "gain_over_start": get_start_encoder_title(weights_names),
    }


def _format_count_of_curves(count: int, table: pd.DataFrame) -> str:
    """Return text such as '3 of 8 curves', where `table` has one row per curve."""
    return f"{count} of {format_count(len(table), 'curve')}"


def _build_response_finding(responses: pd.DataFrame) -> Finding:
    """Return the headline finding on whether pair accuracy depends on the angle."""
    if responses.seeds.max() == 1:
        answer = (
            "One seed cannot tell. With no repeat to show the noise, nothing here proves that a "
            "peak, a period or a best angle is real; that takes two seeds, and three are better."
        )
        if responses.period.notna().any():
            answer += f" The strongest rise and fall repeats {_format_periods(responses, 2)}."
    elif responses.p_value.isna().all():
        answer = "Cannot tell: no curve has two angles besides 0° with a result from every seed."
    elif not responses.responds.any():
        answer = (
            f"Not clearly. In {format_count(len(responses), 'curve')}, pair accuracy changes no "
            "more with the angle than between repeats. A smaller effect is not ruled out."
        )
    else:
        answer = (
            f"Yes. In {_format_count_of_curves(responses.responds.sum(), responses)}, pair "
            "accuracy changes with the angle by more than it does between repeats, typically over "
            f"{100 * responses['range'][responses.responds].median():.0f} points."
        )
        if responses.periodic.any():
            answer += (
                " A separate test for repeating patterns finds one "
                f"{_format_periods(responses[responses.periodic], 2)}."
            )
    return Finding("Does the angle matter?", answer, is_headline=True)


def _build_cause_findings(controls: pd.DataFrame, weights_names: Collection[str]) -> list[Finding]:
    """Return at most one headline finding that names the controls that remove a pattern.

    If none does, it names those that weaken or reverse it, or else those that keep it.
    """
    for verdicts in (["removes"], ["weakens", "reverses"], ["keeps"]) if len(controls) else []:
        sentences, matching_rows = [], controls[controls.verdict.isin(verdicts)]
        for (name, verdict), rows in matching_rows.groupby(["control", "verdict"], sort=False):
            control = CONTROLS[name]
            conclusions = dict.fromkeys(["removes", "reverses"], control.conclusion_if_removed)
            conclusion = (conclusions | {"keeps": control.conclusion_if_kept}).get(verdict)
            dataset_clause = f" for {join_with_and(rows.dataset, 3)}" * (
                controls.dataset.nunique() > 1
            )
            condition = substitute_start_encoder(control.condition, weights_names)
            text = f"{condition}, the pattern {_VERDICT_PHRASES[verdict]}"
            sentences.append(text + dataset_clause + (f", so {conclusion}." if conclusion else "."))
        if sentences:
            return [Finding("Why?", " ".join(sentences[:3]), is_headline=True)]
    return []


def _build_mean_score_findings(curves: Sequence[Curve], start_encoder_title: str) -> list[Finding]:
    """Return at most one headline finding with the mean accuracies and their baselines."""
    sentences = []
    for metric, title in [
        ("accuracy", "Pair accuracy, where chance is 50%,"),
        ("class_accuracy", "Class accuracy, for naming what an image shows,"),
    ]:
        if (means := compute_means_by_seed(curves, metric, f"{metric}_start")).empty:
            continue
        sentences.append(
            f"{title} averages {means.value.mean():.0%}"
            f"{format_baseline_comparison(means, start_encoder_title)}."
        )
    return [Finding("How high are the scores?", " ".join(sentences), is_headline=True)] * bool(
        sentences
    )


def _build_dataset_findings(responses: pd.DataFrame) -> list[Finding]:
    """Return a finding that counts each dataset's responding curves, if any curve responds."""
    details = []
    for dataset, rows in responses.groupby("dataset", sort=False):
        responding = rows[rows.responds]
        effect_size_text = (
            f" In the median one, accuracy spans {100 * responding['range'].median():.1f} points, "
            f"and the angle accounts for {responding.angle_share.median():.0%} of its variance."
            if len(responding)
            else ""
        )
        details.append(
            f"{dataset}: {_format_count_of_curves(len(responding), rows)}.{effect_size_text}"
        )
    return [Finding("Where does the angle matter?", "", details)] * bool(responses.responds.any())


def _build_period_finding(responses: pd.DataFrame) -> Finding:
    """Return the finding on whether the curves are periodic in the angle."""
    question = "Does the pattern repeat round the circle?"
    if responses.period.isna().all():
        return Finding(
            question,
            f"Cannot tell: that needs {MIN_HARMONIC_ANGLE_COUNT} angles besides 0°, all round the "
            "circle and at most 90° apart.",
        )
    strongest_text = f"The strongest rise and fall repeats {_format_periods(responses)}."
    if responses.seeds.max() == 1:
        return Finding(question, f"One seed cannot tell. {strongest_text}")
    if (periodic := responses[responses.periodic]).empty:
        return Finding(question, f"Not beyond the noise between seeds. {strongest_text}")
    by_dataset = periodic.groupby("dataset", sort=False)
    details = [f"{name}: {_format_periods(rows)}." for name, rows in by_dataset]
    count_text = _format_count_of_curves(len(periodic), responses)
    answer = f"Yes, beyond the noise between seeds in {count_text}."
    return Finding(question, answer, details)


def _format_periods(responses: pd.DataFrame, max_count: int = 4) -> str:
    """List the `max_count` most frequent dominant periods, with the number of curves of each."""
    counts = responses.period.value_counts().head(max_count).items()
    return join_with_and(
        f"every {period:.4g}° in {format_count(count, 'curve')}" for period, count in counts
    )


def _build_control_findings(
    controls: pd.DataFrame, weights_names: Collection[str]
) -> list[Finding]:
    """Return one finding per control, with one line of detail per dataset."""
    introduction = (
        "A control repeats the measurement with one thing changed. Each data set's curves are "
        "averaged. The percentage is how much of the pattern is kept: 100% is unchanged, 0% is "
        "gone, more than 100% is stronger, and less than 0% is upside down."
    )
    findings: list[Finding] = []
    for control, rows in controls.groupby("control", sort=False):
        condition = substitute_start_encoder(CONTROLS[str(control)].condition, weights_names)
        question = f"{condition}, does the pattern stay?"
        answer = "" if findings else introduction
        findings.append(
            Finding(question, answer, [_describe_control_result(row) for row in rows.itertuples()])
        )
    return findings


def _describe_control_result(row: TableRow) -> str:
    """Describe one row of the controls table: a control's effect on one dataset."""
    if pd.isna(row.mean):
        return f"{row.dataset}: there are too few points to tell."
    if pd.isna(row.survives):
        text = "there is no clear pattern to explain."
    else:
        interval = f" ({row.survives_low:.0%} to {row.survives_high:.0%})"
        text = f"it {_VERDICT_PHRASES[row.verdict]}, keeping {row.survives:.0%}"
        text += (
            f"{interval}."
            if pd.notna(row.survives_low)
            else ", though one seed's noise counts too."
        )
    if row.main_dip_low > 0:
        main_dip = format_percentage_points(row, "main_dip")
        text += f" The other angles beat quarter turns by {main_dip} without"
        text += f" the control, and by {format_percentage_points(row, 'dip')} with it."
    if row.verdict != "keeps" and row.p_value <= ALPHA:
        text += f" The control's accuracy does depend on the angle (p = {row.p_value:.2g})."
    return f"{row.dataset}: {text} Mean accuracy goes from {row.main_mean:.2f} to {row.mean:.2f}."


def _build_best_angle_finding(responses: pd.DataFrame, weights_names: Collection[str]) -> Finding:
    """Return the finding that compares the best angle's class accuracy with each baseline."""
    question = "Which angle is best for class accuracy?"
    baseline_titles = {
        column: title
        for column, title in get_baseline_titles(weights_names).items()
        if responses[column].notna().any()
    }
    if not baseline_titles:
        return Finding(question, "Cannot tell: add angle 0° to compare the best angle with.")
    details = []
    ranked = responses.sort_values(
        [*(f"{column}_low" for column in baseline_titles), *baseline_titles], ascending=False
    )
    for row in ranked.head(6).itertuples():
        gains = [
            f"{format_percentage_points(row, column)} over {baseline_titles[column]}"
            for column in baseline_titles
            if pd.notna(getattr(row, column))
        ]
        score_text = f"{row.best_angle:g}° scores {row.best_value:.2f}"
        details.append(f"{format_cell_name(row)}: {', '.join([score_text, *gains])}.")
    if responses.seeds.max() == 1:
        answer = "One seed cannot tell: the best of many angles always looks better than it is."
    else:
        comparisons = [
            f"{baseline_titles[column]} in "
            f"{_format_count_of_curves((responses[f'{column}_low'] > 0).sum(), responses)}"
            for column in baseline_titles
        ]
        answer = (
            f"The best angle clearly beats {', and '.join(comparisons)}. The intervals are "
            "paired by seed, and allow for having picked the best of a curve's angles."
        )
    if "gain_over_none" not in baseline_titles:
        answer += " Add angle 0° to compare with no rotation."
    answer += " To choose a rotation for your own training, use 'rotsig advise'."
    return Finding(question, answer + (" The clearest six:" if len(responses) > 6 else ""), details)
