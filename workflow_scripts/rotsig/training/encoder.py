"""The argument and the result of a pretraining. Importing this module loads no torch."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

from rotsig.lazy import nn, torch
from rotsig.profiling import UNLIMITED, StepBudget
from rotsig.settings.policies import NO_ROTATION, RotationPolicy

if TYPE_CHECKING:
    from torch import Tensor

    from rotsig.acceleration import OptimizedModel
    from rotsig.transforms.geometry import VisibilityFunction
    from rotsig.transforms.rotation import RotatedView

_INFERENCE_BATCH_PIXELS = 128 * 64 * 64


@dataclass(frozen=True, kw_only=True)
class PretrainingSpec:
    """The parameters that vary between a cell's pretrainings. Equal specs give equal encoders.

    Attributes:
        angle: The rotated view's angle, in degrees.
        policy: The rotation of random views, for a trainer that augments them.
        train_indices: The images to pretrain on. With none, the result is the starting encoder.
        pixel_filter: Selects the pixels that the views show. None shows all pixels.
    """

    angle: float
    policy: RotationPolicy = NO_ROTATION
    seed: int = 0
    train_indices: tuple[int, ...] = field(default=(), repr=False)
    pixel_filter: VisibilityFunction | None = None


class StaleEncoderError(RuntimeError):
    """An encoder was used after a later training had overwritten its weights."""


class Encoder:
    """The result of `Pretrainer.train_encoder`, valid until that trainer's next call.

    All encoders of a trainer share one model and one pair of views, so that a training step is
    optimized and captured only once. Each method therefore raises StaleEncoderError after a later
    training. Extracted features, copied weights and the attributes stay valid.

    Attributes:
        losses: (epochs, steps) training losses; empty for the starting encoder.
        learning_rate: The configured or automatically chosen learning rate.
    """

    def __init__(
        self,
        spec: PretrainingSpec,
        losses: Tensor,
        learning_rate: float,
        model: OptimizedModel,
        views: tuple[RotatedView, RotatedView],
    ) -> None:
        self.spec, self.losses, self.learning_rate = spec, losses, learning_rate
        self._model, self._views = model, views
        self.is_stale = False  # set by the trainer

    def get_views(self) -> tuple[RotatedView, RotatedView]:
        """Return the upright and rotated views. The next training changes their angle in place."""
        self._raise_if_stale()
        return self._views

    def get_weights(self) -> dict[str, Tensor]:
        """Return a copy of the weights on the CPU, as the unoptimized model's state dict."""
        self._raise_if_stale()
        return {
            name: tensor.clone() for name, tensor in self._model.get_reference_state_dict().items()
        }

    @contextmanager
    def enter_inference_mode(self) -> Iterator[nn.Module]:
        """Yield the model in evaluation mode, with gradients disabled."""
        self._raise_if_stale()
        with self._model.inference_mode():
            yield self._model.model

    def _raise_if_stale(self) -> None:
        if self.is_stale:
            raise StaleEncoderError(
                f"A later training overwrote the encoder of {self.spec}. Extract its features "
                "before the next call to train_encoder, or train it again."
            )


def extract_features(encoder: Encoder, view: RotatedView, budget: StepBudget = UNLIMITED) -> Tensor:
    """Return the (images, feature_dim) features of every image in `view`."""
    indices = torch.arange(len(view.images), device=view.device)
    batch_size = min(128, max(8, _INFERENCE_BATCH_PIXELS // view.image_size**2))
    with encoder.enter_inference_mode() as model:
        return torch.cat(budget.map_batches(lambda batch: model(view(batch)), indices, batch_size))
