"""Downloading, importing and loading timm encoders."""

import json
import warnings
from io import BytesIO
from pathlib import Path

import timm
import torch
from safetensors.torch import load_file, save
from torch import Tensor, nn

from rotsig.errors import RotsigError, summarize_error
from rotsig.files import write_bytes_atomic
from rotsig.models.checkpoints import (
    extract_encoder_state,
    load_adapted_state_dict,
    read_checkpoint,
)
from rotsig.models.eval_mode import use_eval_mode
from rotsig.models.model_spec import MODEL_SPEC_METADATA_KEY, resolve_model_spec
from rotsig.models.weights_digest import DIGEST_METADATA_KEY, compute_tensor_digest
from rotsig.settings.encoders import (
    get_custom_weights_key,
    get_hub_repository,
    get_random_weights_name,
    is_random,
)
from rotsig.settings.shared import CheckpointConfig


def fetch_weights(weights_name: str, weights_file: Path) -> None:
    """Download `weights_name` to `weights_file`, so that `load_encoder` needs no network access."""
    try:
        model = timm.create_model(weights_name, pretrained=True)
    except Exception as error:  # The Hugging Face client raises many exception types.
        raise RotsigError(
            f"Cannot download the weights {weights_name}: {summarize_error(error)}. "
            f"Check the connection, or save timm's model.safetensors for them as {weights_file}. "
            "To start from random weights, name the encoder "
            f"'{get_random_weights_name(weights_name)}'."
        ) from error
    state = {name: tensor.contiguous().clone() for name, tensor in model.state_dict().items()}
    _save_weights(state, weights_name, weights_file)


def import_checkpoint(
    weights_name: str, checkpoint_config: CheckpointConfig, weights_file: Path
) -> None:
    """Extract the encoder from a user's checkpoint and save it as `weights_file`.

    Raises:
        RotsigError: If the checkpoint is unreadable, or its encoder is incomplete or invalid.
    """
    checkpoint = read_checkpoint(checkpoint_config.file)
    architecture = resolve_model_spec(weights_name).architecture
    model = timm.create_model(architecture, num_classes=0)
    try:
        state = extract_encoder_state(checkpoint, model, checkpoint_config.prefix)
        channels = next((tensor.shape[1] for tensor in state.values() if tensor.ndim == 4), 3)
        load_adapted_state_dict(
            timm.create_model(architecture, num_classes=0, in_chans=channels), state
        )
    except RotsigError as error:
        raise RotsigError(
            f"weights.{get_custom_weights_key(weights_name)}: {checkpoint_config.file} cannot be "
            f"loaded as {architecture}: {error}."
        ) from error
    _save_weights(state, weights_name, weights_file)


def _save_weights(state: dict[str, Tensor], weights_name: str, weights_file: Path) -> None:
    """Write `state` atomically as safetensors, with its digest and model spec as metadata."""
    digest, _ = compute_tensor_digest(BytesIO(save(state)))
    metadata = {
        DIGEST_METADATA_KEY: str(digest),
        MODEL_SPEC_METADATA_KEY: json.dumps(resolve_model_spec(weights_name)),
    }
    write_bytes_atomic(weights_file, save(state, metadata))


def load_encoder(
    weights_name: str, image_size: int, channels: int, weights_file: Path | None = None
) -> nn.Module:
    """Load an encoder from (batch, channels, size, size) images to (batch, feature_dim) features.

    Without `weights_file`, timm downloads pretrained weights. The call reseeds torch's global RNG.

    Raises:
        RotsigError: If the encoder does not support `image_size` or `channels`.
    """
    model_spec = resolve_model_spec(weights_name, weights_file)
    # Random weights are treated like a checkpoint: identical for every seed and shard.
    torch.manual_seed(0)
    try:
        # Resizing Swin's position bias tables would warn about timm's indexing in every job.
        with warnings.catch_warnings(action="ignore", category=UserWarning):
            if is_random(weights_name):
                encoder = model_spec.build_model(image_size, channels)
            elif weights_file and (
                get_custom_weights_key(weights_name) or get_hub_repository(weights_name)
            ):
                encoder = model_spec.build_model(image_size, channels)
                load_adapted_state_dict(encoder, load_file(weights_file))
            else:
                options = {
                    "num_classes": 0,
                    "in_chans": channels,
                    **model_spec.get_timm_arguments(image_size),
                }
                if weights_file:
                    options["pretrained_cfg_overlay"] = {
                        "file": str(weights_file),
                        "custom_load": False,
                    }
                encoder = timm.create_model(weights_name, pretrained=True, **options)
        get_feature_dim(encoder, torch.zeros(2, channels, image_size, image_size))
    except (AssertionError, RotsigError, RuntimeError, TypeError, ValueError) as error:
        raise RotsigError(
            f"The encoder {weights_name} does not accept {channels}-channel images of "
            f"{image_size} px: {error}\n"
            "Choose another image_size (most encoders accept multiples of 32) or another encoder."
        ) from error
    _validate_patch_size(encoder, weights_name, image_size)
    return encoder


def _validate_patch_size(encoder: nn.Module, weights_name: str, image_size: int) -> None:
    """Raise RotsigError if `encoder` has a patch size that does not divide `image_size`.

    Such an encoder ignores the remaining pixels at the right and bottom edges.
    """
    conv = next((layer for layer in encoder.modules() if isinstance(layer, nn.Conv2d)), None)
    if conv and conv.kernel_size == conv.stride and image_size % (patch_size := conv.stride[0]):
        covered_size = image_size // patch_size * patch_size
        valid_sizes = [size for size in (covered_size, covered_size + patch_size) if size >= 32]
        raise RotsigError(
            f"The encoder {weights_name} splits images into patches of {patch_size} px, so at "
            f"{image_size} px it would ignore {1 - (covered_size / image_size) ** 2:.0%} of each. "
            f"Set image_size to a multiple of {patch_size}, such as "
            f"{' or '.join(map(str, valid_sizes))}."
        )


def get_feature_dim(encoder: nn.Module, example_input: Tensor) -> int:
    """Run `encoder` on `example_input` and return the number of features per image."""
    with use_eval_mode(encoder):
        return encoder(example_input).shape[1]


def estimate_weight_bytes(weights_name: str) -> int:
    """Return the size of the encoder's state dict for 224 px RGB input, without allocating it."""
    with torch.device("meta"):
        model = resolve_model_spec(weights_name).build_model(224, 3)
        return sum(tensor.nbytes for tensor in model.state_dict().values())
