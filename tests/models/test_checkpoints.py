"""Importing users' checkpoints in the layouts that training scripts save."""

import argparse

import pytest
import timm
import torch
from safetensors.torch import save_file
from torch import nn

from rotsig.errors import RotsigError
from rotsig.models.encoders import import_checkpoint, load_encoder
from rotsig.settings.encoders import resolve_custom_weights_name
from rotsig.settings.shared import CheckpointConfig

ARCHITECTURE = "test_resnet"


def build_model(seed=1, name=ARCHITECTURE, **options):
    torch.manual_seed(seed)
    return timm.create_model(name, **options).eval()


def get_prefixed_state(prefix, model):
    return {prefix + name: tensor for name, tensor in model.state_dict().items()}


def import_and_load(directory, checkpoint, name=ARCHITECTURE, size=32, channels=3, **options):
    """Save `checkpoint` as lab.pth (None reuses that file), import it and load the encoder."""
    if checkpoint is not None:
        torch.save(checkpoint, directory / "lab.pth")
    weights_name, checkpoint_file = resolve_custom_weights_name("lab", name), directory / "lab.pth"
    import_checkpoint(
        weights_name,
        CheckpointConfig(architecture=name, file=checkpoint_file, **options),
        directory / "copy",
    )
    return load_encoder(weights_name, size, channels, directory / "copy").eval()


def assert_same_features(encoder, original, channels=3):
    """Remove the classifier of `original`, and compare checkpoint models on random images."""
    images = torch.randn(2, channels, 32, 32)
    original.reset_classifier(0)
    torch.testing.assert_close(encoder(images), original(images))


CHECKPOINT_LAYOUTS = {
    "state_dict": lambda model: model.state_dict(),
    "DataParallel": lambda model: {"state_dict": get_prefixed_state("module.", model), "epoch": 3},
    "Lightning": lambda model: {
        "state_dict": get_prefixed_state("backbone.", model) | {"head.weight": torch.ones(2)}
    },
    "MoCo": lambda model: {
        "state_dict": get_prefixed_state("module.encoder_k.", build_model(2))
        | get_prefixed_state("module.encoder_q.", model),
        "optimizer": {"state": {0: {"momentum_buffer": torch.ones(3)}}},
    },
    "compiled": lambda model: {
        "model": get_prefixed_state("_orig_mod.", model),
        "args": argparse.Namespace(lr=1),
    },
    "Sequential": lambda model: get_prefixed_state(
        "backbone.", nn.Sequential(*list(model.children())[:-1])
    ),
}


@pytest.mark.parametrize("layout", CHECKPOINT_LAYOUTS)
def test_encoder_is_extracted_from_common_checkpoint_layouts(tmp_path, layout):
    assert_same_features(
        import_and_load(tmp_path, CHECKPOINT_LAYOUTS[layout](build_model())), build_model()
    )


def test_grayscale_safetensors_file_is_detected_by_content(tmp_path):
    save_file(build_model(in_chans=1).state_dict(), tmp_path / "lab.pth")
    assert_same_features(
        import_and_load(tmp_path, None, channels=1), build_model(in_chans=1), channels=1
    )


def test_vit_position_embeddings_are_resized_to_the_image_size(tmp_path):
    encoder = import_and_load(
        tmp_path, (vit := build_model(name="test_vit")).state_dict(), "test_vit"
    )
    assert encoder.pos_embed.shape[1] == 5
    assert torch.equal(encoder.blocks[0].attn.qkv.weight, vit.blocks[0].attn.qkv.weight)


class FileCreatingPickle:
    """An object that creates `path` when it is unpickled without restrictions."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return open, (str(self.path), "w")


def test_pickled_code_never_runs(tmp_path):
    checkpoint = {
        "model": build_model().state_dict(),
        "extra": FileCreatingPickle(tmp_path / "ran"),
    }
    assert_same_features(import_and_load(tmp_path, checkpoint), build_model())
    torch.save(checkpoint, tmp_path / "lab.pth", _use_new_zipfile_serialization=False)
    with pytest.raises(RotsigError, match="cannot be read as a weights-only checkpoint"):
        import_and_load(tmp_path, None)
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("corrupt_state", "expected_message"),
    [
        (lambda state: state.pop("layer2.0.conv1.weight"), "is missing 1 of the model's tensors"),
        (lambda state: state.update({"bn1.bias": torch.ones(5)}), r"bn1.bias has shape \[5\], not"),
        (lambda state: state["bn1.bias"].fill_(torch.nan), "bn1.bias is not finite"),
        (lambda state: state.update({"layer1.9.w": torch.ones(1)}), "layer1.9.w is not in the"),
        (dict.clear, "no key matches"),
    ],
)
def test_invalid_state_dict_raises_and_writes_no_weights_file(
    tmp_path, corrupt_state, expected_message
):
    corrupt_state(state := dict(build_model().state_dict()))
    with pytest.raises(
        RotsigError,
        match=f"weights.lab: .* cannot be loaded as {ARCHITECTURE}: .*{expected_message}",
    ):
        import_and_load(tmp_path, state)
    assert not (tmp_path / "copy").exists()


def test_checkpoint_with_student_and_teacher_requires_a_prefix(tmp_path):
    checkpoint = {
        "student": get_prefixed_state("module.", build_model(2)),
        "teacher": get_prefixed_state("backbone.", build_model()),
    }
    with pytest.raises(RotsigError, match="several encoders. Set 'prefix' to one of"):
        import_and_load(tmp_path, checkpoint)
    assert_same_features(import_and_load(tmp_path, None, prefix="teacher"), build_model())
