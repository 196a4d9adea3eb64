import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from rotsig.acceleration import disable_optimizations
from rotsig.config.loading import load_settings
from rotsig.controls.standard import ROTATED_NEGATIVES_CONTROL
from rotsig.training.pair_probe import PairProbe, sample_pairs


@given(st.sets(st.integers(0, 99), min_size=2), st.booleans())
def test_negative_pairs_join_different_images_of_the_same_split(indices, rotate_negatives):
    indices = torch.tensor(sorted(indices))
    pairs = sample_pairs(indices, 3, 100, torch.Generator().manual_seed(0))
    pairs = ROTATED_NEGATIVES_CONTROL.transform(pairs, 100) if rotate_negatives else pairs
    positive, negative = (
        pairs.feature_indices[pairs.labels == 1],
        pairs.feature_indices[pairs.labels == 0],
    )
    assert torch.equal(positive, torch.stack([indices, indices + 100], dim=1))
    assert (negative[:, 0] != negative[:, 1] % 100).all()
    assert torch.equal(
        (negative[:, 1] - 100 * rotate_negatives).sort().values, indices.repeat_interleave(3)
    )


@pytest.mark.parametrize(
    ("features_match", "min_accuracy", "max_accuracy"), [(True, 0.9, 1), (False, 0.4, 0.6)]
)
def test_probe_is_above_chance_only_if_the_pair_features_match(
    features_match, min_accuracy, max_accuracy
):
    rng = torch.Generator().manual_seed(0)
    upright, unrelated = torch.randn(2, 640, 4, generator=rng)
    features = torch.cat([upright, upright if features_match else unrelated])
    probe = PairProbe(load_settings({}).signatures.probe, 8, torch.device("cpu"))
    probe.fit(features, sample_pairs(torch.arange(512), 1, 640, rng), seed=0)
    test_pairs = sample_pairs(torch.arange(512, 640), 16, 640, rng)
    assert min_accuracy <= probe.compute_balanced_accuracy(features, test_pairs) <= max_accuracy


def test_dual_form_training_gives_the_reference_weights():
    rng = torch.Generator().manual_seed(0)
    features = torch.randn(100, 64, generator=rng)
    pairs = sample_pairs(torch.arange(50), 1, 50, rng)
    settings = load_settings({}).signatures.probe.model_copy(update={"batch_size": 16, "epochs": 3})
    optimized = PairProbe(settings, 128, torch.device("cpu"))
    with disable_optimizations():
        reference = PairProbe(settings, 128, torch.device("cpu"))
    optimized.trainer.step = None  # 100 pairs < 128 inputs, so the primal step must not run
    for probe in (optimized, optimized, reference):
        probe.fit(features, pairs, seed=0)
    torch.testing.assert_close(optimized.network.state_dict(), reference.network.state_dict())
