"""The report's section on fingerprints."""

import pandas as pd

from rotsig.report.findings import Finding, format_p_value
from rotsig.report.results import ReportResultsView
from rotsig.report.sections import ReportImage, ReportSection, ReportTable
from rotsig.statistics.fingerprint import (
    CORRECTED_ALPHA,
    DEFAULT_SHUFFLE_COUNT,
    TARGET_NOUNS,
    TOO_FEW_LABELS_NOTE,
)

_SIMILARITY_DESCRIPTIONS = {
    "cosine": "cosine",
    "l2": "distance",
    "correlation": "shape alone",
    "level": "level alone",
}
_QUESTION = "Does a curve identify where it came from?"


def build_fingerprint_section(results: ReportResultsView, seed_count: int) -> ReportSection:
    """Build the section, which is empty if neither datasets nor models could be classified."""
    scores, published_scores = results.table("fingerprint"), results.table("fingerprint_as_printed")
    if scores.accuracy.isna().all():
        return ReportSection("Fingerprints")
    text = (
        "If each data set or model bends the curve in its own way, a curve is a fingerprint of it. "
        "To test that, a curve is held out, and given the label whose other curves it most "
        "resembles. Resemblance is measured in four ways. A p-value is the share of runs on "
        "shuffled labels that score as well."
    )
    published_note = (
        "This study repeats an experiment of Yan et al. (2025). Their formula uses the right "
        "answer as an input, so only what it scores above shuffled labels means anything."
    )
    images = [
        ReportImage(
            "How often a held-out curve is named right", results.read_figure_png("fingerprint")
        ),
        ReportImage("Which are taken for which", results.read_figure_png("confusion")),
    ]
    methods_text = (
        "To test whether curves identify their data set or model, we held out each encoder or "
        "data set in turn, gave each held-out curve the label with the most similar curves, and "
        f"compared the accuracy with {DEFAULT_SHUFFLE_COUNT} label permutations, corrected for "
        "four similarities."
    )
    tables = [
        ReportTable("The classifier as Yan et al. print it", published_scores, True, published_note)
    ]
    findings = build_fingerprint_findings(scores, seed_count)
    return ReportSection("Fingerprints", text, findings, images, tables, methods_text=methods_text)


def build_fingerprint_findings(scores: pd.DataFrame, seed_count: int) -> list[Finding]:
    """Return a headline finding and a per-similarity finding from the fingerprint `scores`."""
    headline_sentences, details = [], []
    for target, rows in scores.groupby("target", sort=False):
        by_similarity, noun = rows.set_index("similarity"), TARGET_NOUNS[str(target)].capitalize()
        if rows.accuracy.isna().all():
            details.append(f"{noun}: not tested. {rows.note.iloc[0]}")
            continue
        is_significant, chance = by_similarity.p_value <= CORRECTED_ALPHA, rows.chance.iloc[0]
        if not is_significant.any():
            verdict = "no similarity beats chance"
        elif is_significant["level"] and is_significant["correlation"]:
            verdict = "identified, both by level and by shape"
        elif is_significant["level"]:
            verdict = "identified by level; shape alone does not beat chance"
        elif is_significant["correlation"]:
            verdict = "identified by shape; level alone does not beat chance"
        else:
            verdict = "identified, though neither level nor shape does it alone"
        p_value_texts = {
            similarity: format_p_value(
                by_similarity.p_value[similarity], is_significant[similarity], "four tries"
            )
            for similarity in _SIMILARITY_DESCRIPTIONS
        }
        accuracy_text = "; ".join(
            f"by {description} {by_similarity.accuracy[similarity]:.0%} "
            f"({p_value_texts[similarity]})"
            for similarity, description in _SIMILARITY_DESCRIPTIONS.items()
        )
        details.append(
            f"{noun}: {verdict}. On {rows.curves.iloc[0]} held-out curves, where chance is "
            f"{chance:.0%}: {accuracy_text}. {rows.note.iloc[0]}".strip()
        )
        best_accuracy = by_similarity.accuracy[is_significant].max()
        best_text = (
            f"in {best_accuracy:.0%} of cases by the best of four measures, "
            f"where chance is {chance:.0%}"
        )
        outcome = (
            f"can be named {best_text}"
            if is_significant.any()
            else "cannot be named clearly better than by chance"
        )
        target_noun = "data set" if target == "dataset" else "model"
        too_small_text = f"This study is too small to test that for its {target_noun}."
        headline_sentences.append(
            too_small_text
            if TOO_FEW_LABELS_NOTE in rows.note.iloc[0]
            else f"Its {target_noun} {outcome}."
        )
    single_seed_caveat = (
        "With one seed, a data set's curves may share their test images, so shared noise may pass "
        "for its fingerprint."
    )
    cross_seed_note = "Each curve is compared only with curves of other seeds."
    return [
        Finding(
            _QUESTION,
            " ".join(headline_sentences + [single_seed_caveat] * (seed_count == 1)),
            is_headline=True,
        ),
        Finding("By what?", single_seed_caveat if seed_count == 1 else cross_seed_note, details),
    ]
