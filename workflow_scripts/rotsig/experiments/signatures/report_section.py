"""The report's section on signatures."""

from collections.abc import Collection, Sequence
from dataclasses import replace

import pandas as pd

from rotsig.controls import CONTROLS
from rotsig.errors import format_count
from rotsig.experiments.pretraining_report import (
    collect_references,
    describe_initial_weights,
    describe_pretraining,
    describe_rotation,
    format_pretraining_length,
    load_mean_losses,
)
from rotsig.experiments.signatures import SIGNATURES
from rotsig.experiments.signatures.example_pairs import EXAMPLE_ANGLES, render_example_pairs
from rotsig.experiments.signatures.findings import (
    TableRow,
    build_signature_findings,
    get_baseline_titles,
)
from rotsig.experiments.signatures.fingerprint_section import build_fingerprint_section
from rotsig.experiments.signatures.health import mask_failed_probes
from rotsig.report.findings import (
    format_p_value,
    format_percentage_points,
    join_with_and,
    substitute_start_encoder,
)
from rotsig.report.panels import add_undeclared_metrics, build_panels
from rotsig.report.provenance import (
    PAPER_A_CITATION,
    describe_datasets,
    describe_scale,
    describe_seeds,
    describe_split,
)
from rotsig.report.results import ReportResultsView
from rotsig.report.sections import PanelGrid, PlaceholderImage, ReportImage, ReportSection
from rotsig.store.curves import Curve

_PROTOCOL_SUMMARY = (
    "An encoder, which is a network that sums an image up, was pretrained without labels to "
    "treat each image and a rotated copy of it alike. That was done afresh for each angle. A "
    "small classifier then had to tell matching pairs of unseen images from others. Its score is "
    "the pair accuracy, and that score over all angles is a curve."
)
_IMPORTED_CURVES_NOTE = (
    "These curves were read from a file, and are taken to come from this experiment."
)
_INTRODUCTION = (
    "A curve's rise and fall with the angle is its signature. At 0° both images of a matching pair "
    "are the same, so that angle is left out of every mean and test."
)
_STATISTICAL_METHODS_TEXT = (
    "Dependence on the angle was tested by a two-way analysis of variance over angles and seeds, "
    "and periods by F tests of the harmonics, each with the false discovery rate over curves "
    "held to 5%. Angle 0 was excluded."
)


def build_sections(results: ReportResultsView) -> list[ReportSection]:
    """Build the report's Signatures and Fingerprints sections."""
    curves = [mask_failed_probes(curve) for curve in results.curves("signatures")]
    responses, settings = results.table("responses"), curves[0].provenance.settings
    weights_names = {curve.provenance.weights for curve in curves}
    metrics = add_undeclared_metrics(SIGNATURES.results.metrics, curves)
    panels = [
        replace(
            panel,
            marker_label="depends on the angle" * bool(row.responds),
            details=_build_panel_details(row, len(curves), weights_names),
            losses=load_mean_losses(results, curve, len(curves)),
        )
        for panel, curve, row in zip(
            build_panels(curves, metrics), curves, responses.itertuples(), strict=True
        )
    ]
    # The example pair shows the nonzero angle that is nearest to 45 degrees.
    example_angle = min(
        curves[0].angle.tolist(), key=lambda angle: abs(angle - 45) + 360 * (not angle % 360)
    )
    # Imported curves have no settings.
    fill = settings["rotation"]["fill"] if settings else 0
    rotated_placeholder = PlaceholderImage(
        angle=example_angle, fill=128 if fill == "reflect" else fill
    )
    seed_count = int(responses.seeds.max())
    methods_sentences = [_describe_methods(curves, weights_names)] if settings else []
    section = ReportSection(
        "Signatures",
        _INTRODUCTION,
        build_signature_findings(curves, responses, results.table("controls")),
        _build_example_images(results, curves),
        grid=PanelGrid(
            metrics, panels, "Pair accuracy depends on the angle beyond the noise between seeds."
        ),
        protocol_summary=f"{_PROTOCOL_SUMMARY} {describe_initial_weights(curves)}"
        if settings
        else f"{_IMPORTED_CURVES_NOTE} {_PROTOCOL_SUMMARY}",
        example_pairs=[
            (f"Matching, at {example_angle:g}°", PlaceholderImage(), rotated_placeholder),
            ("Not matching", PlaceholderImage(), PlaceholderImage(is_alternate=True)),
        ],
        scale_summary=describe_scale(curves)
        + (f"; each pretraining took {format_pretraining_length(curves)}." if settings else "."),
        methods_text=" ".join(
            methods_sentences + [_STATISTICAL_METHODS_TEXT] * bool(seed_count > 1)
        ),
        references=[PAPER_A_CITATION, *(collect_references(curves) if settings else [])],
    )
    return [section, build_fingerprint_section(results, seed_count)]


def _build_example_images(results: ReportResultsView, curves: Sequence[Curve]) -> list[ReportImage]:
    """Return each dataset's example pairs, rendered if its images are available, else as saved."""
    images, report_images = results.load_images("signatures"), []
    for dataset, provenance in {
        curve.provenance.dataset: curve.provenance for curve in curves
    }.items():
        png = (
            render_example_pairs(images[dataset], provenance.settings["rotation"])
            if dataset in images
            else None
        )
        caption = (
            f"Two images of {dataset}, at {join_with_and(f'{angle}°' for angle in EXAMPLE_ANGLES)}"
        )
        report_images += results.resolve_private_image(caption, f"{dataset}-pairs", png)
    return report_images


def _build_panel_details(
    row: TableRow, curve_count: int, weights_names: Collection[str]
) -> dict[str, str]:
    """Return a panel's details as {title: text}, from its `row` of the responses table.

    Details whose value is NaN are omitted.
    """
    comparisons_text = f"all {format_count(curve_count, 'curve')}"
    response_text, periodicity_text = (
        f"{'yes' if is_significant else 'not clearly'} "
        f"({format_p_value(p_value, is_significant, comparisons_text)})"
        for p_value, is_significant in [
            (row.p_value, row.responds),
            (row.period_p_value, row.periodic),
        ]
    )
    details = {
        "Mean pair accuracy": (row.mean, f"{row.mean:.3f}"),
        "Does it depend on the angle?": (row.p_value, response_text),
        "Strongest period": (row.period, f"{row.period:.4g}°, amplitude {row.amplitude:.3f}"),
        "Is that period beyond noise?": (row.period_p_value, periodicity_text),
    }
    for name, control in CONTROLS.items() if row.responds or row.seeds == 1 else []:
        surviving_fraction = getattr(row, f"survives_{name}", float("nan"))
        details[substitute_start_encoder(control.condition, weights_names)] = (
            surviving_fraction,
            f"{surviving_fraction:.0%} of the pattern is kept",
        )
    if pd.notna(best_angle := getattr(row, "best_angle", None)):
        details["Best angle for class accuracy"] = best_angle, f"{best_angle:g}°"
        for column, baseline in get_baseline_titles(weights_names).items():
            details[f"Its gain over {baseline}"] = (
                getattr(row, column),
                format_percentage_points(row, column),
            )
    return {title: text for title, (value, text) in details.items() if pd.notna(value)}


def _describe_methods(curves: Sequence[Curve], weights_names: Collection[str]) -> str:
    """Return the methods paragraph, from the settings stored with `curves`."""
    probe_settings = curves[0].provenance.settings["probe"]
    part_names = {name for curve in curves for name in curve.provenance.parts}
    conditions = [
        substitute_start_encoder(control.condition, weights_names)
        for name, control in CONTROLS.items()
        if name in part_names
    ]
    sentences = [
        "We measured how pretraining responds to the rotation angle, following Yan et al. (2025).",
        describe_datasets(curves),
        describe_split(curves, "A fifth of the images were held out for testing."),
        describe_rotation(curves),
        "Each angle had its own pretraining, on pairs of an image and its rotation.",
        describe_pretraining(curves),
        f"A six-layer classifier on the frozen features of two images ({probe_settings['epochs']} "
        f"epochs of SGD at {probe_settings['learning_rate']:g}) then told such pairs from pairs of "
        "different images; we report its balanced test accuracy.",
        describe_seeds(curves),
    ]
    if conditions:
        sentences.append(
            "As controls, we also measured it "
            f"{join_with_and(condition[0].lower() + condition[1:] for condition in conditions)}."
        )
    return " ".join(sentences)
