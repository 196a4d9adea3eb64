"""Recording how a model's layers are called during one forward pass."""

from collections import defaultdict
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial

import torch
from torch import Tensor, nn

from rotsig.models.eval_mode import use_eval_mode

LayerHook = Callable[[str, nn.Module, tuple[Tensor, ...], Tensor], None]


def trace_layers(model: nn.Module, example_input: Tensor, hook: LayerHook) -> Tensor:
    """Run `model` in evaluation mode and return its output.

    `hook(name, layer, inputs, output)` is called after each layer's forward pass.
    """
    with ExitStack() as hook_handles, use_eval_mode(model):
        for name, layer in model.named_modules():
            hook_handles.enter_context(layer.register_forward_hook(partial(hook, name)))
        return model(example_input)


def trace_input_shapes(
    model: nn.Module, example_input: Tensor, layer_type: type[nn.Module]
) -> dict[str, set[torch.Size]]:
    """Return the input shapes that each layer of `layer_type` is called with, by layer name."""
    input_shapes = defaultdict(set)

    def record_shape(name: str, layer: nn.Module, inputs: tuple[Tensor, ...], _: Tensor) -> None:
        if isinstance(layer, layer_type):
            input_shapes[name].add(inputs[0].shape)

    if any(isinstance(layer, layer_type) for layer in model.modules()):
        trace_layers(model, example_input, record_shape)
    return input_shapes
