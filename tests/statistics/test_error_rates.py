"""False positive rate and power of each statistical test, as docs/statistics.md states them.

Curves have two seeds and 24 angles, and noise with a standard deviation of 1.
"""

import re

import numpy as np
import pytest
from scipy.ndimage import gaussian_filter1d

import rotsig
from rotsig.config.loading import WORKFLOW_DIR
from rotsig.experiments.pretexts.tables import compute_association
from rotsig.statistics.angle_grid import select_complete_angles
from rotsig.statistics.best_angle import estimate_best_gain
from rotsig.statistics.noise import estimate_mean_over_seeds, is_within_chance
from rotsig.statistics.patterns import (
    classify_control_effect,
    estimate_quarter_turn_dip,
    estimate_surviving_fraction,
)
from rotsig.statistics.responses import compute_response_statistics
from rotsig.statistics.shortcut import compare_dice_with_hog

pytestmark = pytest.mark.slow

ANGLES = np.arange(0, 360, 15.0)
LOCALLY_DENSE_ANGLES = np.union1d(ANGLES, np.arange(40, 51))
SMOOTHING_STD_DEGREES = 20


class Simulation:
    """A source of random trials. Each `detect_*` method runs one, and returns its test's decision.

    The noise is correlated across angles if `is_smooth`, and the claim is true if `has_effect`.
    """

    def __init__(self, is_smooth, has_effect):
        self.rng, self.is_smooth, self.has_effect = np.random.default_rng(0), is_smooth, has_effect

    def sample_noise(self, *shape, angles=ANGLES):
        values = self.rng.normal(size=(*(shape or [2]), 360))
        if self.is_smooth:
            values = gaussian_filter1d(values, SMOOTHING_STD_DEGREES, mode="wrap")
            values *= np.sqrt(2 * np.sqrt(np.pi) * SMOOTHING_STD_DEGREES)
        return values[..., angles.astype(int)]

    def sample_sinusoid(self, angles=ANGLES, harmonic=4):
        return np.cos(np.radians(harmonic * angles) + self.rng.uniform(0, 2 * np.pi))

    def detect_response(self, angles=ANGLES):
        curve = self.sample_noise(angles=angles) + 2.5 * self.has_effect * self.sample_sinusoid(
            angles
        )
        return compute_response_statistics(angles, curve)["p_value"] <= 0.05

    def detect_period(self, angles=ANGLES):
        statistics = compute_response_statistics(
            angles,
            self.sample_noise(angles=angles) + 2.5 * self.has_effect * self.sample_sinusoid(angles),
        )
        return statistics["period_p_value"] <= 0.05 and (
            statistics["period"] == 90 or not self.has_effect
        )

    def estimate_control_fraction(self, true_fraction, amplitude_std=0):
        """Estimate the surviving fraction of a control that preserves `true_fraction` of a pattern.

        The control shares a quarter of its noise variance with the probe. `amplitude_std` is the
        relative standard deviation of the pattern's amplitude between seeds.
        """
        sinusoid, shared_noise = 5 * self.sample_sinusoid(), self.sample_noise()
        amplitudes = 1 + amplitude_std * self.rng.normal(size=(2, 2, 1))
        control = (
            true_fraction * amplitudes[1] * sinusoid
            + 0.5 * shared_noise
            + 0.87 * self.sample_noise()
        )
        return estimate_surviving_fraction(
            *select_complete_angles(ANGLES, amplitudes[0] * sinusoid + shared_noise, control)
        )

    def detect_removal(self):
        return (
            classify_control_effect(
                self.estimate_control_fraction(0 if self.has_effect else 0.25, amplitude_std=0.1)
            )
            == "removes"
        )

    def detect_size_change(self):
        fraction = self.estimate_control_fraction(0.5 if self.has_effect else 1)
        return not fraction.low < 1 < fraction.high

    def detect_dip(self):
        curve = self.sample_noise() - 2.5 * self.has_effect * (ANGLES % 90 == 0)
        dip = estimate_quarter_turn_dip(*select_complete_angles(ANGLES, curve))
        return not dip.low < 0 < dip.high

    def detect_best_gain(self, baseline):
        curve = self.sample_noise(3) + 6 * self.has_effect * (ANGLES == 135)
        rotated_values = curve[:, 1:]
        baselines = {
            "none": curve[:, :1],
            "start": self.rng.normal(size=(3, 1)),
            "average": rotated_values.mean(axis=1, keepdims=True),
        }
        return (
            estimate_best_gain(
                rotated_values - baselines[baseline], rotated_values.mean(axis=0).argmax()
            ).low
            > 0
        )

    def detect_fingerprint(self, target):
        """Each dataset-encoder pair has a distinct shape, which is not a fingerprint."""
        curves = self.sample_noise(2, 4, 6) + self.sample_noise(4, 3).repeat(2, axis=1)
        curves += self.has_effect * (
            self.sample_noise(4, 1) if target == "dataset" else self.sample_noise(6)
        )
        table = rotsig.identify(0.8 + 0.02 * curves, 79, encoders=[0, 0, 1, 1, 2, 2])
        return (table[table.target == target].p_value <= 0.0125).any()

    def detect_shortcut_verdict(self, verdict):
        sinusoid = 5 * self.sample_sinusoid()
        is_same_pattern = self.has_effect == (verdict == "explains")
        dice = self.sample_noise(3) + (
            sinusoid if is_same_pattern else 5 * self.sample_sinusoid(harmonic=3)
        )
        return (
            compare_dice_with_hog(ANGLES, dice, self.sample_noise(3) + sinusoid)["verdict"]
            == verdict
        )

    def detect_pretext_lead(self):
        lead = estimate_mean_over_seeds(self.rng.normal(4 * self.has_effect, 1, 3))
        return not lead.low < 0 < lead.high

    def detect_association(self, p_value_index):
        predictor = self.rng.uniform(size=16)
        accuracies = self.rng.normal(4 * self.has_effect * predictor)
        return compute_association(predictor, accuracies)[p_value_index] <= 0.05

    def detect_above_chance(self):
        correct_count = self.rng.binomial(100, 0.25 + 0.15 * self.has_effect)
        return not is_within_chance(correct_count / 100, 0.25, 100)


# Maps each row title in docs/statistics.md to (trial count, function that runs one trial).
CLAIMS = {
    "A curve responds": (500, Simulation.detect_response),
    "A curve responds, with 40° to 50° measured finely": (
        500,
        lambda simulation: simulation.detect_response(LOCALLY_DENSE_ANGLES),
    ),
    "It has a period": (500, Simulation.detect_period),
    "It has a period, with 40° to 50° measured finely": (
        500,
        lambda simulation: simulation.detect_period(LOCALLY_DENSE_ANGLES),
    ),
    "A control removes the pattern": (500, Simulation.detect_removal),
    "A control changes the pattern's size": (500, Simulation.detect_size_change),
    "Quarter turns differ from other angles": (500, Simulation.detect_dip),
    "The best angle beats no rotation": (
        500,
        lambda simulation: simulation.detect_best_gain("none"),
    ),
    "The best angle beats no pretraining": (
        500,
        lambda simulation: simulation.detect_best_gain("start"),
    ),
    "The best angle beats the average angle": (
        500,
        lambda simulation: simulation.detect_best_gain("average"),
    ),
    "Data sets are identified": (150, lambda simulation: simulation.detect_fingerprint("dataset")),
    "Models are identified": (150, lambda simulation: simulation.detect_fingerprint("model")),
    "HoG explains Dice": (200, lambda simulation: simulation.detect_shortcut_verdict("explains")),
    "HoG does not explain Dice": (
        200,
        lambda simulation: simulation.detect_shortcut_verdict("does not explain"),
    ),
    "One of two pretexts leads": (500, Simulation.detect_pretext_lead),
    "A predictor correlates with accuracy": (
        1500,
        lambda simulation: simulation.detect_association(1),
    ),
    "Accuracy differs between those two kinds of data set": (
        1500,
        lambda simulation: simulation.detect_association(2),
    ),
    "A pretext is above chance": (5000, Simulation.detect_above_chance),
}


def simulate_detection_rates(claim):
    """Return the false positive rates on white and smooth noise, and the power on white noise."""
    trial_count, run_trial = CLAIMS[claim]
    simulations = Simulation(False, 0), Simulation(True, 0), Simulation(False, 1)
    return [
        np.mean([run_trial(simulation) for _ in range(trial_count)]) for simulation in simulations
    ]


@pytest.mark.parametrize("claim", CLAIMS)
def test_false_positive_rate_and_power_match_the_documented_values(claim):
    white_noise_rate, smooth_noise_rate, power = measured_rates = simulate_detection_rates(claim)
    assert max(white_noise_rate, smooth_noise_rate) <= 0.075
    assert power > 0.8
    manual = (WORKFLOW_DIR / "docs/statistics.md").read_text()
    row = re.search(rf"^\| {re.escape(claim)} \| (\d+)% \| (\d+)% \| (\d+)% \|", manual, re.M)
    assert [int(percentage) / 100 for percentage in row.groups()] == pytest.approx(
        measured_rates, abs=0.015
    )
