"""Optimizers whose step can be captured in a CUDA graph and whose state is reset in place."""

import math
from collections.abc import Iterable

import torch
from torch import Tensor, nn

SGD_MOMENTUM = 0.9
LARS_TRUST_COEFFICIENT = 0.001
ParameterGroup = dict[str, list[nn.Parameter] | float]


class ResettableOptimizer:
    """A wrapper of a torch optimizer that is reused across training runs."""

    optimizer: torch.optim.Optimizer

    def reset_state(self) -> None:
        """Zero the optimizer's state tensors in place, so that a captured step stays valid."""
        for state in self.optimizer.state.values():
            for tensor in state.values():
                tensor.zero_()

    def backward_and_step(self, loss: Tensor) -> None:
        """Backpropagate `loss`, update the parameters and clear their gradients."""
        loss.backward()
        self._adapt_gradients()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def _adapt_gradients(self) -> None:
        """Modify the gradients in place before the update. The default does nothing."""


class FusedAdam(ResettableOptimizer):
    """Fused Adam on (learning rate, parameter) pairs."""

    def __init__(self, rate_parameter_pairs: list[tuple[float, nn.Parameter]]) -> None:
        group_rates = sorted({rate for rate, _ in rate_parameter_pairs})
        groups = [
            {
                "lr": group_rate,
                "params": [
                    parameter for rate, parameter in rate_parameter_pairs if rate == group_rate
                ],
            }
            for group_rate in group_rates
        ]
        self.optimizer = torch.optim.Adam(
            groups, fused=True, capturable=rate_parameter_pairs[0][1].is_cuda
        )


class ScheduledOptimizer(ResettableOptimizer):
    """An optimizer whose `learning_rate` is a tensor, so a captured step follows a schedule."""

    def __init__(
        self,
        decay_parameters: list[nn.Parameter],
        no_decay_parameters: list[nn.Parameter],
        weight_decay: float,
    ) -> None:
        self.learning_rate = torch.zeros(
            (), device=(decay_parameters or no_decay_parameters)[0].device
        )
        groups: list[ParameterGroup] = [
            {"params": decay_parameters, "weight_decay": weight_decay},
            {"params": no_decay_parameters, "weight_decay": 0},
        ]
        self.optimizer = self._build_optimizer(groups)
        for group in self.optimizer.param_groups:
            group["lr"] = self.learning_rate

    def _build_optimizer(self, groups: list[ParameterGroup]) -> torch.optim.Optimizer:
        raise NotImplementedError


class FusedAdamW(ScheduledOptimizer):
    """Fused AdamW (Loshchilov and Hutter 2019)."""

    def _build_optimizer(self, groups: list[ParameterGroup]) -> torch.optim.Optimizer:
        return torch.optim.AdamW(groups, fused=True, capturable=self.learning_rate.is_cuda)


class FusedSGD(ScheduledOptimizer):
    """Fused SGD with momentum."""

    def _build_optimizer(self, groups: list[ParameterGroup]) -> torch.optim.Optimizer:
        return torch.optim.SGD(groups, momentum=SGD_MOMENTUM, fused=True)

    def get_momentum_buffers(self, model: nn.Module) -> dict[str, Tensor]:
        """Return the existing momentum buffers, keyed by the parameter names of `model`."""
        state = self.optimizer.state
        return {
            name: state[parameter]["momentum_buffer"]
            for name, parameter in model.named_parameters()
            if parameter in state
        }

    def load_momentum_buffers(self, model: nn.Module, buffers: dict[str, Tensor]) -> None:
        """Copy `buffers`, keyed by the parameter names of `model`, into the optimizer's state."""
        for name, buffer in buffers.items():
            parameter = model.get_parameter(name)
            self.optimizer.state[parameter] = {
                "momentum_buffer": torch.empty_like(parameter).copy_(buffer)
            }


class LARSOptimizer(FusedSGD):
    """LARS (You et al. 2017): a decayed layer's update is proportional to its weight norm."""

    def __init__(
        self,
        decay_parameters: list[nn.Parameter],
        no_decay_parameters: list[nn.Parameter],
        weight_decay: float,
    ) -> None:
        super().__init__(decay_parameters, no_decay_parameters, weight_decay=0)
        self.decay_parameters, self.weight_decay = decay_parameters, weight_decay

    @torch.no_grad()
    def _adapt_gradients(self) -> None:
        """Add weight decay to each decayed layer's gradient, and scale it by its trust ratio."""
        weights: list[Tensor] = [
            weight for weight in self.decay_parameters if weight.grad is not None
        ]
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        weight_norms, gradient_norms = (
            torch.stack(torch._foreach_norm(tensors)) for tensors in (weights, gradients)
        )
        trust_ratios = (
            LARS_TRUST_COEFFICIENT
            * weight_norms
            / (gradient_norms + self.weight_decay * weight_norms + 1e-8)
        )
        trust_ratios = torch.where((weight_norms > 0) & (gradient_norms > 0), trust_ratios, 1)
        torch._foreach_add_(gradients, weights, alpha=self.weight_decay)
        torch._foreach_mul_(gradients, trust_ratios.unbind())


OPTIMIZERS: dict[str, type[ScheduledOptimizer]] = {
    "adamw": FusedAdamW,
    "sgd": FusedSGD,
    "lars": LARSOptimizer,
}


def split_by_weight_decay(
    parameters: Iterable[nn.Parameter], decay_norms_and_biases: bool
) -> tuple[list[nn.Parameter], list[nn.Parameter]]:
    """Split the trainable `parameters` into those with and those without weight decay."""
    trainable = [parameter for parameter in parameters if parameter.requires_grad]
    if decay_norms_and_biases:
        return trainable, []
    return (
        [parameter for parameter in trainable if parameter.ndim > 1],
        [parameter for parameter in trainable if parameter.ndim <= 1],
    )


def compute_step_decay_rate(peak_rate: float, epoch: int, epochs: int) -> float:
    """Return the learning rate at `epoch`: it drops tenfold at 80/120 and 100/120 of `epochs`."""
    return peak_rate * 0.1 ** sum(120 * epoch >= milestone * epochs for milestone in (80, 100))


def build_cosine_schedule(peak_rate: float, step_count: int, warmup_fraction: float) -> Tensor:
    """Return each step's learning rate: linear warmup to `peak_rate`, then cosine decay."""
    warmup_steps = int(warmup_fraction * step_count)
    decay_steps = step_count - warmup_steps
    warmup = torch.arange(1, warmup_steps + 1) / max(warmup_steps, 1)
    decay = (1 + torch.cos(math.pi * torch.arange(decay_steps) / decay_steps)) / 2
    return peak_rate * torch.cat([warmup, decay])
