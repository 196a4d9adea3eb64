"""Paper A's classifier as published in its Appendix C, which scores 100% on noise.

It leaks the label in two ways: the true label selects one of the per-row weight vectors, and the
divisor differs for the true row. It is implemented so that the report can show its accuracy next to
its accuracy on shuffled labels.
"""

import numpy as np
from numpy.typing import NDArray

TRAIN_FRACTION = 10 / 16
MIN_COLUMN_COUNT = 4  # Each split needs two columns: the query's, and one to compare it with.
EPOCH_COUNT, SAMPLES_PER_ROW, LEARNING_RATE = 200, 20, 0.01


def predict_as_published(
    similarity: NDArray, labelings: NDArray, rng: np.random.Generator
) -> NDArray[np.intp]:
    """Fit weights on the first columns, and predict the label of each curve in the other columns.

    Args:
        similarity: (rows, columns, rows, columns).
        labelings: The result of `generate_labelings`.
        rng: Samples the training queries.

    Returns:
        (labelings, labels, test columns); the prediction for the curve that has each label.
    """
    column_count = similarity.shape[1]
    train_count = np.clip(round(TRAIN_FRACTION * column_count), 2, column_count - 2)
    splits = np.split(np.arange(column_count), [train_count])
    train_means, test_means = (
        _compute_mean_similarities(similarity, labelings, columns) for columns in splits
    )
    return (_fit_weights(train_means, rng) * test_means).argmax(axis=0)


def _compute_mean_similarities(
    similarity: NDArray, labelings: NDArray, columns: NDArray
) -> NDArray[np.float64]:
    """Compute eq. 4 within `columns`, excluding the query's column.

    Returns:
        (candidate labels, labelings, rows, columns).
    """
    row_count, column_count = len(similarity), len(columns)
    masked = similarity[:, columns][:, :, :, columns] * (1 - np.eye(column_count))[:, None, :]
    column_indices = np.arange(column_count)
    sums = []
    for labeling in labelings[:, :, columns]:
        # The axes are (rows, columns, candidate labels).
        label_sums = masked[:, :, labeling, column_indices].sum(axis=3)
        sums.append(label_sums[labeling, column_indices])
    divisor = column_count - np.eye(row_count)[:, None, :, None]
    return np.moveaxis(np.array(sums), 3, 0) / divisor


def _fit_weights(mean_similarities: NDArray, rng: np.random.Generator) -> NDArray[np.float64]:
    """Minimize the cross-entropy of `weights * mean_similarities` with Adam, from weights of 1.

    Returns:
        The weights, as (candidate labels, labelings, rows, 1).
    """
    label_count, labeling_count, row_count, column_count = mean_similarities.shape
    mean_similarities = np.ascontiguousarray(mean_similarities, dtype=np.float32)
    weights = np.ones((label_count, labeling_count, row_count, 1))
    first_moment, second_moment = np.zeros_like(weights), np.zeros_like(weights)
    true_labels = np.arange(row_count)
    # `buffer` is updated in place: logits, then probabilities, then per-query weight gradients.
    buffer = np.empty_like(mean_similarities)
    for step in range(1, EPOCH_COUNT + 1):
        query_frequencies = (
            rng.multinomial(SAMPLES_PER_ROW, [1 / column_count] * column_count, row_count)
            / SAMPLES_PER_ROW
        )
        np.multiply(weights.astype(np.float32), mean_similarities, out=buffer)
        buffer -= buffer.max(axis=0)
        np.exp(buffer, out=buffer)
        buffer /= buffer.sum(axis=0)
        buffer[true_labels, :, true_labels] -= 1
        buffer *= mean_similarities
        gradient = np.einsum("lfrc,rc->lfr", buffer, query_frequencies.astype(np.float32))
        gradient = gradient.reshape(weights.shape).astype(float)
        first_moment += 0.1 * (gradient - first_moment)
        second_moment += 0.001 * (gradient**2 - second_moment)
        weights -= (
            LEARNING_RATE
            * first_moment
            / (1 - 0.9**step)
            / (np.sqrt(second_moment / (1 - 0.999**step)) + 1e-8)
        )
    return weights
