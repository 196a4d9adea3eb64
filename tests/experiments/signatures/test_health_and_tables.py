import numpy as np
import pytest

import rotsig
from rotsig.config.loading import WORKFLOW_DIR
from rotsig.experiments import EXPERIMENTS
from rotsig.experiments.signatures.tables import build_controls_table, build_responses_table
from rotsig.report.health import build_health_table
from rotsig.report.tables import build_points_table

CURVES_DIRECTORY = WORKFLOW_DIR / "tests/releases/0.2.0/demo/curves"
HEALTHY_METRICS = {"match_auc": 0.9, "match_auc_start": 0.8, "linear_accuracy": 0.5}
HEALTHY_METRICS |= {"linear_accuracy_start": 0.52, "retrieval_start": 0.1}


def load_curve_with_metrics(key="signatures/digits/resnet18-simclr", **metrics):
    """Read the stored curve `key`, and broadcast `HEALTHY_METRICS` and then `metrics` into it."""
    curve = rotsig.read_curve(CURVES_DIRECTORY / f"{key}.h5")
    shape = len(curve.seed), len(curve.angle)
    curve.metrics.update(
        {name: np.full(shape, value, float) for name, value in (HEALTHY_METRICS | metrics).items()}
    )
    return curve


def run_checks(curve):
    return EXPERIMENTS[curve.provenance.experiment].results.check_health(curve)


def list_problems(curve):
    """Return [problem name, number of failed points] for each row of the curve's health table."""
    return build_health_table([curve], run_checks)[["problem", "failed"]].to_numpy().tolist()


@pytest.mark.parametrize(
    ("metrics", "expected"),
    [
        ({}, []),
        ({"match_auc": 0.7}, [["worse matching", 21]]),
        ({"match_auc": [0.9] * 7 + [0.8]}, [["did not learn", 3]]),
        ({"match_auc": 0.995, "match_auc_start": 1}, []),
        ({"linear_accuracy": 0.48}, [["lower class accuracy", 21]]),
        ({"linear_accuracy": [0] + [0.5] * 7, "match_auc": [0] + [0.9] * 7}, []),
        ({"probe_train_accuracy": [1] * 7 + [0.5]}, [["dead probe", 3]]),
        ({"probe_train_accuracy_rotated_negatives": 0.55}, [["dead probe", 24]]),
        ({"probe_train_accuracy_second_only": 0.5}, []),
    ],
)
def test_each_signature_problem_is_reported(metrics, expected):
    curve = load_curve_with_metrics(**{"probe_train_accuracy": 1} | metrics)
    assert list_problems(curve) == expected
    assert (build_points_table([curve], run_checks).health != "").sum() == sum(
        count for _, count in expected
    )


def test_unet_dice_is_compared_with_the_mean_mask():
    scores = {"dice": [0.4, 0.6, 0.6, 0.6], "dice_imagenet": 0.5, "dice_mean_mask": 0.5}
    reported_problems = list_problems(
        load_curve_with_metrics("segmentation/generated-blobs/resnet18", **scores)
    )
    assert reported_problems == [["no better than the mean mask", 3]] * 2


@pytest.mark.parametrize(
    ("task", "chance", "scores", "failed"),
    [("rotation", 0.25, [0.25, 0.3, 0.4], 2), ("autoencoder", 0.3, [0.1, 0.2, 0.29], 1)],
)
def test_pretext_score_is_compared_with_chance(task, chance, scores, failed):
    metrics = {"pretext_score": np.c_[scores], "pretext_chance": chance, "test_images": 100}
    assert list_problems(load_curve_with_metrics(f"pretexts/digits/{task}", **metrics)) == [
        ["at chance", failed]
    ]


def test_curve_without_a_baseline_is_reported_as_not_judged():
    curve = rotsig.read_curve(CURVES_DIRECTORY / "segmentation/generated-blobs/resnet18.h5")
    assert "not judged" in set(build_health_table([curve], run_checks).problem)


def test_failed_probe_accuracy_is_excluded_from_tables():
    def build_tables(accuracy):
        curve = load_curve_with_metrics(probe_train_accuracy=1)
        curve["probe_train_accuracy"][0, 3], curve["accuracy"][0, 3] = 0.5, accuracy
        return build_responses_table([curve]), build_controls_table([curve])

    for low, high in zip(build_tables(0.1), build_tables(0.9), strict=True):
        assert low.equals(high)
    assert build_tables(0.1)[0].dead_probes.tolist() == [1]


def test_best_angle_is_compared_with_no_rotation_and_no_pretraining():
    seed_offsets = np.c_[[0, 0.1, -0.1]]
    scores = seed_offsets + np.array([0.9, 0.5, 0.7, 0.5, 0.5, 0.5, 0.5, 0.5])
    curve = load_curve_with_metrics(class_accuracy=scores, class_accuracy_start=seed_offsets + 0.6)
    (row,) = build_responses_table([curve]).itertuples()
    assert row.best_angle == 90
    assert (row.gain_over_none_low, row.gain_over_none_high) == pytest.approx((-0.2, -0.2))
    assert (row.gain_over_start_low, row.gain_over_start_high) == pytest.approx((0.1, 0.1))


def test_controls_are_summarized_per_dataset():
    pattern = 0.8 + np.tile([-0.1, 0.1], 4)
    noise = np.random.default_rng(0).normal(0, 0.005, (2, 3, 8))
    curves = [
        load_curve_with_metrics(
            f"signatures/{name}/resnet18-simclr",
            accuracy=pattern + noise[0],
            accuracy_disc=0.8 + fraction * (pattern - 0.8) + noise[1],
            probe_train_accuracy=1,
        )
        for name, fraction in [("photos", 0), ("digits", 1)]
    ]
    disc = build_controls_table(curves).query("control == 'disc'")
    assert disc.verdict.tolist() == ["removes", "keeps"]
    assert disc.dip.tolist() == pytest.approx([0, 0.2], abs=0.01)
