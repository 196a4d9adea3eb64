"""The report's provenance sections: data, methods, files and settings."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from importlib.metadata import version

import numpy as np
import pandas as pd

from rotsig.errors import format_count, format_list
from rotsig.report.contact_sheet import get_contact_sheet_name
from rotsig.report.findings import Finding, format_cell_name, join_with_and
from rotsig.report.results import ReportResultsView
from rotsig.report.sections import ReportSection, ReportTable
from rotsig.store.curves import Curve, Provenance
from rotsig.store.journals import Environment, merge_environments

PAPER_A_CITATION = (
    "Yan, Saranchuk and Guerzhoy (2025). Response Patterns to Rotation Angle in a Rotation Pretext "
    "Task Vary Across Datasets and Architectures: An Observation and a Negative Result."
)
PAPER_B_CITATION = (
    "Wallace and Hariharan (2020). Extending and Analyzing Self-Supervised Learning Across Domains."
)


def describe_scale(
    curves: Sequence[Curve], column_nouns: Sequence[str] = ("angle", "angles")
) -> str:
    """Return a phrase that counts the datasets, images, models, angles and seeds of `curves`.

    `column_nouns` is the singular and plural noun for a column of a curve. If it is empty, the
    column count is omitted.
    """
    provenances = [curve.provenance for curve in curves]
    data_text = format_count(len({provenance.dataset for provenance in provenances}), "data set")
    if provenances[0].settings:
        sizes = format_count_range(set(map(_get_image_size, provenances)))
        image_counts = format_count_range({provenance.data.images for provenance in provenances})
        data_text += f" of {image_counts} images at {sizes} px"
    phrases = [data_text]
    if curves[0].model_name:
        phrases.append(format_count(len({curve.model_name for curve in curves}), "model"))
    if column_nouns:
        column_counts = {len(curve.angle) for curve in curves}
        phrases.append(f"{format_count_range(column_counts)} {column_nouns[column_counts != {1}]}")
    seed_counts = {len(curve.seed) for curve in curves}
    seeds_text = "1 seed" if seed_counts == {1} else f"{format_count_range(seed_counts)} seeds"
    return join_with_and([*phrases, seeds_text])


def _get_image_size(provenance: Provenance) -> int:
    """Return the setting `image_size`, which some experiments nest under `training`."""
    return provenance.settings.get("training", provenance.settings)["image_size"]


def format_count_range(counts: set[int]) -> str:
    """Format `counts` as "<min> to <max>", or as a single number if there is only one."""
    return " to ".join(f"{count:,}" for count in sorted({min(counts), max(counts)}))


def describe_datasets(curves: Sequence[Curve]) -> str:
    """Return the Methods sentence on each dataset's images, classes, groups and citation."""
    provenance_by_dataset = {curve.provenance.dataset: curve.provenance for curve in curves}
    descriptions = []
    for name, provenance in provenance_by_dataset.items():
        manifest = provenance.data
        subset_text = f"{manifest.images:,} of " * (manifest.images < manifest.available)
        details = [f"{subset_text}{manifest.available:,} images"]
        details += [f"{manifest.classes} classes"] * bool(manifest.classes)
        if manifest.summary and manifest.summary.has_groups:
            details.append(
                f"{manifest.summary.groups:,} groups, each kept on one side of every split"
            )
        if manifest.summary and manifest.summary.citation:
            details.append(manifest.summary.citation)
        descriptions.append(f"{name} ({'; '.join(details)})")
    size = _get_image_size(provenance)
    return f"We used {join_with_and(descriptions)}, at {size} x {size} pixels."


def describe_seeds(curves: Sequence[Curve]) -> str:
    """Return the Methods sentence on the number of seeds."""
    if (seed_counts := {len(curve.seed) for curve in curves}) == {1}:
        return "We ran one seed, so no estimate of noise is available."
    split_text = ", each with its own split" * (not any(map(_has_declared_split, curves)))
    return f"We repeated this with {format_count_range(seed_counts)} seeds{split_text}."


def describe_split(curves: Sequence[Curve], random_split_text: str) -> str:
    """Return the Methods sentences on the splits. `random_split_text` describes a random one."""
    is_declared = {curve.provenance.dataset: _has_declared_split(curve) for curve in curves}
    if not (names := [name for name in is_declared if is_declared[name]]):
        return random_split_text
    text = f"The test images of {join_with_and(names)} were those of the declared split."
    if all(is_declared.values()):
        return text
    return f"{text} Elsewhere, {random_split_text[0].lower()}{random_split_text[1:]}"


def _has_declared_split(curve: Curve) -> bool:
    summary = curve.provenance.data.summary
    return bool(summary and any(split.is_declared for split in summary.splits))


def build_data_section(results: ReportResultsView, curves: Sequence[Curve]) -> ReportSection:
    """Return the section with each dataset's contact sheet, and its summary per experiment."""
    first_curves = {
        (curve.provenance.dataset, curve.provenance.experiment): curve for curve in reversed(curves)
    }
    tables = [
        ReportTable(
            f"{dataset}, for {experiment}",
            pd.DataFrame(summary.format_rows(), columns=["what", "as read"]),
            is_collapsed=True,
        )
        for (dataset, experiment), curve in reversed(first_curves.items())
        if (summary := curve.provenance.data.summary)
    ]
    contact_sheets = [
        image
        for name in dict.fromkeys(curve.provenance.dataset for curve in curves)
        for image in results.resolve_private_image(
            f"Images of {name}, as they were read", get_contact_sheet_name(name)
        )
    ]
    text = "What was read, and how it was split."
    return ReportSection(
        "Data", text * bool(tables or contact_sheets), images=contact_sheets, tables=tables
    )


def _collect_environments(curves: Sequence[Curve]) -> list[Environment]:
    return [environment for curve in curves for environment in curve.provenance.environments]


def build_methods_section(
    sections: Sequence[ReportSection], curves: Sequence[Curve]
) -> ReportSection:
    """Return the section with the methods and references of `sections`, and software versions."""
    environment = merge_environments(_collect_environments(curves))
    software_text = f"The statistics were computed with rotsig {version('rotsig')}."
    if environment:
        precision = f" in {environment.get('precision')}" * ("precision" in environment)
        libraries = (
            f"PyTorch {environment['torch']}, timm {environment['timm']} and "
            f"Python {environment['python']}"
        )
        software_text = (
            f"Training ran in rotsig {environment['rotsig']} with {libraries}, on "
            f"{environment['device']}{precision}. {software_text}"
        )
    paragraphs = [*filter(None, (section.methods_text for section in sections)), software_text]
    references = sorted({reference for section in sections for reference in section.references})
    text = "This text is made from the stored settings, to paste into a paper."
    return ReportSection(
        "Methods", text, methods_text="\n\n".join(paragraphs), references=references
    )


def build_files_section(descriptions_by_path: Mapping[str, str]) -> ReportSection:
    """Return the section that links to the output files, grouped by their description."""
    paths_by_description = defaultdict(list)
    for path, description in descriptions_by_path.items():
        paths_by_description[description].append(path)
    text = (
        "These lie beside this page. In a figure, a line is the mean over seeds and its band "
        "their range."
    )
    return ReportSection("Files", text, links=list(paths_by_description.items()))


def collect_settings(curves: Sequence[Curve]) -> dict[tuple[str, str], str]:
    """Map (experiment, dotted setting name) to its distinct values in `curves`, joined by commas.

    Seeds, angles, dataset names and dataset digests are included as settings.
    """
    distinct_values: dict[tuple[str, str], set[str]] = defaultdict(set)
    for curve in curves:
        provenance, angles = curve.provenance, curve.angle
        # The placeholder key gives the table a row even if `settings` is empty.
        settings = (
            pd.json_normalize(provenance.settings | {"experiment": ""})
            .iloc[0]
            .drop("experiment")
            .to_dict()
        )
        if "pretraining.weights" in settings:
            # Stored settings omit `batch_norm` when its value is "batch".
            settings.setdefault("pretraining.schedule.batch_norm", "batch")
        settings |= {"seeds": str(curve.seed.tolist()), "data sets": provenance.dataset}
        settings |= {"angles": f"{len(angles):,} from {angles[0]:g} to {angles[-1]:g}"}
        if provenance.settings:
            settings[f"content of {provenance.dataset}"] = (
                f"{provenance.data.images:,} images, {provenance.data.digest}"
            )
        for key, value in settings.items():
            text = value if isinstance(value, str) else json.dumps(value)
            distinct_values[provenance.experiment, key].add(text)
    return {key: ", ".join(sorted(values)) for key, values in distinct_values.items()}


def report_mixed_precisions(curves: Sequence[Curve]) -> list[Finding]:
    """Return findings on the curves that mix float32 and bfloat16 points, or [] if none does."""
    details = []
    for curve in curves:
        precisions = curve.used("precision")
        if precisions is None:
            continue
        is_bfloat16, is_float32 = (
            np.strings.find(precisions, name) >= 0 for name in ("bfloat16", "float32")
        )
        if not (is_bfloat16.any() and is_float32.any()):
            continue
        location = f"seeds {format_list(curve.seed[is_bfloat16.any(axis=1)].tolist(), 5)}"
        if len(curve.angle) > 1:
            angles = [f"{angle:g}" for angle in curve.angle[is_bfloat16.any(axis=0)]]
            location += f" and angles {format_list(angles, 5)}"
        details.append(
            f"{format_cell_name(curve.provenance)} has bfloat16 in {is_bfloat16.sum():,} of "
            f"{is_bfloat16.size:,} points: {location}."
        )
    answer = (
        "No. Two precisions, float32 and bfloat16, are mixed in "
        f"{format_count(len(details), 'curve')}, which may shift some points against the others. "
        "'rotsig rerun' makes a curve afresh."
    )
    question = "Were all points computed alike?"
    findings = [Finding(question, answer, is_headline=True), Finding("Where?", "", details)]
    return findings if details else []


def build_settings_section(curves: Sequence[Curve]) -> ReportSection:
    """Return the section with the stored settings, devices and library versions of `curves`."""
    rows = [(*key, values) for key, values in collect_settings(curves).items()]
    settings = pd.DataFrame(rows, columns=["experiment", "setting", "values"])
    environments = pd.DataFrame(_collect_environments(curves)).drop_duplicates()
    tables = [
        ReportTable("Settings", settings, is_collapsed=True),
        ReportTable("Devices and versions", environments, is_collapsed=True),
    ]
    return ReportSection(
        "Settings", "As each curve records them.", report_mixed_precisions(curves), tables=tables
    )
