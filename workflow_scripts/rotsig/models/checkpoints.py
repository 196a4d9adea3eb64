"""Reading a user's checkpoint, locating its encoder, and loading it completely or not at all."""

import re
import sys
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import cast

import torch
from safetensors.torch import load_file
from timm.models import adapt_input_conv
from torch import Tensor, nn

from rotsig.errors import RotsigError, format_list

StateDict = dict[str, Tensor]

# Matches the key prefix of the moving-average encoder that MoCo and BYOL save with the online one.
_EMA_PREFIX_PATTERN = re.compile(r"encoder_k\b|momentum|target")
_BATCH_COUNTER_SUFFIX = "num_batches_tracked"


class _PickleStub:
    """A no-op replacement for each class or function that a pickle references, so none runs."""

    def __init__(self, *_args: object, **_kwargs: object) -> None: ...

    def __setstate__(self, _state: object) -> None: ...


def read_checkpoint(path: Path) -> StateDict:
    """Return the tensors in a safetensors or `torch.save` file, without running pickled code.

    Nested dictionaries are flattened, so a key such as 'state_dict' becomes a prefix.
    """
    try:
        with path.open("rb") as stream:
            # A safetensors file starts with an 8-byte length and a JSON header.
            if stream.read(9)[8:] == b"{":
                return load_file(path)
        serialization = torch.serialization
        unsafe_globals = (
            serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
        )
        with serialization.safe_globals(
            [(type("PickleStub", (_PickleStub,), {}), name) for name in unsafe_globals]
        ):
            return dict(_flatten_tensors(torch.load(path, map_location="cpu", weights_only=True)))
    except Exception as error:  # Each reader raises different exception types.
        raise RotsigError(
            f"{path} cannot be read as a weights-only checkpoint ({type(error).__name__}); it may "
            "be corrupt, or need custom code to unpickle. Save only the model's state_dict()."
        ) from error


def _flatten_tensors(node: object, prefix: str = "") -> Iterator[tuple[str, Tensor]]:
    """Yield the dotted key and value of each tensor in nested mappings, skipping other values."""
    for name, value in node.items() if isinstance(node, Mapping) else []:
        if isinstance(value, Tensor):
            yield f"{prefix}{name}", value
        else:
            yield from _flatten_tensors(value, f"{prefix}{name}.")


def extract_encoder_state(
    checkpoint: StateDict, model: nn.Module, prefix: str | None = None
) -> StateDict:
    """Find the key prefix under which `checkpoint` stores `model`, and return that state dict.

    Top-level modules that `model` does not have are dropped. An online encoder is preferred to
    its moving average. If `prefix` is set, only key prefixes that start with it are considered.

    Raises:
        RotsigError: Unless exactly one complete encoder remains.
    """
    required_keys = [key for key in model.state_dict() if not key.endswith(_BATCH_COUNTER_SUFFIX)]
    candidates = _find_candidate_states(checkpoint, model, required_keys[0])
    if prefix is not None:
        candidates = {name: state for name, state in candidates.items() if name.startswith(prefix)}
    if not candidates:
        raise RotsigError(
            f"no key matches {prefix or ''}...{required_keys[0]}; the checkpoint has "
            f"{format_list(list(checkpoint), 4)}"
        )
    missing_keys = {
        name: [key for key in required_keys if key not in state]
        for name, state in candidates.items()
    }
    if not (complete_prefixes := [name for name in candidates if not missing_keys[name]]):
        fewest_missing = min(missing_keys.values(), key=len)
        raise RotsigError(
            f"the checkpoint is missing {len(fewest_missing)} of the model's tensors: "
            f"{format_list(fewest_missing, 4)}"
        )
    online_prefixes = [
        name for name in complete_prefixes if not _EMA_PREFIX_PATTERN.search(name)
    ] or complete_prefixes
    if len(online_prefixes) > 1:
        raise RotsigError(
            "the checkpoint contains several encoders. Set 'prefix' to one of: "
            f"{format_list(online_prefixes)}"
        )
    module_names = {key.partition(".")[0] for key in required_keys}
    return {
        key: tensor.clone().contiguous()
        for key, tensor in candidates[online_prefixes[0]].items()
        if key.partition(".")[0] in module_names
    }


def _find_candidate_states(
    checkpoint: StateDict, model: nn.Module, first_key: str
) -> dict[str, StateDict]:
    """Return, by key prefix, each part of `checkpoint` that contains `model`'s `first_key`.

    The returned keys have no prefix, and use the names of `model`'s top-level modules.
    """
    # nn.Sequential(*model.children()), as in lightly's examples, names the modules by index.
    indices_by_name = {name: str(index) for index, (name, _) in enumerate(model.named_children())}
    candidates = {}
    for renames in ({}, indices_by_name):
        inverse_renames = {index: name for name, index in renames.items()}
        suffix = _rename_top_module(first_key, renames)
        prefixes = [
            key.removesuffix(suffix) for key in checkpoint if f".{key}".endswith(f".{suffix}")
        ]
        for prefix in prefixes:
            candidates[prefix] = {
                _rename_top_module(key.removeprefix(prefix), inverse_renames): tensor
                for key, tensor in checkpoint.items()
                if key.startswith(prefix)
            }
    return candidates


def _rename_top_module(key: str, renames: Mapping[str, str]) -> str:
    """Replace the first component of the dotted `key` if it is in `renames`."""
    module_name, separator, remainder = key.partition(".")
    return renames.get(module_name, module_name) + separator + remainder


def _get_layer_names(model: nn.Module, config_key: str) -> list[str]:
    """Return the layer names under `config_key` in a timm model's `pretrained_cfg`."""
    names = cast(Mapping[str, str | Sequence[str] | None], model.pretrained_cfg).get(config_key)
    return [names] if isinstance(names, str) else list(names or [])


def load_adapted_state_dict(model: nn.Module, state: StateDict) -> None:
    """Load `state` into a timm `model`, adapted to its channels and image size as timm does.

    Raises:
        RotsigError: If a tensor outside the classifier is missing, unexpected, not finite or of
            the wrong shape.
    """
    model_state, state = model.state_dict(), dict(state)
    for key in (f"{name}.weight" for name in _get_layer_names(model, "first_conv")):
        source_channels, model_channels = state[key].shape[1], model_state[key].shape[1]
        if source_channels == 1:
            state[key] = state[key].repeat(1, model_channels, 1, 1) / model_channels
        elif source_channels == 3 != model_channels:
            state[key] = adapt_input_conv(model_channels, state[key])
    if filter_state := getattr(sys.modules[type(model).__module__], "checkpoint_filter_fn", None):
        state = filter_state(state, model)
    head_prefixes = tuple(f"{name}." for name in _get_layer_names(model, "classifier"))
    state = {key: tensor for key, tensor in state.items() if not key.startswith(head_prefixes)}
    problems = [f"{key} is not in the model" for key in state if key not in model_state]
    for key, expected in model_state.items():
        if key in state and state[key].shape != expected.shape:
            problems.append(f"{key} has shape {list(state[key].shape)}, not {list(expected.shape)}")
        elif key in state and not state[key].isfinite().all():
            problems.append(f"{key} is not finite")
        elif key not in state and not key.endswith(_BATCH_COUNTER_SUFFIX):
            problems.append(f"{key} is missing")
    if problems:
        raise RotsigError(format_list(problems, 3, "; "))
    model.load_state_dict(model_state | state)
