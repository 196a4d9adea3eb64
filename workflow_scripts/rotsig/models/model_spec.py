"""The architecture and input normalization that belong to a set of weights."""

import json
from pathlib import Path
from typing import Any, NamedTuple, cast

import timm
import torch
from safetensors import safe_open
from timm.models import PretrainedCfg, get_pretrained_cfg, load_model_config_from_hf
from torch import Tensor

from rotsig.errors import RotsigError, summarize_error
from rotsig.settings.encoders import get_hub_repository, get_timm_model_name

# A weights file stores its spec under this metadata key, so that jobs need no network access.
MODEL_SPEC_METADATA_KEY = "rotsig_blueprint"

# A keyword argument of `timm.create_model`: raw JSON from a Hugging Face model config.
type TimmArgument = Any


class ModelSpec(NamedTuple):
    """A timm architecture, its keyword arguments and its input normalization.

    `mean` and `std` are per channel, for pixel values in [0, 1].
    """

    architecture: str
    arguments: dict[str, TimmArgument]
    mean: list[float]
    std: list[float]

    def get_timm_arguments(self, image_size: int) -> dict[str, TimmArgument]:
        """Return `arguments`, plus `img_size` for fixed-size models such as ViT and Swin."""
        has_fixed_size = getattr(get_pretrained_cfg(self.architecture), "fixed_input_size", False)
        return self.arguments | ({"img_size": image_size} if has_fixed_size else {})

    def build_model(self, image_size: int, channels: int) -> Any:
        """Build the timm model with random weights and no classifier."""
        options: dict[str, TimmArgument] = self.get_timm_arguments(image_size) | {
            "num_classes": 0,
            "in_chans": channels,
        }
        return timm.create_model(self.architecture, **options)

    def get_normalization(self, channels: int) -> tuple[Tensor, Tensor]:
        """Return the mean and standard deviation for input normalization, each (channels,)."""
        # timm repeats the RGB filters over extra channels, so their statistics repeat too.
        indices = torch.arange(channels) % len(self.mean)
        return torch.tensor(self.mean)[indices].float(), torch.tensor(self.std)[indices].float()


def resolve_model_spec(weights_name: str, weights_file: Path | None = None) -> ModelSpec:
    """Return the spec of `weights_name`, from timm's registry or a Hugging Face repository.

    For a repository, a spec stored in `weights_file` is used in preference to the network.
    """
    if not (repository := get_hub_repository(weights_name)):
        model_name = get_timm_model_name(weights_name)
        timm_config = cast(PretrainedCfg, get_pretrained_cfg(model_name))
        architecture = model_name.partition(".")[0]
        return ModelSpec(architecture, {}, list(timm_config.mean), list(timm_config.std))
    if weights_file:
        with safe_open(weights_file, "pt") as reader:
            if spec_json := (reader.metadata() or {}).get(MODEL_SPEC_METADATA_KEY):
                return ModelSpec(*json.loads(spec_json))
    try:
        hub_config, architecture, arguments = load_model_config_from_hf(repository)
    except Exception as error:  # The Hugging Face client raises many exception types.
        reason = summarize_error(error)
        raise RotsigError(
            f"Cannot read a timm model at {get_timm_model_name(weights_name)}: {reason}"
        ) from error
    default_spec = resolve_model_spec(architecture)
    mean, std = hub_config.get("mean", default_spec.mean), hub_config.get("std", default_spec.std)
    return ModelSpec(default_spec.architecture, arguments, mean, std)
