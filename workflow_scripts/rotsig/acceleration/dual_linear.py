"""Training a linear layer in dual form: one coefficient per training input and output unit."""

from collections.abc import Callable, Iterable
from typing import Protocol

import torch
from torch import Tensor, nn

from rotsig.acceleration.cuda.graphs import StepFunction, capture_cuda_graph
from rotsig.acceleration.flags import is_optimization_enabled, uses_cpu_rewrites


class DualLinear(nn.Module):
    """A substitute for `layer` while SGD without weight decay trains it on fixed `train_inputs`.

    Each step adds a linear combination of those inputs to the weight, so only the coefficients
    need training. With at most `in_features` inputs, that takes at most half the arithmetic.
    """

    def __init__(self, layer: nn.Linear, train_inputs: Tensor) -> None:
        super().__init__()
        self.weight, self.bias, self.train_inputs = layer.weight.detach(), layer.bias, train_inputs
        self.initial_outputs = train_inputs @ self.weight.T
        self.gram_matrix = train_inputs @ train_inputs.T
        self.dual_coefficients = nn.Parameter(torch.zeros_like(self.initial_outputs))

    def forward(self, indices: Tensor) -> Tensor:
        """Return the layer's outputs for `train_inputs[indices]`."""
        outputs = self.initial_outputs[indices].addmm_(
            self.gram_matrix[indices], self.dual_coefficients.detach()
        )
        coefficients = self.dual_coefficients.index_select(0, indices)
        # The last term is zero. It routes each output's gradient to that input's coefficients.
        return outputs + self.bias + (coefficients - coefficients.detach())

    def update_layer_weight(self) -> None:
        """Add the update that the dual coefficients represent to the layer's weight."""
        self.weight.addmm_(self.dual_coefficients.detach().T, self.train_inputs)


class ResettableOptimizer(Protocol):
    def reset_state(self) -> None:
        """Zero the optimizer's state in place."""


class FixedInputTrainer:
    """An SGD trainer for fixed inputs and a `network` whose first layer is linear.

    `build_step(network)` returns an optimizer and its `step(inputs, labels)` function.
    """

    def __init__(
        self,
        network: nn.Sequential,
        build_step: Callable[[nn.Module], tuple[ResettableOptimizer, StepFunction]],
    ) -> None:
        self.network, self.build_step = network, build_step
        device = next(network.parameters()).device
        self.optimizer, step = build_step(network)
        self.step = capture_cuda_graph(step, device)
        self.allows_dual_form = is_optimization_enabled() and uses_cpu_rewrites(device)

    def fit(
        self, get_inputs: Callable[[Tensor], Tensor], labels: Tensor, batches: Iterable[Tensor]
    ) -> None:
        """Take one step per index batch in `batches`. `get_inputs(indices)` returns their inputs.

        On a CPU, the first layer trains in dual form if there are at most `in_features` inputs.
        """
        first_layer, *remaining_layers = self.network
        assert isinstance(first_layer, nn.Linear)
        if not self.allows_dual_form or len(labels) > first_layer.in_features:
            self.optimizer.reset_state()
            for indices in batches:
                self.step(get_inputs(indices), labels[indices])
            return
        dual_layer = DualLinear(first_layer, get_inputs(torch.arange(len(labels))))
        _, step = self.build_step(nn.Sequential(dual_layer, *remaining_layers))
        for indices in batches:
            step(indices, labels[indices])
        dual_layer.update_layer_weight()
