"""Paired gains between encoders, with intervals that cover the seeds and the finite test set."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from rotsig.statistics.noise import IntervalEstimate, compute_t_critical_value

START_ENCODER_INDEX = 0


@dataclass(frozen=True)
class PolicyScores:
    """Per-image test scores of the starting encoder and of one pretrained encoder per policy.

    The seeds test on different subsets of one pool of images.

    Attributes:
        scores: One (encoders, test images) array per seed. Row `START_ENCODER_INDEX` is the
            encoder before pretraining.
        groups: One (test images,) array per seed, with the group of each image.
    """

    scores: Sequence[NDArray]
    groups: Sequence[NDArray]

    @property
    def means(self) -> NDArray:
        """The mean score over the test images, as (seeds, encoders)."""
        return np.array([scores.mean(axis=1) for scores in self.scores])

    def estimate_gain(self, encoder_index: int, baseline_index: int) -> IntervalEstimate:
        """Estimate the mean score of encoder `encoder_index` minus that of `baseline_index`.

        The interval holds for all policies' gains over the baseline at once, so it is valid for
        the best policy. Seeds and image groups are crossed sources of noise, so their variances
        add, minus the term that both include (Cameron, Gelbach and Miller 2011).
        """
        gains = self.means[:, encoder_index] - self.means[:, baseline_index]
        if len(gains) < 2 or encoder_index == baseline_index:
            return (
                IntervalEstimate(gains.mean())
                if encoder_index != baseline_index
                else IntervalEstimate(0.0, 0.0, 0.0)
            )
        seed_terms = self._estimate_seed_variances(baseline_index)
        image_variance, overlap_variance, group_count = self._estimate_image_variance(
            encoder_index, baseline_index
        )
        seed_variance = sum(variance for variance, _ in seed_terms)
        total_variance = max(
            seed_variance + image_variance - overlap_variance, seed_variance, image_variance
        )
        # Satterthwaite's approximation of the degrees of freedom.
        denominator = sum(
            variance**2 / dof
            for variance, dof in [*seed_terms, (image_variance, max(group_count - 1, 1))]
        )
        total_dof = (seed_variance + image_variance) ** 2 / denominator if denominator else 1
        comparison_count = self.means.shape[1] - (1 if baseline_index == START_ENCODER_INDEX else 2)
        return IntervalEstimate.from_margin(
            gains.mean(),
            compute_t_critical_value(total_dof, comparison_count) * np.sqrt(total_variance),
        )

    def _estimate_seed_variances(self, baseline_index: int) -> list[tuple[float, int]]:
        """Return the between-seed terms of a mean gain's variance, with their degrees of freedom.

        The variance is pooled over all policies, because a few seeds estimate one policy's poorly.
        """
        gains = self.means[:, 1:] - self.means[:, [START_ENCODER_INDEX]]
        seed_count, policy_count = gains.shape
        shared_term = gains.mean(axis=1).var(ddof=1) / seed_count, seed_count - 1
        if policy_count == 1:
            return [shared_term]
        residuals = gains - gains.mean(axis=0) - gains.mean(axis=1, keepdims=True) + gains.mean()
        dof = (seed_count - 1) * (policy_count - 1)
        residual_variance = (residuals**2).sum() / dof / seed_count
        return (
            [shared_term, (residual_variance * (1 - 1 / policy_count), dof)]
            if baseline_index == START_ENCODER_INDEX
            else [(2 * residual_variance, dof)]
        )

    def _estimate_image_variance(
        self, encoder_index: int, baseline_index: int
    ) -> tuple[float, float, int]:
        """Estimate the variance of a mean gain that is due to sampling the image groups.

        Returns:
            That variance, its component that differs between seeds, and the number of groups.
        """
        group_ids = np.unique(np.concatenate(self.groups))
        influences = np.zeros((len(self.scores), len(group_ids)))
        for influence, scores, groups in zip(influences, self.scores, self.groups, strict=True):
            gains = scores[encoder_index] - scores[baseline_index]
            np.add.at(
                influence, np.searchsorted(group_ids, groups), (gains - gains.mean()) / len(gains)
            )
        scale = len(group_ids) / max(len(group_ids) - 1, 1) / len(influences) ** 2
        return (
            scale * (influences.sum(axis=0) ** 2).sum(),
            scale * (influences**2).sum(),
            len(group_ids),
        )


def select_recommended_policy(
    gains_over_start: Sequence[IntervalEstimate],
    gains_over_no_rotation: Sequence[IntervalEstimate],
    no_rotation_index: int,
) -> int | None:
    """Return the index of the best policy that significantly beats the starting encoder, or None.

    Among those policies, the no-rotation policy and any that significantly beat it take precedence.
    """
    significant = [index for index, gain in enumerate(gains_over_start) if gain.low > 0]
    preferred = [
        index
        for index in significant
        if index == no_rotation_index or gains_over_no_rotation[index].low > 0
    ]
    return max(
        preferred or significant, key=lambda index: gains_over_start[index].value, default=None
    )
