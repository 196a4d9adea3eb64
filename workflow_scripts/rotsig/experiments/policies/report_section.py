"""The report section of the policies experiment."""

from collections.abc import Sequence

from rotsig.data.splitters import ADVICE_TRAIN_FRACTION
from rotsig.experiments.policies.findings import build_policy_findings
from rotsig.experiments.policies.tables import (
    get_task_metric,
    list_policies,
    load_advice_by_curve,
)
from rotsig.experiments.pretraining_report import (
    collect_references,
    describe_initial_weights,
    describe_pretraining,
    format_pretraining_length,
)
from rotsig.report.findings import join_with_and
from rotsig.report.provenance import (
    describe_datasets,
    describe_scale,
    describe_seeds,
    describe_split,
)
from rotsig.report.results import ReportResultsView
from rotsig.report.sections import PlaceholderImage, ReportImage, ReportSection
from rotsig.store.curves import Curve

_PROTOCOL_SUMMARY = (
    "An encoder, which is a network that sums an image up, was pretrained without labels to "
    "treat two random views of an image alike. Views are cropped, changed in brightness and "
    "contrast, and rotated as far as a policy allows. Each policy's encoder was then scored on "
    "the images' own task, with images that it had not seen."
)
_COLUMN_NOUNS = "policy", "policies"  # singular and plural
_METRIC_DESCRIPTIONS = {
    "class_accuracy": "the accuracy of a nearest-neighbour classifier on its features",
    "dice": "the Dice of a U-Net fine-tuned from it",
}


def build_sections(results: ReportResultsView) -> list[ReportSection]:
    """Return the report's single section on rotation policies."""
    curves = results.curves("policies")
    section = ReportSection(
        "Rotation policies",
        "A policy is a rule for how far to rotate the views.",
        [
            finding
            for curve, advice_table in load_advice_by_curve(results)
            for finding in build_policy_findings(curve, advice_table)
        ],
        [
            ReportImage(
                "Each policy's gain, with its 95% interval", results.read_figure_png("policies")
            )
        ],
        protocol_summary=f"{_PROTOCOL_SUMMARY} {describe_initial_weights(curves)}",
        example_pairs=[
            ("No rotation", PlaceholderImage(zoom=1.1), PlaceholderImage(zoom=1.5)),
            (
                "Up to 45° either way",
                PlaceholderImage(angle=-20, zoom=1.3),
                PlaceholderImage(angle=40, zoom=1.5),
            ),
        ],
        scale_summary=(
            f"{describe_scale(curves, _COLUMN_NOUNS)}; each pretraining took "
            f"{format_pretraining_length(curves)}."
        ),
        methods_text=_describe_methods(curves),
        references=collect_references(curves),
    )
    return [section]


def _describe_methods(curves: Sequence[Curve]) -> str:
    """Return the methods paragraph for the policy comparison in `curves`."""
    augment = curves[0].provenance.settings["augment"]
    policy_titles = join_with_and(policy.title for policy in list_policies(curves[0]))
    metric_descriptions = " or ".join(
        dict.fromkeys(_METRIC_DESCRIPTIONS[get_task_metric(curve)] for curve in curves)
    )
    sentences = [
        f"We compared rotation policies for self-supervised pretraining: {policy_titles}.",
        describe_datasets(curves),
        describe_split(
            curves,
            f"About {ADVICE_TRAIN_FRACTION:.0%} of the images were trained on, and the rest "
            "tested on.",
        ),
        f"Views were square crops of {augment['crop']:.0%} to 100% of the area, with reflected "
        f"borders{', horizontal flips' * augment['flip']} and brightness and contrast changed by "
        f"up to {augment['jitter']:.0%}.",
        describe_pretraining(curves),
        f"Each encoder was scored by {metric_descriptions}.",
        describe_seeds(curves),
    ]
    interval_sentence = (
        "Gains are paired, and their 95% intervals cover both seeds and test images or groups, "
        "with a Bonferroni correction over the policies."
    )
    return " ".join(sentences + [interval_sentence] * (len(curves[0].seed) > 1))
