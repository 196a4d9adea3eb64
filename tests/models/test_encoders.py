"""Downloading and loading timm weights."""

import pytest
import timm
import torch
from safetensors.torch import save_model

from rotsig.errors import RotsigError
from rotsig.models.encoders import fetch_weights, load_encoder


def test_failed_download_raises_and_writes_no_file(tmp_path, monkeypatch):
    def raise_network_error(*_, **__):
        raise OSError("no route to host")

    monkeypatch.setattr(timm, "create_model", raise_network_error)
    with pytest.raises(RotsigError, match=r"no route to host\. .*'resnet18\.random'"):
        fetch_weights("resnet18.a1_in1k", tmp_path / "w.safetensors")
    assert not list(tmp_path.iterdir())


def test_weights_file_is_adapted_to_the_image_shape_offline(tmp_path):
    original = timm.create_model("test_vit")
    save_model(original, tmp_path / "w.safetensors")
    encoder = load_encoder("test_vit.r160_in1k", 32, 4, tmp_path / "w.safetensors")
    assert torch.equal(encoder.blocks[0].attn.qkv.weight, original.blocks[0].attn.qkv.weight)
    assert encoder(torch.zeros(1, 4, 32, 32)).shape == (1, original.num_features)
