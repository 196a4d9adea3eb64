"""Base classes of the pretraining methods. Importing a method's module must not import torch."""

from __future__ import annotations

from collections.abc import Iterable
from typing import TYPE_CHECKING, Annotated, ClassVar, Literal

from pydantic import Field

from rotsig.lazy import nn, torch
from rotsig.settings.fields import FrozenModel, Nullable, PositiveReal, Real

if TYPE_CHECKING:
    from torch import Tensor

PROJECTION_DIM = 128


def build_hidden_layer(input_dim: int, output_dim: int) -> list[nn.Module]:
    """Return the modules of one hidden layer of a head: linear, batch norm and ReLU."""
    return [nn.Linear(input_dim, output_dim, bias=False), nn.BatchNorm1d(output_dim), nn.ReLU()]


def update_ema(ema_model: nn.Module, online_model: nn.Module, momentum: float) -> None:
    """Set each parameter of `ema_model` to momentum * ema + (1 - momentum) * online."""
    ema_parameters = list(ema_model.parameters())
    online_parameters = list(online_model.parameters())
    torch._foreach_lerp_(ema_parameters, online_parameters, 1 - momentum)  # type: ignore[arg-type]


class MethodSettings(FrozenModel):
    """A method's section of the config. A subclass adds method-specific settings with defaults."""

    optimizer: Literal["adamw", "sgd", "lars"] = "adamw"
    # None selects a learning rate from the optimizer and the encoder.
    learning_rate: Nullable[PositiveReal] = None
    warmup: Annotated[Real, Field(ge=0, lt=1)] = 0.0
    weight_decay: Annotated[Real, Field(ge=0)] = 1e-6


class PretrainingMethod:
    """The head, loss and state with which a self-supervised method trains an encoder.

    `encoder` returns (batch, feature_dim) features, and `image_count` is an upper bound on the
    number of training images. The optimizer trains `network`: the encoder followed by the head.
    Increment `protocol` whenever a code change alters what the method learns.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    reference: ClassVar[str] = ""
    settings_type: ClassVar[type[MethodSettings]] = MethodSettings
    gradient_view_count: ClassVar[int] = 2  # How many of an image's two views need gradients.
    protocol: ClassVar[int] = 1
    decays_norms_and_biases: ClassVar[bool] = False
    max_auto_learning_rate: ClassVar[float] = 1e-4  # The limit for AdamW's `auto` learning rate.

    def __init__(
        self,
        encoder: nn.Module,
        feature_dim: int,
        settings: MethodSettings,
        batch_size: int,
        image_count: int,
    ) -> None:
        self.feature_dim, self.settings = feature_dim, settings
        self.device = next(encoder.parameters()).device
        self.network = nn.Sequential(encoder, self.build_head().to(self.device))

    def build_head(self) -> nn.Module:
        """Return a newly initialized head that takes (batch, feature_dim) features."""
        raise NotImplementedError

    def compute_loss(self, upright: Tensor, rotated: Tensor, indices: Tensor) -> Tensor:
        """Return the loss of one batch, given both views of the dataset images at `indices`.

        The call may be captured in a CUDA graph, so it must not copy values to the host, and must
        update any state in place.
        """
        raise NotImplementedError

    def reset_state(
        self, batches: Iterable[tuple[Tensor, Tensor, Tensor]], image_count: int
    ) -> None:
        """Reinitialize the head and any other state, but not the encoder, before a training run.

        `batches` yields (upright, rotated, indices) from that run's `image_count` training images.
        """
        self.network[1].load_state_dict(self.build_head().state_dict())
