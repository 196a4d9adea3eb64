"""Resolving encoder names to weights names, which identify an exact set of weights.

A weights name is 'architecture.tag', 'hf-hub:owner/repository' or, for a user's checkpoint,
'architecture@key'. The tag 'random' means random initialization.
"""

import json
import re
import subprocess
import sys
from functools import cache
from importlib.metadata import version
from typing import NamedTuple

from platformdirs import user_cache_path

from rotsig.errors import RotsigError, format_suggestion
from rotsig.files import write_text_atomic
from rotsig.settings.fields import normalize_name

RANDOM_TAG = "random"
CUSTOM_WEIGHTS_SEPARATOR = "@"  # between the timm name and a key of the config's `weights`
_HUB_NAME_PATTERN = re.compile(r"hf[-_]hub:([\w.-]+/[\w.-]+(@[\w.-]+)?)")


class PinnedEncoder(NamedTuple):
    """An encoder whose default weights tag is fixed here, regardless of timm's default."""

    tag: str
    title: str
    relative_cost: float  # approximate run time at 32 px, relative to ResNet-18
    alias: str = ""  # alternative spelling in paper A


PINNED_ENCODERS = {
    "resnet18": PinnedEncoder("a1_in1k", "ResNet-18", 1),
    "resnet50": PinnedEncoder("a1_in1k", "ResNet-50", 2.5),
    "convnext_tiny": PinnedEncoder("fb_in1k", "ConvNeXt-T", 3.5, "ConvNeXt-Tiny"),
    "vit_base_patch16_224": PinnedEncoder("augreg2_in21k_ft_in1k", "ViT-B/16", 15),
    "efficientnet_b0": PinnedEncoder("ra_in1k", "EfficientNet-B0", 1.2),
    "regnety_004": PinnedEncoder("pycls_in1k", "RegNetY-400MF", 1),
    "wide_resnet50_2": PinnedEncoder("racm_in1k", "WideResNet-50-2", 6),
    "mobilenetv2_100": PinnedEncoder("ra_in1k", "MobileNetV2", 1),
    "swin_tiny_patch4_window7_224": PinnedEncoder("ms_in1k", "Swin-T", 4.5, "Swin-Tiny"),
}
_TIMM_NAME_BY_SPELLING = {
    normalize_name(spelling): name
    for name, encoder in PINNED_ENCODERS.items()
    for spelling in (encoder.title, encoder.alias)
    if spelling
}
_LIST_TAGS_SCRIPT = """
import json, timm
from timm.models import get_arch_pretrained_cfgs, get_pretrained_cfg, list_models
tags = {}
for model in list_models():
    tags[model] = [cfg.tag or "" for cfg in get_arch_pretrained_cfgs(model).values()
                   if cfg.has_weights]
    tags[model].sort(key=lambda tag: tag != get_pretrained_cfg(model).tag)
print(json.dumps(tags))
"""


def resolve_timm_name(encoder: str) -> str:
    """Convert a title such as ViT-B/16 or a hub name to timm's spelling; keep other names."""
    if match := _HUB_NAME_PATTERN.fullmatch(encoder):
        return f"hf-hub:{match[1]}"
    return _TIMM_NAME_BY_SPELLING.get(normalize_name(encoder), encoder)


def get_hub_repository(weights: str) -> str | None:
    """Return the Hugging Face repository in 'hf-hub:owner/repository', or None for other names."""
    match = _HUB_NAME_PATTERN.fullmatch(weights.removesuffix(f".{RANDOM_TAG}"))
    return match[1] if match else None


def get_custom_weights_key(weights: str) -> str:
    """Return the key in a custom weights name, 'architecture@key', or "" for other names."""
    return "" if get_hub_repository(weights) else weights.partition(CUSTOM_WEIGHTS_SEPARATOR)[2]


def to_path_component(name: str) -> str:
    """Replace ':' and '/' in an encoder or weights name, so that it is a valid file name."""
    return name.replace(":", "--").replace("/", "--")


def get_encoder_title(encoder: str) -> str:
    """Return the display name of a pinned encoder, as in the papers, or else `encoder`."""
    return PINNED_ENCODERS[encoder].title if encoder in PINNED_ENCODERS else encoder


def resolve_weights_name(encoder: str, config_key: str) -> str:
    """Return the weights name of `encoder`, adding the default tag if it has none.

    Raises:
        RotsigError: If timm lacks the model or its weights. The message starts with `config_key`.
    """
    if get_hub_repository(encoder):
        return resolve_timm_name(encoder)
    model, _, tag = resolve_timm_name(encoder).partition(".")
    if model in PINNED_ENCODERS and tag in {"", RANDOM_TAG, PINNED_ENCODERS[model].tag}:
        return f"{model}.{tag or PINNED_ENCODERS[model].tag}"
    tags_by_model = _load_timm_tags()
    if model not in tags_by_model:
        raise RotsigError(
            f"{config_key}: unknown encoder {encoder!r}. {format_suggestion(model, tags_by_model)}"
        )
    if not tag and not tags_by_model[model]:
        raise RotsigError(
            f"{config_key}: timm has no weights for {model!r}. "
            f"To start from random weights, write '{model}.{RANDOM_TAG}'."
        )
    tags = [*tags_by_model[model], RANDOM_TAG]
    if tag and tag not in tags:
        raise RotsigError(
            f"{config_key}: {model} has no weights tagged {tag!r}. {format_suggestion(tag, tags)}"
        )
    return f"{model}.{tag or tags[0]}".rstrip(".")


def resolve_custom_weights_name(name: str, architecture: str) -> str:
    """Return the weights name 'architecture@name' for the checkpoint `weights.<name>`.

    A tag in `architecture` selects the input normalization; otherwise timm's default applies.
    """
    model = resolve_timm_name(architecture).partition(".")[0]
    if get_hub_repository(architecture) or (
        model not in PINNED_ENCODERS and model not in _load_timm_tags()
    ):
        raise RotsigError(
            f"weights.{name}.architecture: unknown model {architecture!r}. "
            f"{format_suggestion(model, _load_timm_tags())}"
        )
    timm_name = (
        resolve_weights_name(architecture, f"weights.{name}") if "." in architecture else model
    )
    return f"{timm_name}{CUSTOM_WEIGHTS_SEPARATOR}{name}"


def get_timm_model_name(weights: str) -> str:
    """Return the name for `timm.create_model`: `weights` without a custom key or '.random'."""
    return (
        weights.partition(CUSTOM_WEIGHTS_SEPARATOR)[0]
        if get_custom_weights_key(weights)
        else weights
    ).removesuffix(f".{RANDOM_TAG}")


def get_random_weights_name(weights: str) -> str:
    """Return the weights name of the same architecture with random initialization."""
    model = (
        get_timm_model_name(weights)
        if get_hub_repository(weights)
        else get_timm_model_name(weights).partition(".")[0]
    )
    return f"{model}.{RANDOM_TAG}"


def is_random(weights: str) -> bool:
    """Return whether the weights name denotes random initialization."""
    return weights.endswith(f".{RANDOM_TAG}") and not get_custom_weights_key(weights)


@cache
def _load_timm_tags() -> dict[str, list[str]]:
    """Return the pretrained weights tags of every timm model, with the default tag first.

    Importing timm imports torch, so a subprocess lists the tags. Its output is cached on disk
    for each timm version.
    """
    cache_path = user_cache_path("rotsig") / f"timm-{version('timm')}.json"
    if not cache_path.exists():
        output = subprocess.check_output([sys.executable, "-c", _LIST_TAGS_SCRIPT], text=True)
        write_text_atomic(cache_path, output)
    return json.loads(cache_path.read_bytes())
