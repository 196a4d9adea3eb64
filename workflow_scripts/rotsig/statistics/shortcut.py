"""A test of whether the HoG accuracy curve explains a Dice curve."""

import numpy as np
from numpy.typing import NDArray
from scipy import stats

from rotsig.statistics.angle_grid import get_evenly_spaced_indices, select_complete_angles
from rotsig.statistics.noise import ALPHA, decompose_variance, estimate_mean_over_seeds

STRONG_CORRELATION = 0.5
_MIN_ANGLE_COUNT = 4


def compare_dice_with_hog(angles: NDArray, dice: NDArray, hog: NDArray) -> dict[str, float | str]:
    """Correlate the (seeds, angles) curves `dice` and `hog` across angles.

    Returns:
        The table columns `verdict` and `reason` and, where they can be computed, `correlation` and
        its interval's `low` and `high`.
    """
    angles, dice, hog = select_complete_angles(angles, dice, hog)
    dice, hog = (values[:, get_evenly_spaced_indices(angles)] for values in (dice, hog))
    if dice.shape[1] < _MIN_ANGLE_COUNT:
        reason = f"the curves share under {_MIN_ANGLE_COUNT} angles besides 0"
        return {"verdict": "cannot tell", "reason": reason}
    if not (np.ptp(dice, axis=1).all() and np.ptp(hog, axis=1).all()):
        return {"verdict": "cannot tell", "reason": "one of the curves is flat"}
    fisher_z = np.arctanh(stats.pearsonr(dice, hog, axis=1).statistic.clip(-0.999999, 0.999999))
    row: dict[str, float | str] = {
        "correlation": np.tanh(fisher_z.mean()),
        "verdict": "cannot tell",
    }
    dice_anova, hog_anova = decompose_variance(dice), decompose_variance(hog)
    if not (dice_anova and hog_anova):
        return row | {"reason": "one seed gives no interval"}

    _, low, high = np.tanh(estimate_mean_over_seeds(fisher_z))
    row |= {"low": low, "high": high}
    if dice_anova.p_value > ALPHA:
        return row | {"reason": "Dice does not vary with the angle beyond seed noise"}
    if low > STRONG_CORRELATION or high < -STRONG_CORRELATION:
        return row | {"verdict": "explains", "reason": "the correlation is strong"}
    # Noise attenuates a correlation, so even identical patterns reach only `max_correlation`.
    max_correlation = np.sqrt(
        np.prod([anova.angle / (anova.angle + anova.residual) for anova in (dice_anova, hog_anova)])
    )
    if max(-low, high) < STRONG_CORRELATION * max_correlation:
        return row | {"verdict": "does not explain", "reason": "the correlation is weak"}
    return row | {"reason": "the interval allows both a weak and a strong correlation"}
