import numpy as np
import pytest

from rotsig.statistics.shortcut import compare_dice_with_hog

ANGLES = np.arange(0, 361, 5.0)


def generate_curve(harmonic, seed, seed_count=4, amplitude=0.05):
    """Return a (seeds, angles) cosine of the given `harmonic`, plus Gaussian noise."""
    sinusoid = amplitude * np.cos(np.radians(harmonic * ANGLES))
    return 0.8 + sinusoid + np.random.default_rng(seed).normal(0, 0.01, (seed_count, len(ANGLES)))


@pytest.mark.parametrize(
    ("dice", "verdict", "reason"),
    [
        (generate_curve(4, 1), "explains", "strong"),
        (generate_curve(4, 1, amplitude=-0.05), "explains", "strong"),
        (generate_curve(3, 1), "does not explain", "weak"),
        (generate_curve(4, 1, amplitude=0), "cannot tell", "does not vary"),
        (generate_curve(4, 1, amplitude=0.005), "cannot tell", "allows both"),
        (np.ones((4, 73)), "cannot tell", "flat"),
        (generate_curve(4, 1, seed_count=1), "cannot tell", "one seed"),
    ],
)
def test_verdict_and_reason_match_synthetic_curves(dice, verdict, reason):
    comparison = compare_dice_with_hog(ANGLES, dice, generate_curve(4, 0, len(dice)))
    assert comparison["verdict"] == verdict
    assert reason in comparison["reason"]


def test_angles_0_and_360_are_excluded():
    dice, hog = generate_curve(3, 1, seed_count=1), generate_curve(4, 0, seed_count=1)
    expected = np.corrcoef(dice[0, 1:-1], hog[0, 1:-1])[0, 1]
    assert compare_dice_with_hog(ANGLES, dice, hog)["correlation"] == pytest.approx(expected)


@pytest.mark.parametrize(("amplitude", "verdict"), [(0.05, "explains"), (0, "cannot tell")])
def test_angle_0_neither_creates_nor_masks_a_correlation(amplitude, verdict):
    is_zero_angle = ANGLES % 360 == 0
    dice, hog = (
        generate_curve(4, 1, amplitude=amplitude) - 0.3 * is_zero_angle * (not amplitude),
        generate_curve(4, 0) - 2 * is_zero_angle,
    )
    assert compare_dice_with_hog(ANGLES, dice, hog)["verdict"] == verdict
