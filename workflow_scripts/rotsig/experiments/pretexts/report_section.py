"""The health check and report section of the pretext comparison."""

from collections.abc import Iterator, Sequence

import pandas as pd

from rotsig.errors import format_count
from rotsig.experiments.pretexts import FIGURE_TITLES, SUPPLEMENTARY_TABLE_TITLES
from rotsig.experiments.pretexts.settings import FEATURE_WIDTHS, PRETEXT_SPECS
from rotsig.experiments.pretexts.tables import BASELINE_TASKS, average_by_dataset
from rotsig.report.findings import Finding, join_with_and
from rotsig.report.health import HealthCheck, HealthProblem, build_missing_baseline_check
from rotsig.report.provenance import (
    PAPER_B_CITATION,
    describe_datasets,
    describe_scale,
    describe_seeds,
)
from rotsig.report.results import ReportResultsView
from rotsig.report.sections import ReportImage, ReportSection, ReportTable
from rotsig.settings.fields import RawValue
from rotsig.statistics.noise import estimate_mean_over_seeds, is_within_chance
from rotsig.store.curves import Curve

# A loss above this fraction of the task's chance-level loss fails the health check.
NEAR_CHANCE_LOSS_FRACTION = 0.95
_AT_CHANCE_PROBLEM = HealthProblem(
    "at chance",
    "A pretext task stayed near chance on held-out images in {}, so its trunk says little about "
    "what that task can teach.",
)
_PROTOCOL_SUMMARY = (
    "A small network (the trunk) was trained on each of several puzzles that need no labels "
    "(pretext tasks), and then tested on telling the images' classes apart."
)
_SECTION_INTRODUCTION = (
    "Rotation is naming an image's quarter turn, Jigsaw is naming the order of its shuffled "
    "tiles, Instance discrimination is telling it from every other image, and Autoencoder is "
    "redrawing it. Each trunk is then frozen, and a linear classifier is trained on its "
    "features. 'Supervised' learns from the labels and 'Untrained trunk' from nothing, so a "
    "pretext should fall between them. In the first figure, a line is the range over seeds. "
    "Normalised accuracy is accuracy divided by the supervised trunk's."
)


def check_health(curve: Curve) -> Iterator[HealthCheck]:
    """Yield a check that the trunk's pretext score on the test split is better than chance."""
    if curve.provenance.partner or not curve.has_metrics("pretext_score"):
        return  # The cell reuses another cell's trunk, or has no trained trunk.
    if not curve.has_metrics("pretext_chance"):
        yield build_missing_baseline_check(curve, "pretext_score")
        return
    score, chance_score, image_count = (
        curve[name] for name in ("pretext_score", "pretext_chance", "test_images")
    )
    if PRETEXT_SPECS[curve.provenance.method].score_type == "loss":
        failed = score > NEAR_CHANCE_LOSS_FRACTION * chance_score
    else:
        failed = is_within_chance(score, chance_score, image_count)
    yield HealthCheck(_AT_CHANCE_PROBLEM, "pretext_score", score, chance_score, failed)


def build_sections(results: ReportResultsView) -> list[ReportSection]:
    """Return the report's "Pretext tasks" section, as a list of one."""
    curves, standard_results = results.curves("pretexts"), results.table("pretexts")
    dataset_means = average_by_dataset(standard_results).dropna(subset="normalised_accuracy")
    has_scatter_plots = dataset_means.dataset.nunique() > 1
    images = [
        ReportImage(title, results.read_figure_png(name))
        for name, title in FIGURE_TITLES.items()
        if has_scatter_plots or name == "pretexts"
    ]
    table_titles = {"pretexts_ranking": "Ranking on each data set", **SUPPLEMENTARY_TABLE_TITLES}
    tables = {title: results.table(name) for name, title in table_titles.items()}
    correlations = results.table("pretexts_correlations").dropna(subset="correlation")
    tables["Correlations with normalised accuracy"] = correlations
    task_titles = {name: spec.title for name, spec in PRETEXT_SPECS.items()}
    report_tables = [
        ReportTable(title, rows.replace({"task": task_titles}), True)
        for title, rows in tables.items()
    ]
    epochs_text = format_count(_get_training_settings(curves)["epochs"], "epoch")
    section = ReportSection(
        "Pretext tasks",
        _SECTION_INTRODUCTION,
        _build_ranking_findings(standard_results),
        images,
        report_tables,
        protocol_summary=_PROTOCOL_SUMMARY,
        scale_summary=f"{describe_scale(curves, ())}; each trained for up to {epochs_text}.",
        methods_text=_describe_methods(curves),
        references=[PAPER_B_CITATION],
    )
    return [section]


def _get_training_settings(curves: Sequence[Curve]) -> dict[str, RawValue]:
    """Return the fields of the TrunkTrainingConfig that is stored with the first curve."""
    return curves[0].provenance.settings["training"]


def _describe_methods(curves: Sequence[Curve]) -> str:
    """Return a paragraph on how `curves` were computed, for a paper's methods section."""
    training = _get_training_settings(curves)
    task_titles = join_with_and(
        dict.fromkeys(PRETEXT_SPECS[curve.provenance.method].title.lower() for curve in curves)
    )
    sentences = [
        f"Following Wallace and Hariharan (2020), we compared ResNet26 trunks ({task_titles}).",
        describe_datasets([curve for curve in curves if not curve.provenance.partner] or curves),
        "Each kept its official split, or else was split 60/20/20.",
        f"Trunks were trained by SGD at {training['learning_rate']:g} and a batch size of "
        f"{training['batch_size']} for up to {format_count(training['epochs'], 'epoch')}, frozen "
        "at their best validation epoch, and read out by a linear classifier.",
        describe_seeds(curves),
    ]
    return " ".join(sentences)


def _build_ranking_findings(standard_results: pd.DataFrame) -> list[Finding]:
    """Return findings that rank the tasks on each dataset by accuracy on 256 features.

    A headline finding comes first, if any dataset has a result for a self-supervised task.
    """
    summaries, details = [], []
    pooled_results = standard_results[standard_results.features == FEATURE_WIDTHS[0]]
    for dataset, rows in pooled_results.groupby("dataset", sort=False):
        accuracies = rows.pivot(index="seed", columns="task", values="accuracy")
        accuracies = accuracies.dropna(axis=1, how="all")
        ranked_tasks = accuracies.mean().sort_values(ascending=False).index
        std_suffixes = {
            task: f" ± {std:.2f}" if pd.notna(std) else "" for task, std in accuracies.std().items()
        }
        ranking_text = ", ".join(
            f"{PRETEXT_SPECS[task].title} {accuracies[task].mean():.2f}{std_suffixes[task]}"
            for task in ranked_tasks
        )
        ranked_pretexts = [task for task in ranked_tasks if task not in BASELINE_TASKS]
        pretext_comparison = _describe_paired_comparison(accuracies[ranked_pretexts].dropna())
        details.append(
            f"{dataset}: {ranking_text or 'every run diverged'}. {pretext_comparison}".strip()
        )
        if ranked_pretexts:
            best_task = ranked_pretexts[0]
            baseline_scores = [
                f"{PRETEXT_SPECS[task].title.lower()} {accuracies[task].mean():.0%}"
                for task in BASELINE_TASKS
                if task in ranked_tasks
            ]
            baseline_text = f" ({', '.join(baseline_scores)})" * bool(baseline_scores)
            best_accuracy = accuracies[best_task].mean()
            best_text = f"{PRETEXT_SPECS[best_task].title} scores highest, at {best_accuracy:.0%}"
            untrained_comparison = (
                _describe_paired_comparison(accuracies[[best_task, "random"]].dropna())
                if "random" in ranked_tasks
                else ""
            )
            comparisons = dict.fromkeys(filter(None, [untrained_comparison, pretext_comparison]))
            summaries.append(" ".join([f"On {dataset}, {best_text}{baseline_text}.", *comparisons]))
    answer = "Class accuracy on 256 features, best first; ± is the standard deviation over seeds."
    truncation_note = [f"'Pretext tasks' has all {len(summaries)} data sets."] * (
        len(summaries) > 2
    )
    headline = Finding(
        "Which pretext teaches most?", " ".join(summaries[:2] + truncation_note), is_headline=True
    )
    return [headline] * bool(summaries) + [Finding("How does each pretext do?", answer, details)]


def _describe_paired_comparison(accuracies: pd.DataFrame) -> str:
    """Return a sentence on whether the first task outperforms the second, or "" without a second.

    `accuracies` has a row per seed and a column per task. The test is a paired two-sided t-test.
    """
    if accuracies.shape[1] < 2:
        return ""
    if len(accuracies) < 2:
        return "One seed cannot tell whether this order is real."
    differences = accuracies.iloc[:, 0] - accuracies.iloc[:, 1]
    first_title, second_title = (PRETEXT_SPECS[task].title for task in accuracies.columns[:2])
    if differences.mean() <= 0:
        return f"{first_title} does no better than {second_title}."
    relation = "beyond" if estimate_mean_over_seeds(differences.to_numpy()).low > 0 else "within"
    return f"The lead of {first_title} over {second_title} is {relation} the noise between seeds."
