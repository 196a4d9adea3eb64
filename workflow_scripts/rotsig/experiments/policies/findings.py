"""The report's findings on rotation policies, generated from the advice table."""

from typing import NamedTuple, Protocol, cast

import pandas as pd

from rotsig.errors import format_count
from rotsig.experiments.policies.torchvision_code import format_torchvision_code
from rotsig.report.findings import (
    Finding,
    format_cell_name,
    format_percentage_points,
    get_start_encoder_title,
    join_with_and,
    to_sentence_case,
)
from rotsig.settings.policies import NO_ROTATION, AugmentationConfig, RotationPolicy
from rotsig.store.curves import Curve


class TaskDescription(NamedTuple):
    """The report's wording for a downstream metric and for its constant baseline."""

    title: str
    definition: str
    guess_description: str


TASK_DESCRIPTIONS = {
    "class_accuracy": TaskDescription(
        "class accuracy",
        "the share of test images whose most similar training image is of their class",
        "always naming the commonest class",
    ),
    "dice": TaskDescription(
        "Dice",
        "the overlap of the true mask with that of a segmentation network built on the encoder",
        "always drawing the average mask",
    ),
}


class AdviceRow(Protocol):
    """The columns of tables/advice.csv that are read by name, as attributes of one row."""

    rotation: str
    metric: str
    mean: float
    start: float
    guess: float
    recommended: bool
    gain_over_start_low: float
    gain_over_start_high: float
    gain_over_none: float
    gain_over_none_low: float
    gain_over_none_high: float
    gain_over_best_high: float


def list_rows(advice_table: pd.DataFrame) -> list[AdviceRow]:
    """Return the rows of `advice_table` as named tuples."""
    return cast("list[AdviceRow]", list(advice_table.itertuples()))


def get_row_policy_title(row: AdviceRow) -> str:
    return RotationPolicy.from_name(row.rotation).title


def build_policy_findings(curve: Curve, advice_table: pd.DataFrame) -> list[Finding]:
    """Return the findings on whether to pretrain on `curve`'s dataset, and with which policy.

    `advice_table` holds only the rows of `curve`.
    """
    question = f"Should you pretrain on {format_cell_name(curve.provenance)}?"
    rows = list_rows(advice_table.dropna(subset="mean"))
    if not rows:
        return [Finding(question, "Cannot tell: no policy gave a score with every seed.")]
    best = max(rows, key=lambda row: row.mean)
    recommended = next((row for row in rows if row.recommended), None)
    start_title = get_start_encoder_title([curve.provenance.weights])
    findings = [
        Finding(
            question, _describe_verdict(rows, best, recommended, start_title), is_headline=True
        ),
        Finding(
            "How sure is that?",
            _describe_evidence(curve, best, start_title),
            _format_score_lines(advice_table, start_title),
        ),
    ]
    if recommended:
        findings.insert(
            1,
            Finding(
                "How much rotation?", _describe_recommendation(rows, recommended), is_headline=True
            ),
        )
        findings.append(_build_usage_finding(curve, recommended))
    return findings


def _describe_verdict(
    rows: list[AdviceRow], best: AdviceRow, recommended: AdviceRow | None, start_title: str
) -> str:
    """Return the report's answer to whether pretraining is worthwhile.

    `best` is the row with the highest mean score; `start_title` names the starting encoder.
    """
    task = TASK_DESCRIPTIONS[best.metric]
    if recommended:
        return (
            f"Yes. Pretraining with {get_row_policy_title(recommended)} raises {task.title} from "
            f"{recommended.start:.1%} for {start_title} to {recommended.mean:.1%}, a gain of "
            f"{format_percentage_points(recommended, 'gain_over_start')}."
        )
    if max(best.mean, best.start) <= best.guess:
        return (
            f"Nothing is recommended. No encoder does better than {task.guess_description}, which "
            f"scores {best.guess:.1%}. Check that the labels or masks belong to these images, and "
            "that the images still show what matters at this size; 'rotsig inspect' draws them."
        )
    best_summary = (
        f"The best policy, {get_row_policy_title(best)}, takes {task.title} from {best.start:.1%} "
        f"to {best.mean:.1%}, a change of {format_percentage_points(best, 'gain_over_start')}."
    )
    if pd.isna(best.gain_over_start_low):
        return f"One seed cannot tell, so run at least three. {best_summary}"
    if all(row.gain_over_start_high < 0 for row in rows):
        return f"No. Keep {start_title}: every policy makes it worse. {best_summary}"
    return (
        f"Not on this evidence. Keep {start_title}: no policy clearly beats it. {best_summary} "
        "A smaller gain, or one from longer training, is not ruled out."
    )


def _describe_recommendation(rows: list[AdviceRow], recommended: AdviceRow) -> str:
    """Return text that names the recommended policy, the harmful ones and those tied for best."""
    sentences = [f"Use {get_row_policy_title(recommended)}."]
    if recommended.gain_over_none_low > 0:
        gain = format_percentage_points(recommended, "gain_over_none")
        sentences += [f"It beats no rotation by {gain}."]
    elif recommended.rotation == str(NO_ROTATION):
        sentences += ["None of the rotations clearly improves on it."] * (len(rows) > 1)
    elif pd.notna(recommended.gain_over_none):
        gain = format_percentage_points(recommended, "gain_over_none")
        sentences += [f"Its lead over no rotation, {gain}, may be noise."]
    harmful_rows = [row for row in rows if row.gain_over_none_high < 0]
    if harmful_rows:
        descriptions = (
            f"{get_row_policy_title(row)} ({100 * row.gain_over_none:+.1f} points)"
            for row in harmful_rows
        )
        sentences += [f"These are clearly worse than no rotation: {join_with_and(descriptions)}."]
    no_rotation_rows = [row for row in rows if row.rotation == str(NO_ROTATION)]
    inferior_rows = harmful_rows + no_rotation_rows * (recommended.gain_over_none_low > 0)
    tied_rows = [row for row in rows if row.gain_over_best_high >= 0 and row not in inferior_rows]
    if len(tied_rows) > 1:
        titles = "; ".join(map(get_row_policy_title, tied_rows))
        sentences += [f"These policies cannot be told apart: {titles}."]
    return " ".join(sentences)


def _describe_evidence(curve: Curve, best: AdviceRow, start_title: str) -> str:
    """Return text that states the metric, the sample sizes and what the intervals cover."""
    task, provenance = TASK_DESCRIPTIONS[best.metric], curve.provenance
    image_size = provenance.settings["image_size"]
    text = f"The score is {task.title}: {task.definition}. Each policy ran with "
    text += f"{format_count(len(curve.seed), 'seed')} on images of {image_size} px"
    if provenance.data.summary and provenance.data.summary.splits:
        split = provenance.data.summary.splits[0]
        text += f", training on {split.train:,} and testing on {split.test:,} others"
    return (
        f"{text}. Brackets hold 95% intervals, which allow for the seeds, the finite test set, and "
        f"having picked the best policy. Changes are from {start_title}."
    )


def _format_score_lines(advice_table: pd.DataFrame, start_title: str) -> list[str]:
    """Return a line with the score of the constant baseline, starting encoder and each policy."""
    first_row = advice_table.iloc[0]
    guess_title = to_sentence_case(TASK_DESCRIPTIONS[first_row.metric].guess_description)
    lines = [f"{guess_title}: {first_row.guess:.1%}"]
    lines += [f"{to_sentence_case(start_title)}: {first_row.start:.1%}"]
    for row in list_rows(advice_table):
        score = f"{row.mean:.1%}, {format_percentage_points(row, 'gain_over_start')}"
        policy_title = to_sentence_case(get_row_policy_title(row))
        lines.append(f"{policy_title}: {score if pd.notna(row.mean) else 'failed'}")
    return lines


def _build_usage_finding(curve: Curve, recommended: AdviceRow) -> Finding:
    """Return the finding on how to use the recommended policy, with its torchvision code."""
    settings = curve.provenance.settings
    augment, image_size = AugmentationConfig(**settings["augment"]), settings["image_size"]
    return Finding(
        "What next?",
        "'rotsig export', given the same images, trains this encoder on all that your split does "
        "not hold out, and saves it. In your own training, make each of an image's two views like "
        "this:",
        code=format_torchvision_code(
            RotationPolicy.from_name(recommended.rotation), augment, image_size
        ),
    )
