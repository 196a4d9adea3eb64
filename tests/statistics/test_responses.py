import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import rotsig
from rotsig.statistics.angle_grid import get_evenly_spaced_indices, select_complete_angles
from rotsig.statistics.best_angle import estimate_best_gain
from rotsig.statistics.noise import IntervalEstimate, decompose_variance
from rotsig.statistics.patterns import (
    classify_control_effect,
    estimate_quarter_turn_dip,
    estimate_surviving_fraction,
)
from rotsig.statistics.responses import compute_response_statistics

ANGLES = np.arange(0, 360, 5.0)
SINUSOID = 0.05 * np.cos(np.radians(4 * ANGLES + 30))


def sample_noise(seed, seed_count=3, std=0.02):
    return np.random.default_rng(seed).normal(0.8, std, (seed_count, len(ANGLES)))


@pytest.mark.parametrize("selection", [slice(None), slice(None, None, 3), np.arange(72) % 7 > 0])
def test_synthetic_90_degree_period_is_recovered(selection):
    statistics = compute_response_statistics(
        ANGLES[selection], (sample_noise(0, std=0.01) + SINUSOID)[:, selection]
    )
    assert statistics["period"] == 90
    assert statistics["amplitude"] == pytest.approx(0.05, rel=0.1)
    assert statistics["period_p_value"] < 0.01


def test_a_period_of_two_steps_has_its_true_amplitude():
    statistics = compute_response_statistics(np.arange(0, 360, 45.0), np.tile([0.7, 0.9], (1, 4)))
    assert (statistics["period"], statistics["amplitude"]) == (90, pytest.approx(0.1))
    assert np.isnan(statistics["period_p_value"])


def test_period_is_nan_unless_angles_cover_the_circle():
    assert np.isnan(compute_response_statistics(ANGLES[:30], sample_noise(0)[:, :30])["period"])


def test_responses_gives_a_row_per_curve_in_any_order_of_angles():
    curves = np.stack([sample_noise(seed) for seed in range(6)], axis=1).reshape(3, 2, 3, -1)
    curves[:, 1, 0] += SINUSOID
    table = rotsig.responses(curves, ANGLES)
    assert table[table.responds][["dataset", "model", "period"]].to_numpy().tolist() == [[1, 0, 90]]
    assert table.periodic.tolist() == table.responds.tolist()
    order = np.random.default_rng(0).permutation(len(ANGLES))
    pd.testing.assert_frame_equal(rotsig.responses(curves[..., order], ANGLES[order] - 360), table)


@pytest.mark.parametrize(
    ("shape", "angles", "message"),
    [
        ((4, 3), [0, 1, 2], "shape"),
        ((1, 1, 3), [0, 1], "3 numbers"),
        ((1, 1, 2), [9, 369], "twice"),
    ],
)
def test_responses_rejects_invalid_input(shape, angles, message):
    with pytest.raises(ValueError, match=message):
        rotsig.responses(np.ones(shape), angles)


@pytest.mark.parametrize("angles", [[0, 45, 90, 180], np.arange(0, 361, 15), [0], [0, 360, 45]])
def test_values_at_angle_0_do_not_affect_the_statistics(angles):
    angles = np.array(angles)
    flat = np.random.default_rng(0).normal(0.9, 0.01, (3, 1, 1, len(angles)))
    table = rotsig.responses(flat - 0.3 * (angles % 360 == 0), angles)
    assert not (table.responds | table.periodic).any()
    pd.testing.assert_frame_equal(table, rotsig.responses(flat, angles))


@given(st.sets(st.integers(161, 199), max_size=12), st.sampled_from([10, 15, 30]))
def test_densely_sampled_range_changes_neither_period_nor_mean(extra_quarter_degrees, step):
    def compute_statistics(angles):
        values = np.random.default_rng(0).normal(0, 0.03, (2, 1440))[:, (4 * angles).astype(int)]
        return compute_response_statistics(
            angles, values + 0.07 * np.abs(np.sin(np.radians(2 * angles)))
        )

    grid = np.arange(0.0, 360, step)
    coarse, fine = (
        compute_statistics(grid),
        compute_statistics(np.union1d(grid, np.array(list(extra_quarter_degrees)) / 4)),
    )
    for name in ("period", "amplitude", "period_p_value", "mean", "angle_share"):
        assert fine[name] == pytest.approx(coarse[name])


def test_response_only_in_the_densely_sampled_range_is_detected():
    angles = np.union1d(np.arange(0.0, 360, 15), np.arange(40, 51))
    values = sample_noise(0, std=0.01)[:, : len(angles)] + 0.2 * (angles == 42)
    assert 42 not in angles[1:][get_evenly_spaced_indices(angles[1:])]
    assert compute_response_statistics(angles, values)["p_value"] < 0.001


def test_variance_fraction_due_to_the_angle_is_recovered():
    seed_offsets = np.array([[-0.02], [0], [0.02]])
    fractions = [
        decompose_variance(sample_noise(seed) + SINUSOID + seed_offsets).angle_fraction
        for seed in range(20)
    ]
    assert np.mean(fractions) == pytest.approx(0.00125 / (0.00125 + 0.0004 + 0.0004), abs=0.03)
    assert decompose_variance(sample_noise(0, seed_count=1)) is None


def test_surviving_fraction_is_unbiased_by_shared_noise():
    pairs = [
        select_complete_angles(
            ANGLES, sample_noise(seed) + SINUSOID, sample_noise(seed) + 0.25 * SINUSOID
        )
        for seed in range(20)
    ]
    assert np.mean([estimate_surviving_fraction(*pair).value for pair in pairs]) == pytest.approx(
        0.25, abs=0.03
    )


def test_noisy_control_without_a_significant_response_is_inconclusive():
    control = sample_noise(1, std=0.4) + 0.5 * SINUSOID
    assert compute_response_statistics(ANGLES, control)["p_value"] > 0.05
    assert (
        classify_control_effect(
            estimate_surviving_fraction(
                *select_complete_angles(ANGLES, sample_noise(0) + SINUSOID, control)
            )
        )
        == "cannot tell"
    )
    assert classify_control_effect(IntervalEstimate(0.0)) == "cannot tell", (
        "one seed has no interval"
    )


def test_dip_equals_the_difference_of_means():
    values = sample_noise(0) - 0.1 * (ANGLES % 90 == 0) - (ANGLES == 0)
    dip = estimate_quarter_turn_dip(*select_complete_angles(ANGLES, values))
    expected = values[:, ANGLES % 90 > 0].mean() - values[:, np.isin(ANGLES, [90, 180, 270])].mean()
    assert dip.value == pytest.approx(expected)
    assert dip.high - dip.low == pytest.approx(4 * 0.02 * np.sqrt(1 / 9 + 1 / 204), rel=0.2)


def test_paired_gain_cancels_per_seed_offsets():
    start = np.array([[-0.3], [0], [0.3]])
    gain = estimate_best_gain(sample_noise(0) + start + 0.15 * (ANGLES == 135) - (0.8 + start), 27)
    assert 0.05 < gain.low < 0.15 < gain.high


def test_gaps_and_angles_0_and_360_are_excluded():
    angles, values = select_complete_angles(
        np.array([0, 90, 180, 360]), np.array([[1, np.nan, 3, 1], [1, 2, 4, 1]])
    )
    assert (angles.tolist(), values.tolist()) == ([180], [[3], [4]])
