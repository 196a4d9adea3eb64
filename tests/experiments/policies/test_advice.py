"""Policy advice on simulated scores with known true gains. docs/advice.md states these rates."""

import re
from functools import cache

import numpy as np
import pytest
from scipy.special import ndtri

from rotsig.config.loading import WORKFLOW_DIR
from rotsig.experiments.policies.findings import build_policy_findings
from rotsig.experiments.policies.tables import build_advice_table
from rotsig.settings.policies import RotationPolicy
from rotsig.store.curves import Curve, build_curve
from study_harness import DUMMY_MANIFEST, get_first_cell

CELL = get_first_cell("policies", {"policies": {"datasets": ["digits"]}})
START_ACCURACY = 0.6
COLUMNS_BY_STRENGTH = sorted(
    CELL.angles, key=lambda column: RotationPolicy.from_column(column).strength
)


@cache
def get_provenance():
    return build_curve(CELL, {}, DUMMY_MANIFEST, "").provenance


def simulate_curve(rng, gains, group_count=1000, seed_std=0.01, seed_count=3, guess_score=0.1):
    """Return a policies curve with simulated per-image accuracies on 1,000 images.

    `gains` holds each policy's true gain, weakest policy first. Each encoder has a random effect
    per image group, shared by all seeds. Each training's accuracy has noise of std `seed_std`.
    """
    gains = np.array(gains)[np.argsort(COLUMNS_BY_STRENGTH)]
    groups, encoder_count = np.arange(1000) % group_count, 1 + len(gains)
    shared_difficulty = (
        0.6 * rng.normal(size=1000) + 0.4 * rng.normal(size=(encoder_count, group_count))[:, groups]
    )
    is_correct, test_groups = [], []
    for _ in range(seed_count):
        sampled_groups = rng.permutation(group_count)[: round(0.7 * group_count)]
        indices = np.flatnonzero(np.isin(groups, sampled_groups))
        accuracies = START_ACCURACY + np.r_[0, gains] + seed_std * rng.normal(size=encoder_count)
        noise = np.sqrt(0.48) * rng.normal(size=(encoder_count, len(indices)))
        is_correct.append(shared_difficulty[:, indices] + noise < ndtri(accuracies)[:, None])
        test_groups.append(np.tile(groups[indices], (len(gains), 1)))
    scores = np.array(is_correct, dtype=np.float32)
    series = {"_by_image": scores[:, 1:], "_groups": np.array(test_groups, dtype=np.float32)}
    series["_by_image_start"] = scores[:, :1].repeat(len(gains), axis=1)
    metrics = {suffix: series[f"_by_image{suffix}"].mean(axis=2) for suffix in ("", "_start")}
    metrics["_guess"] = np.full_like(metrics[""], guess_score)
    metrics, series = (
        {f"class_accuracy{suffix}": values for suffix, values in arrays.items()}
        for arrays in (metrics, series)
    )
    seeds = np.arange(seed_count)
    return Curve(np.array(CELL.angles), seeds, metrics, get_provenance(), {}, series)


def is_pretraining_recommended(table):
    return table.recommended.any()


def is_rotation_recommended(table):
    return (table.recommended & (table.rotation != "none")).any()


# Each key is a row of the table in docs/advice.md. Values are (predicate, true gains, options).
SCENARIOS = {
    "No policy helps": (is_pretraining_recommended, [0] * 5, {}),
    "No policy helps, and seeds differ by 3 points": (
        is_pretraining_recommended,
        [0] * 5,
        {"seed_std": 0.03},
    ),
    "No policy helps, and there are 10 patients": (
        is_pretraining_recommended,
        [0] * 5,
        {"group_count": 10},
    ),
    "All policies gain 15 points alike": (is_rotation_recommended, [0.15] * 5, {}),
    "All policies gain 8 points": (is_pretraining_recommended, [0.08] * 5, {}),
    "Any angle gains 18 points, and the others 10": (
        is_rotation_recommended,
        [0.1] * 4 + [0.18],
        {},
    ),
}


def estimate_recommendation_rate(scenario):
    """Return the fraction of 300 simulated studies that satisfy the predicate of `scenario`."""
    predicate, gains, options = SCENARIOS[scenario]
    rng = np.random.default_rng(0)
    return np.mean(
        [predicate(build_advice_table(simulate_curve(rng, gains, **options))) for _ in range(300)]
    )


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_recommendation_rates_are_within_bounds_and_match_the_manual(scenario):
    rate = estimate_recommendation_rate(scenario)
    assert rate <= 0.075 if scenario.startswith("No") or "alike" in scenario else rate > 0.75
    manual = (WORKFLOW_DIR / "docs/advice.md").read_text()
    documented_rate = re.search(rf"^\| {scenario} \|.* (\d+)% \|$", manual, re.M)
    assert int(documented_rate[1]) / 100 == pytest.approx(rate, abs=0.015)


@pytest.mark.parametrize(
    ("gains", "options", "expected_policies", "expected_text"),
    [
        ([0.2, 0.2, 0.2, 0.05, 0.05], {}, ["none"], "than no rotation: quarter turns (-1"),
        ([0.2] * 5, {}, ["none"], "These policies cannot be told apart: no rotation; up to 15°"),
        ([0.1, 0.1, 0.1, 0.1, 0.3], {}, ["180"], "Use any angle. It beats no rotation by +"),
        ([-0.2] * 5, {}, [], "No. Keep the ImageNet encoder: every policy makes it worse."),
        ([0] * 5, {}, [], "Not on this evidence. Keep the ImageNet encoder"),
        ([0.2] * 5, {"seed_count": 1}, [], "One seed cannot tell"),
        (
            [0.2] * 5,
            {"guess_score": 0.9},
            [],
            "No encoder does better than always naming the commonest",
        ),
    ],
)
def test_recommendation_and_findings_match_the_true_gains(
    gains, options, expected_policies, expected_text
):
    table = build_advice_table(curve := simulate_curve(np.random.default_rng(0), gains, **options))
    text = " ".join(
        " ".join(finding.format_text() for finding in build_policy_findings(curve, table)).split()
    )
    assert table.rotation[table.recommended].tolist() == expected_policies
    assert expected_text in text
    assert ("v2.Compose" in text) == bool(expected_policies)
    assert "nan" not in text


def test_a_policy_that_failed_with_one_seed_is_not_recommended():
    curve = simulate_curve(np.random.default_rng(0), [0.1, 0.1, 0.1, 0.1, 0.3])
    curve["class_accuracy"][1, CELL.angles.index(180)] = np.nan
    table = build_advice_table(curve).set_index("rotation")
    assert np.isnan(table["mean"]["180"])
    assert table.recommended.idxmax() == "none"
    assert "Any angle: failed" in build_policy_findings(curve, table.reset_index())[2].details
