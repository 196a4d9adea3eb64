import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

import rotsig
from rotsig.statistics import published_classifier
from rotsig.statistics.fingerprint import compute_fingerprints, evaluate_published_classifier
from rotsig.statistics.similarity import compute_similarities


def sample_noise(*shape, seed=0, mean=0.8):
    return np.random.default_rng(seed).normal(mean, 0.02, shape)


def index_scores(table):
    return table.set_index(["target", "similarity"]).sort_index()


def test_noise_scores_at_chance_but_100_percent_with_the_published_classifier():
    names = list("abcdefghijklmnop")
    fingerprints = compute_fingerprints(
        sample_noise(1, 16, 16, 360), names, names, names, shuffle_count=19
    )
    assert (fingerprints.scores.chance == 1 / 16).all()
    assert (fingerprints.scores.curves == 16 * 16).all()
    assert fingerprints.scores.accuracy.max() < 0.12
    cosine = evaluate_published_classifier(sample_noise(1, 16, 16, 360), names, names).query(
        "similarity == 'cosine'"
    )
    assert len(cosine) == 2
    assert (cosine[["accuracy", "shuffled_accuracy"]] > 0.99).all(axis=None)


def test_p_values_are_calibrated_on_noise():
    tables = [rotsig.identify(sample_noise(6, 8, 24, seed=seed), shuffles=19) for seed in range(40)]
    p_values = np.concatenate([table.p_value for table in tables])
    # Accuracies are discrete, and their ties make the permutation test slightly conservative.
    for alpha in (0.05, 0.25, 0.5):
        assert alpha / 3 <= (p_values <= alpha).mean() <= alpha + 0.02


def test_per_dataset_shapes_identify_datasets_but_not_models():
    shapes = sample_noise(8, 1, 90, seed=1, mean=0)
    table = index_scores(
        rotsig.identify(sample_noise(8, 8, 90) + shapes - shapes.mean(axis=2, keepdims=True))
    )
    by_shape = table.loc["dataset"].drop("level")
    assert (by_shape.accuracy > 0.95).all()
    assert (by_shape.p_value == 1 / 200).all()
    assert (table.loc["model"].p_value > 0.02).all()


def test_constant_offsets_are_identified_by_level_but_not_by_correlation():
    table = index_scores(
        rotsig.identify(sample_noise(8, 8, 90) + np.linspace(-0.2, 0.1, 8)[:, None, None])
    )
    assert table.accuracy["dataset", "level"] == table.accuracy["dataset", "l2"] == 1
    assert table.p_value["dataset", "correlation"] > 0.05


def test_noise_shared_within_a_seed_is_no_fingerprint_across_seeds():
    curves = sample_noise(3, 8, 8, 90) + sample_noise(3, 8, 1, 90, seed=1, mean=0)
    single_seed_scores, three_seed_scores = (
        index_scores(rotsig.identify(grid)) for grid in (curves[0], curves)
    )
    assert single_seed_scores.accuracy["dataset", "cosine"] == 1
    assert three_seed_scores.accuracy["dataset", "cosine"] <= 0.5


def test_similarities_equal_scipy_on_the_shared_angles():
    curves = sample_noise(1, 2, 1, 30)
    curves[0, 0, 0, :5] = np.nan
    x, y = curves[0, :, :, 5:]
    similarities = {
        name: values[0, 0, 1, 0] for name, values in compute_similarities(curves).items()
    }
    assert similarities["cosine"] == pytest.approx(1 - cdist(x, y, "cosine").item(), abs=1e-12)
    assert similarities["correlation"] == pytest.approx(1 - cdist(x, y, "correlation").item())
    assert similarities["l2"] == pytest.approx(-cdist(x, y).item() * np.sqrt(30 / 25))
    assert similarities["level"] == pytest.approx(-abs(x.mean() - y.mean()))


def test_published_weight_fit_equals_torch_adam_on_the_cross_entropy():
    means = np.random.default_rng(0).normal(size=(4, 1, 4, 5))
    rng, weights = np.random.default_rng(1), torch.ones(4, 4, requires_grad=True)
    adam = torch.optim.Adam([weights], lr=0.01)
    for _ in range(200):
        counts = torch.tensor(rng.multinomial(20, [0.2] * 5, 4)).flatten()
        queries = torch.tensor(means).flatten(1).T.repeat_interleave(counts, dim=0)
        adam.zero_grad()
        truth = torch.arange(80) // 20
        torch.nn.functional.cross_entropy(weights[truth] * queries, truth).backward()
        adam.step()
    fitted = published_classifier._fit_weights(means, np.random.default_rng(1))
    np.testing.assert_allclose(fitted[:, 0, :, 0].T, weights.detach(), atol=1e-4)


def test_note_states_the_minimum_size_of_a_too_small_grid():
    table = index_scores(rotsig.identify(sample_noise(4, 2, 10), encoders=["a", "a"]))
    assert table.loc["dataset"].accuracy.isna().all()
    assert table.loc["dataset"].note.str.contains("two data sets and two encoders").all()
    assert table.loc["model"].accuracy.notna().all()


@pytest.mark.parametrize("curves", [np.full((4, 4, 9), np.nan), sample_noise(1, 1, 1)])
def test_grid_without_comparable_curves_has_a_note_and_nan_accuracy(curves):
    table = rotsig.identify(curves)
    assert table.accuracy.isna().all()
    assert table.note.str.contains("needs at least two").all()


def test_equal_curves_score_exactly_chance():
    table = rotsig.identify(np.ones((4, 4, 9)))
    assert table[["accuracy", "p_value"]].to_numpy().tolist() == [[0.25, 1]] * 8


def test_encoder_specific_shapes_do_not_identify_datasets():
    curves = sample_noise(8, 8, 90) + 3 * sample_noise(8, 4, 90, seed=1, mean=0).repeat(2, axis=1)
    table = index_scores(rotsig.identify(curves, encoders=np.arange(8) // 2)).loc["dataset"]
    assert table.accuracy.max() < 0.3
    assert table.p_value.min() > 0.0125


@given(st.permutations(range(4)), st.permutations(range(6)))
@settings(max_examples=8)
def test_scores_are_invariant_to_dataset_and_model_order(rows, columns):
    curves = sample_noise(2, 4, 6, 24) + 0.3 * sample_noise(4, 1, 24, seed=1, mean=0)
    datasets, models, encoders = (
        np.array(list(letters)) for letters in ("abcd", "uvwxyz", "ppqqrr")
    )
    permuted = compute_fingerprints(
        curves[:, rows][:, :, columns], datasets[rows], models[columns], encoders[columns], 39
    )
    assert permuted.scores.equals(
        compute_fingerprints(curves, datasets, models, encoders, 39).scores
    )


@pytest.mark.parametrize("seed", range(3))
def test_cosine_identifies_low_amplitude_shapes_on_a_shared_offset(seed):
    sinusoids = np.cos(np.radians(np.arange(1, 17)[:, None, None] * np.arange(3600) / 10))
    table = index_scores(
        rotsig.identify(sample_noise(16, 16, 3600, seed=seed) + 0.01 * sinusoids, shuffles=1)
    )
    assert table.accuracy["dataset", "cosine"] == table.accuracy["dataset", "l2"] == 1


def test_predictions_are_not_biased_toward_a_low_noise_dataset():
    noise_scales = np.linspace(0.2, 1.5, 8)[:, None, None]
    curves = (
        0.8
        + noise_scales * sample_noise(8, 8, 200, mean=0)
        + 0.4 * sample_noise(8, 1, 200, seed=1, mean=0)
    )
    assert index_scores(rotsig.identify(curves, shuffles=1)).accuracy["dataset", "l2"] > 0.95


def test_angle_0_is_no_fingerprint():
    curves, angles = sample_noise(6, 6, 24), np.arange(0, 360, 15)
    curves[:, :, 0] += np.linspace(-0.7, 0.2, 6)[:, None]
    assert index_scores(rotsig.identify(curves)).p_value["dataset", "l2"] == 0.005
    assert index_scores(rotsig.identify(curves, angles=angles)).p_value["dataset", "l2"] > 0.05


def test_gaps_are_excluded_and_reported_in_the_note():
    curves = sample_noise(6, 8, 60) + sample_noise(6, 1, 60, seed=1, mean=0)
    curves[np.random.default_rng(0).random(curves.shape) < 0.1] = np.nan
    curves[:, 3] = np.nan
    row = index_scores(rotsig.identify(curves)).loc["dataset", "cosine"]
    assert row.accuracy > 0.9
    assert row.note.startswith("Left out, as mostly gaps: 3.")
