"""Permutation tests of whether a held-out curve identifies its dataset or its model."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from math import factorial

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from rotsig.statistics.angle_grid import to_curve_grid
from rotsig.statistics.classifier import generate_labelings, predict_labels
from rotsig.statistics.noise import ALPHA
from rotsig.statistics.published_classifier import MIN_COLUMN_COUNT, predict_as_published
from rotsig.statistics.similarity import SIMILARITY_NAMES, compute_similarities

CORRECTED_ALPHA = ALPHA / len(SIMILARITY_NAMES)  # Bonferroni: there is one test per similarity.
DEFAULT_SHUFFLE_COUNT = 199
TOO_FEW_LABELS_NOTE = "Even a perfect score cannot beat chance with so few"
_PUBLISHED_SHUFFLE_COUNT = 19
TARGET_NOUNS = {"dataset": "data sets", "model": "encoder-method pairs"}
_HELD_OUT_NOUNS = {"dataset": "encoders", "model": "data sets"}


@dataclass(frozen=True)
class FingerprintTables:
    """The fingerprint classifier's scores, and its prediction for each held-out curve."""

    scores: pd.DataFrame  # Columns: target, similarity, accuracy, chance, p_value, curves, note.
    predictions: pd.DataFrame  # Columns: target, similarity, truth, predicted.


def identify(
    curves: ArrayLike,
    shuffles: int = DEFAULT_SHUFFLE_COUNT,
    seed: int = 0,
    *,
    encoders: Sequence[object] | None = None,
    angles: ArrayLike | None = None,
) -> pd.DataFrame:
    """Test whether held-out curves identify their dataset and their model, without label leakage.

    Args:
        curves: (datasets, models, angles), optionally with a leading seed axis. NaN marks a gap.
        shuffles: Number of label permutations for the p-values.
        seed: Seed of the permutations.
        encoders: The encoder of each model. Models that share an encoder are held out together;
            by default none share one.
        angles: The angles in degrees. If given, 0 and 360 are excluded.

    Returns:
        One row per `target` and `similarity`. If the grid is too small, `accuracy` is NaN and
        `note` gives the reason.
    """
    grid, _ = to_curve_grid(curves, angles)
    datasets, models = ([str(index) for index in range(count)] for count in grid.shape[1:3])
    encoder_names = models if encoders is None else [str(encoder) for encoder in encoders]
    if len(encoder_names) != len(models):
        raise ValueError(
            f"encoders must be {len(models)} names, one for each model. Got {len(encoder_names)}."
        )
    return compute_fingerprints(grid, datasets, models, encoder_names, shuffles, seed).scores


def compute_fingerprints(
    curves: NDArray,
    datasets: Sequence[str],
    models: Sequence[str],
    encoders: Sequence[str],
    shuffle_count: int = DEFAULT_SHUFFLE_COUNT,
    seed: int = 0,
) -> FingerprintTables:
    """Classify each held-out curve by dataset and by model, and test the accuracy by permutation.

    `curves` is (seeds, datasets, models, angles), and `encoders[i]` is the encoder of `models[i]`.
    """
    rows, columns = _select_usable_indices(curves, datasets, models)
    labels_by_target = {"dataset": np.array(datasets)[rows], "model": np.array(models)[columns]}
    held_out_names = {"dataset": np.array(encoders)[columns], "model": labels_by_target["dataset"]}
    dropped = [name for name in datasets if name not in labels_by_target["dataset"]]
    dropped += [name for name in models if name not in labels_by_target["model"]]
    notes = [f"Left out, as mostly gaps: {', '.join(dropped)}."] if dropped else []
    curves = curves[:, rows][:, :, columns]
    if gap_count := int((~np.isfinite(curves)).sum()):
        notes.append(
            f"Curves are compared on the angles that both have (values lacking: {gap_count})."
        )
    similarities = compute_similarities(curves)

    scores, predictions = [], []
    for target, labels in labels_by_target.items():
        group_names, groups = np.unique(held_out_names[target], return_inverse=True)
        note = " ".join([*_describe_size_limits(target, len(labels), len(group_names)), *notes])
        rng = np.random.default_rng(seed)
        for name, similarity in similarities.items():
            if len(labels) < 2 or len(group_names) < 2:
                scores.append((target, name, np.nan, np.nan, np.nan, 0, note))
                continue
            predicted, shuffled_accuracies = _classify_curves(
                _move_target_to_rows(target, similarity), labels, groups, shuffle_count, rng
            )
            truth = labels.repeat(len(groups))
            accuracy = (predicted == truth).mean()
            p_value = (1 + (shuffled_accuracies >= accuracy).sum()) / (1 + shuffle_count)
            scores.append((target, name, accuracy, 1 / len(labels), p_value, len(truth), note))
            predictions += [(target, name, *pair) for pair in zip(truth, predicted, strict=True)]

    def build_table(records: list, *column_names: str) -> pd.DataFrame:
        return pd.DataFrame(records, columns=["target", "similarity", *column_names])

    return FingerprintTables(
        build_table(scores, "accuracy", "chance", "p_value", "curves", "note"),
        build_table(predictions, "truth", "predicted"),
    )


def _classify_curves(
    similarity: NDArray,
    labels: NDArray,
    groups: NDArray,
    shuffle_count: int,
    rng: np.random.Generator,
) -> tuple[NDArray, NDArray]:
    """Return each curve's predicted label in row-major order, and the accuracy of each shuffle."""
    # Sort the labels so that neither ties nor shuffles depend on their order in the config.
    order = labels.argsort()
    labelings = order[generate_labelings(len(labels), groups, shuffle_count, rng)]
    predicted = predict_labels(similarity, groups, labelings)
    return labels[order][predicted[0]][order.argsort()].ravel(), _compute_accuracies(predicted)[1:]


def evaluate_published_classifier(
    curves: NDArray, datasets: Sequence[str], models: Sequence[str]
) -> pd.DataFrame:
    """Return the accuracy of paper A's classifier and split, with true and with shuffled labels.

    `curves` is (seeds, datasets, models, angles). A target whose grid is too small gets no rows.
    """
    rows, columns = _select_usable_indices(curves, datasets, models)
    similarities, scores = compute_similarities(curves[:, rows][:, :, columns]), []
    for target, name in product(TARGET_NOUNS, ["cosine", "l2"]):
        similarity, rng = _move_target_to_rows(target, similarities[name]), np.random.default_rng(0)
        label_count, column_count = similarity.shape[:2]
        if label_count > 1 and column_count >= MIN_COLUMN_COUNT:
            labelings = generate_labelings(
                label_count, np.arange(column_count), _PUBLISHED_SHUFFLE_COUNT, rng
            )
            accuracies = _compute_accuracies(predict_as_published(similarity, labelings, rng))
            scores.append((target, name, accuracies[0], accuracies[1:].mean()))
    return pd.DataFrame(scores, columns=["target", "similarity", "accuracy", "shuffled_accuracy"])


def _move_target_to_rows(target: str, similarity: NDArray) -> NDArray:
    """Transpose (datasets, models, datasets, models) `similarity` so that `target` indexes rows."""
    return similarity if target == "dataset" else similarity.transpose(1, 0, 3, 2)


def _compute_accuracies(predicted: NDArray) -> NDArray:
    """Return the accuracy of each labeling, from (labelings, labels, columns) predictions."""
    return (predicted == np.arange(predicted.shape[1])[:, None]).mean(axis=(1, 2))


def _describe_size_limits(target: str, label_count: int, group_count: int) -> list[str]:
    """Return one note if the grid is too small to classify or to reach significance, else none."""
    counts = f"this study has {label_count} and {group_count}."
    if label_count < 2 or group_count < 2:
        return [
            f"A study needs at least two {TARGET_NOUNS[target]} and two "
            f"{_HELD_OUT_NOUNS[target]}; {counts}"
        ]
    if factorial(label_count) ** (group_count - 1) < 1 / CORRECTED_ALPHA:
        return [
            f"{TOO_FEW_LABELS_NOTE} {TARGET_NOUNS[target]} and {_HELD_OUT_NOUNS[target]}; {counts}"
        ]
    return []


def _select_usable_indices(
    curves: NDArray, datasets: Sequence[str], models: Sequence[str]
) -> tuple[list[int], list[int]]:
    """Return dataset and model indices at which every curve is finite at over half of its angles.

    The row or column with the highest fraction of sparser curves is dropped until none remain.
    """
    is_sparse = (2 * np.isfinite(curves).sum(axis=3) <= curves.shape[3]).any(axis=0)
    rows, columns = (np.argsort(names).tolist() for names in (datasets, models))
    while (remaining := is_sparse[np.ix_(rows, columns)]).any():
        row_fractions, column_fractions = remaining.mean(axis=1), remaining.mean(axis=0)
        if row_fractions.max() > column_fractions.max():
            del rows[row_fractions.argmax()]
        else:
            del columns[column_fractions.argmax()]
    return sorted(rows), sorted(columns)
