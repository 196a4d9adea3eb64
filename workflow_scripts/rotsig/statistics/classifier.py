"""A classifier that predicts a curve's row in a grid from the curves of other columns.

`groups` gives each column a group index (for example, one group for all methods of an encoder), and
each group is held out in turn. To predict columns instead, the caller transposes the grid.
"""

import numpy as np
from numpy.typing import NDArray


def generate_labelings(
    row_count: int, groups: NDArray, shuffle_count: int, rng: np.random.Generator
) -> NDArray:
    """Return the true labeling followed by `shuffle_count` random permutations of it.

    The columns of a group share one permutation, because they may be similar whatever their labels.

    Returns:
        (1 + shuffle_count, labels, columns); the index of the row whose curve has each label.
    """
    identity = np.broadcast_to(
        np.arange(row_count)[:, None], (1 + shuffle_count, row_count, groups.max() + 1)
    )
    return np.concatenate([identity[:1], rng.permuted(identity[1:], axis=1)])[:, :, groups]


def predict_labels(similarity: NDArray, groups: NDArray, labelings: NDArray) -> NDArray[np.intp]:
    """Predict the label of each curve from the curves of other groups, under each labeling.

    A label's score is the mean similarity of its curves to the query (paper A, eq. 4), minus half
    their mean similarity to each other. The second term replaces the paper's fitted weights: it
    corrects for a label with low-noise curves being similar to every query. Fitted weights would
    dominate cosine similarities, which are all near 1.

    Args:
        similarity: (rows, columns, rows, columns).
        groups: (columns,); the group index of each column.
        labelings: The result of `generate_labelings`.

    Returns:
        (labelings, labels, columns); the prediction for the curve that has each label.
    """
    columns, is_other_group = np.arange(len(groups)), groups[:, None] != groups
    reference_weights = is_other_group / is_other_group.sum(axis=1, keepdims=True)
    # The axes are (query, first reference, second reference).
    pair_mask = is_other_group[:, :, None] & is_other_group[:, None, :] & is_other_group
    pair_weights = pair_mask.reshape(len(groups), -1) / pair_mask.sum(axis=(1, 2)).clip(1)[:, None]
    predictions = []
    for labeling in labelings:
        permuted = similarity[labeling, columns][:, :, labeling, columns]
        within_label = np.einsum("ljlk->jkl", permuted).reshape(-1, len(labeling))
        scores = (
            np.einsum("rclk,ck->rcl", permuted, reference_weights) - pair_weights @ within_label / 2
        )
        predictions.append(scores.round(12).argmax(axis=2))
    return np.array(predictions)
