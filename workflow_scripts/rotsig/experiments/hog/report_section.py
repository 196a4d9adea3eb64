"""The HoG experiment's figure and report section."""

from dataclasses import replace

from matplotlib.figure import Figure

from rotsig.experiments.hog import HOG_ACCURACY
from rotsig.experiments.pretraining_report import compute_means_by_seed, describe_rotation
from rotsig.report.findings import Finding
from rotsig.report.grid_figure import plot_grid
from rotsig.report.panels import Panel, build_panels
from rotsig.report.provenance import (
    PAPER_A_CITATION,
    describe_datasets,
    describe_scale,
    describe_seeds,
    describe_split,
)
from rotsig.report.results import ResultsView
from rotsig.report.sections import PanelGrid, ReportSection

_PROTOCOL_SUMMARY = "A simple classifier (HoG-SVM) had to spot rotated images by their edges alone."
_SECTION_TEXT = (
    "A histogram of oriented gradients (HoG) counts the directions of an image's edges. If a "
    "support vector machine (SVM) can spot a rotation from those alone, a network could take "
    "that shortcut too, and learn nothing about what the image shows."
)


def build_hog_panels(results: ResultsView) -> list[Panel]:
    """Return one panel of HoG-SVM accuracy per dataset."""
    panels = build_panels(results.curves("hog"), [HOG_ACCURACY])
    return [replace(panel, column_titles=("HoG-SVM", "accuracy")) for panel in panels]


def plot_hog_figure(results: ResultsView) -> dict[str, Figure | None]:
    """Return {"hog": grid of accuracy against angle}; the grid is None without HoG curves."""
    return {"hog": plot_grid(build_hog_panels(results), HOG_ACCURACY)}


def build_sections(results: ResultsView) -> list[ReportSection]:
    """Return the HoG report section, with the mean SVM accuracy as its headline finding."""
    curves = results.curves("hog")
    means = compute_means_by_seed(curves, "accuracy", "")
    question = "Do the directions of edges give a rotation away?"
    answer = (
        f"They do so for {means.value.mean():.0%} of the images, where chance is 50%."
        if len(means)
        else ""
    )
    methods_sentences = [
        "An RBF SVM was trained to tell rotated from upright images by their HoG descriptors (4 "
        "x 4 cells, 9 bins), with its settings chosen by cross-validation.",
        describe_datasets(curves),
        describe_split(curves, "A fifth of the images were held out for testing."),
        describe_rotation(curves),
        describe_seeds(curves),
    ]
    return [
        ReportSection(
            "HoG",
            _SECTION_TEXT,
            [Finding(question, answer, is_headline=True)] * bool(answer),
            grid=PanelGrid([HOG_ACCURACY], build_hog_panels(results)),
            protocol_summary=_PROTOCOL_SUMMARY,
            scale_summary=f"{describe_scale(curves)}.",
            methods_text=" ".join(methods_sentences),
            references=[PAPER_A_CITATION],
        )
    ]
