from contextlib import nullcontext
from copy import deepcopy
from functools import partial
from itertools import product

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from rotsig.acceleration import disable_optimizations
from rotsig.errors import RotsigError, TrainingFailure
from rotsig.methods import METHODS
from rotsig.models.encoders import load_encoder
from rotsig.training.encoder import PretrainingSpec, StaleEncoderError, extract_features
from rotsig.training.pretraining import Pretrainer
from study_harness import get_first_cell

STARTING_SPEC = PretrainingSpec(angle=30)
SPEC = PretrainingSpec(angle=30, seed=0, train_indices=tuple(range(32)))


def build_pretrainer(
    images, method, optimized=True, encoder="resnet18", optimizer="sgd", **pretrain_overrides
):
    """Build a Pretrainer for one float32 epoch from random weights."""
    signatures = {"encoders": [f"{encoder}.random"], "methods": [method]}
    signatures["pretrain"] = {
        "epochs": 1,
        "batch_size": 16,
        "precision": "float32",
    } | pretrain_overrides
    method_settings = {
        "optimizer": optimizer,
        "learning_rate": 0.003 if optimizer == "sgd" else "auto",
    }
    recipe = get_first_cell(
        "signatures", {"signatures": signatures, method: method_settings}
    ).recipe
    with nullcontext() if optimized else disable_optimizations():
        trainer = Pretrainer(recipe.pretraining, recipe.rotation, images)
    for name, tensor in trainer.initial_state.items():
        if name.endswith("weight") and not tensor.any():
            tensor.fill_(0.1)  # timm zero-initializes residual branches, which would hide errors
    return trainer


def train_and_extract_features(trainer):
    """Return the mean loss, and the rotated images' features before and after pretraining."""
    initial_features = extract_features(trainer.train_encoder(STARTING_SPEC), trainer.rotated_view)
    encoder = trainer.train_encoder(SPEC)
    trained_features = extract_features(encoder, trainer.rotated_view)
    return encoder.losses.mean().item(), initial_features.cpu(), trained_features.cpu()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
@pytest.mark.parametrize(
    ("method", "optimizer"),
    [*product(METHODS, ["adamw"]), *product(["simclr", "moco_v2"], ["sgd"]), ("simclr", "lars")],
)
def test_optimized_training_matches_reference_training(
    tiles, method, optimizer, device, monkeypatch
):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    images = torch.from_numpy(tiles).to(device)
    optimized, reference = (
        build_pretrainer(images, method, is_optimized, optimizer=optimizer)
        for is_optimized in (True, False)
    )
    for _ in range(3):  # on a GPU, the later fits replay a captured graph
        loss, _, trained_features = train_and_extract_features(optimized)
    reference_loss, initial_features, reference_features = train_and_extract_features(reference)
    assert loss == pytest.approx(reference_loss, rel=1e-3)
    # Adam takes a full-size step even where the gradient is only rounding error.
    tolerance = 0.03 if optimizer == "adamw" else 0.01
    assert (trained_features - reference_features).norm() < tolerance * (
        reference_features - initial_features
    ).norm()
    weight, reference_weight = (
        trainer.encoder.conv1.weight.detach() for trainer in (optimized, reference)
    )
    weight_update = reference_weight - reference.initial_state["conv1.weight"]
    assert (weight - reference_weight).norm() < 0.05 * weight_update.norm()


@pytest.mark.parametrize("method", METHODS)
def test_frozen_batch_norm_keeps_its_statistics_and_trains_its_weight(tiles, method):
    trainer = build_pretrainer(
        torch.from_numpy(tiles), method, encoder="test_resnet", optimizer="adamw"
    )
    for _ in range(2):  # feature extraction between fits must not unfreeze the statistics
        train_and_extract_features(trainer)
    for encoder in [
        trainer.encoder,
        getattr(trainer.method, "key_network", trainer.method.network)[0],
    ]:
        assert torch.equal(encoder.bn1.running_mean, trainer.initial_state["bn1.running_mean"])
        assert not torch.equal(encoder.bn1.weight, trainer.initial_state["bn1.weight"])


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize("method", METHODS)
def test_diverged_training_does_not_affect_the_next_training(tiles, method, optimizer):
    images = torch.from_numpy(tiles)
    trainer = build_pretrainer(images, method, encoder="test_resnet", optimizer=optimizer)
    expected = train_and_extract_features(trainer)
    trainer.step(torch.arange(16), torch.tensor(torch.nan))
    assert trainer.step(torch.arange(16), torch.tensor(0.1)).isnan()
    trainer.rotated_view.shift.fill_(torch.inf)
    assert trainer.train_encoder(SPEC) == TrainingFailure("pretraining diverged")
    trainer.rotated_view.shift.copy_(trainer.upright_view.shift)
    actual = train_and_extract_features(trainer)
    assert actual[0] == expected[0]
    assert torch.equal(actual[2], expected[2])


@pytest.mark.parametrize("diverges", [False, True])
def test_an_overwritten_encoder_raises_and_its_copied_weights_are_unchanged(tiles, diverges):
    trainer = build_pretrainer(torch.from_numpy(tiles), "simclr", encoder="test_resnet")
    encoder = trainer.train_encoder(STARTING_SPEC)
    weights = encoder.get_weights()
    expected = deepcopy(weights)
    if diverges:
        trainer.rotated_view.shift.fill_(torch.inf)
    assert isinstance(trainer.train_encoder(SPEC), TrainingFailure) == diverges
    extract = partial(extract_features, encoder, trainer.upright_view)
    for use_encoder in (encoder.get_weights, encoder.get_views, extract):
        with pytest.raises(StaleEncoderError, match="angle=30"):
            use_encoder()
    torch.testing.assert_close(weights, expected, rtol=0, atol=0)


@pytest.mark.parametrize("method", METHODS)
def test_held_out_images_do_not_affect_pretraining(tiles, method):
    modified_tiles = tiles.copy()
    modified_tiles[32:] = 0
    trainers = (
        build_pretrainer(torch.from_numpy(images), method, encoder="test_resnet")
        for images in (tiles, modified_tiles)
    )
    original_result, modified_result = map(train_and_extract_features, trainers)
    assert torch.equal(original_result[2][:32], modified_result[2][:32])


@pytest.mark.parametrize(
    ("method", "optimizer"),
    [("moco_v2", "sgd"), ("simclr", "lars"), ("byol", "sgd"), ("vicreg", "sgd")],
)
def test_a_step_never_reads_a_value_back_to_the_host(tiles, method, optimizer):
    class OperationTagRecorder(TorchDispatchMode):
        def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
            tags.update(operation.tags if operation != torch.ops.aten.index.Tensor else [])
            return operation(*args, **(kwargs or {}))

    tags = set()
    trainer = build_pretrainer(
        torch.from_numpy(tiles), method, encoder="test_resnet", optimizer=optimizer
    )
    trainer.train_encoder(SPEC)
    with OperationTagRecorder():
        trainer.step(torch.arange(16), torch.tensor(0.01))
    assert tags
    assert not tags & {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}


@pytest.mark.parametrize("method", METHODS)
def test_bfloat16_is_used_only_where_it_is_native_and_is_near_float32(tiles, method, monkeypatch):
    def train_with_precision(precision, is_native):
        """Return the resolved precision and the loss of the first step."""
        monkeypatch.setattr("rotsig.acceleration.precision.has_native_bfloat16", lambda: is_native)
        images = torch.from_numpy(tiles)
        trainer = build_pretrainer(images, method, encoder="test_resnet", precision=precision)
        return trainer.optimized_model.precision, trainer.train_encoder(SPEC).losses[0, 0].item()

    float32_result, bfloat16_result = (
        train_with_precision("float32", True),
        train_with_precision("bfloat16", True),
    )
    # "auto" resolves to float32 because this encoder is small.
    assert (
        train_with_precision("bfloat16", False)
        == train_with_precision("auto", True)
        == float32_result
    )
    assert (float32_result[0], bfloat16_result[0]) == ("float32", "bfloat16")
    assert 0 < abs(bfloat16_result[1] / float32_result[1] - 1) < 0.05


def test_image_size_that_is_not_a_multiple_of_the_patch_size_is_rejected():
    with pytest.raises(RotsigError, match="ignore 23% of each. .* multiple of 14, such as 42"):
        load_encoder("vit_small_patch14_dinov2.random", 32, 3)
    image = torch.randn(1, 3, 42, 42, requires_grad=True)
    load_encoder("vit_small_patch14_dinov2.random", 42, 3)(image)[:, 0].sum().backward()
    assert image.grad.all()
