"""The segmentation experiment's health checks and report section."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from rotsig.errors import format_count
from rotsig.experiments.pretraining_health import check_pretraining_health
from rotsig.experiments.pretraining_report import (
    collect_references,
    compute_means_by_seed,
    describe_pretraining,
    describe_rotation,
    format_baseline_comparison,
    format_pretraining_length,
    load_mean_losses,
)
from rotsig.experiments.segmentation import DICE_METRICS, EXAMPLE_ANGLE, SEGMENTATION
from rotsig.experiments.segmentation.figures import plot_example_predictions
from rotsig.report.findings import Finding, format_cell_name, get_start_encoder_title, join_with_and
from rotsig.report.health import HealthCheck, HealthProblem
from rotsig.report.panels import add_undeclared_metrics, build_panels
from rotsig.report.provenance import (
    PAPER_A_CITATION,
    describe_datasets,
    describe_scale,
    describe_seeds,
    describe_split,
)
from rotsig.report.results import ReportResultsView
from rotsig.report.sections import PanelGrid, PlaceholderImage, ReportSection, ReportTable
from rotsig.store.curves import Curve

_NO_BETTER_THAN_MEAN_MASK = HealthProblem(
    "no better than the mean mask",
    "A U-Net did no better than always drawing the average mask in {}, so its Dice says little "
    "about the encoder.",
)
_PROTOCOL_SUMMARY = (
    "Encoders were pretrained to treat an image and its rotation alike, once for each angle. A "
    "network built on each (a U-Net) then learned to draw the masks."
)
_SECTION_TEXT = (
    "At each angle the encoder is pretrained with MoCo v2. A U-Net built on it is scored against "
    "the masks, and so is a map of the pixels that it heeds (its saliency)."
)


def check_health(curve: Curve) -> Iterator[HealthCheck]:
    """Yield the pretraining checks, then checks that each U-Net beats the mean training mask."""
    yield from check_pretraining_health(curve)
    baseline = curve["dice_mean_mask"]
    # The "dice_imagenet" U-Net is trained once per seed, so only its first angle is checked.
    for metric, angle_slice in [("dice", slice(None)), ("dice_imagenet", slice(1))]:
        value = np.full_like(baseline, np.nan)
        value[:, angle_slice] = curve[metric][:, angle_slice]
        yield HealthCheck(_NO_BETTER_THAN_MEAN_MASK, metric, value, baseline, value <= baseline)


def build_sections(results: ReportResultsView) -> list[ReportSection]:
    """Return the segmentation report section: Dice curves, examples and the comparison with HoG."""
    curves, table = results.curves("segmentation"), results.table("shortcut")
    start_title = get_start_encoder_title(curve.provenance.weights for curve in curves)
    metrics = add_undeclared_metrics(SEGMENTATION.results.metrics, curves)
    panels = [
        replace(panel, losses=load_mean_losses(results, curve, len(curves)))
        for panel, curve in zip(build_panels(curves, metrics), curves, strict=True)
    ]
    column_titles = {
        "mean": "mean Dice",
        "imagenet": start_title,
        "mean_mask": "the average mask",
        "correlation": "HoG correlation",
        "low": "HoG correlation_low",
        "high": "HoG correlation_high",
    }
    table["readout"] = table.readout.map(lambda name: DICE_METRICS[name].title)
    caption = f"Predictions after pretraining at {EXAMPLE_ANGLE}°"
    return [
        ReportSection(
            "Segmentation",
            _SECTION_TEXT,
            [*_build_dice_findings(curves, start_title), *_build_shortcut_findings(table)],
            results.resolve_private_image(
                caption, "predictions", plot_example_predictions(results)
            ),
            [
                ReportTable(
                    "Each curve",
                    table.drop(columns="reason").rename(columns=column_titles),
                    len(table) > 8,
                )
            ],
            PanelGrid(metrics, panels),
            protocol_summary=_PROTOCOL_SUMMARY,
            example_pairs=[
                ("An image and its rotation", PlaceholderImage(), PlaceholderImage(angle=45))
            ],
            scale_summary=(
                f"{describe_scale(curves)}; each pretraining took "
                f"{format_pretraining_length(curves)}."
            ),
            methods_text=_describe_methods(curves),
            references=[PAPER_A_CITATION, *collect_references(curves)],
        )
    ]


def _build_dice_findings(curves: Sequence[Curve], start_title: str) -> list[Finding]:
    """Return the headline that compares mean Dice with its baselines, or [] without values."""
    if (means := compute_means_by_seed(curves, "dice", "dice_imagenet")).empty:
        return []
    mean_mask_dice = compute_means_by_seed(curves, "dice", "dice_mean_mask").start.mean()
    answer = (
        f"The U-Nets' overlap with the true masks (Dice) averages {means.value.mean():.0%}"
        f"{format_baseline_comparison(means, start_title)}. Always drawing the average mask "
        f"scores {mean_mask_dice:.0%}."
    )
    return [Finding("Does pretraining help segmentation?", answer, is_headline=True)]


def _build_shortcut_findings(table: pd.DataFrame) -> list[Finding]:
    """Return a finding that summarizes the verdicts in the shortcut `table`."""
    verdict_counts = table.verdict.value_counts()
    verdict_templates = {
        "explains": "HoG accuracy follows {} closely",
        "does not explain": "HoG does not explain {}",
        "cannot tell": "the data cannot tell for {}",
    }
    clauses = [
        template.format(verdict_counts[verdict])
        for verdict, template in verdict_templates.items()
        if verdict in verdict_counts
    ]
    details = []
    for (verdict, reason), rows in table.groupby(["verdict", "reason"]):
        names = [f"{format_cell_name(row)} ({row.readout})" for row in rows.itertuples()]
        details.append(f"{str(verdict).capitalize()}, as {reason}: {join_with_and(names, 4)}.")
    question = "Is segmentation better or worse at angles where edges (HoG) give the rotation away?"
    answer = f"Of {format_count(len(table), 'curve')}, {'; '.join(clauses)}."
    return [Finding(question, answer, details)]


def _describe_methods(curves: Sequence[Curve]) -> str:
    """Return the Methods paragraph on data, pretraining, fine-tuning and saliency maps."""
    finetune, saliency = (curves[0].provenance.settings[key] for key in ("finetune", "saliency"))
    sentences = [
        "For segmentation, we followed Yan et al. (2025).",
        describe_datasets(curves),
        describe_split(
            curves, "The images were split 70/10/20 for training, validation and testing."
        ),
        describe_rotation(curves),
        describe_pretraining(curves),
        f"A U-Net on each encoder was fine-tuned with Adam at {finetune['learning_rate']:g} and a "
        f"soft Dice loss for up to {format_count(finetune['epochs'], 'epoch')}, with early "
        f"stopping. Saliency maps (SmoothGrad, {format_count(saliency['samples'], 'sample')}) were "
        "cut at the mean area of the training masks. Both were scored by the mean Dice of the test "
        "images.",
        describe_seeds(curves),
    ]
    return " ".join(sentences)
