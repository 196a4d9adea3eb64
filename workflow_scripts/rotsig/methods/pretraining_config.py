"""The settings of one pretraining run, in the form that is hashed into a point's identity."""

from typing import Self

from pydantic import Field, SerializeAsAny

from rotsig.methods import METHODS
from rotsig.methods.base import MethodSettings
from rotsig.settings.fields import FrozenModel
from rotsig.settings.identity import TrialConfig
from rotsig.settings.shared import RotationConfig, ScheduleConfig

_PUBLISHED_LEARNING_RATES = {"sgd": 0.03, "lars": 0.3}


class PretrainingConfig(FrozenModel):
    """The initial weights, method, method settings and schedule of one pretraining run."""

    weights: str
    method: str
    contrastive: SerializeAsAny[MethodSettings]  # Serialized with the subclass's fields.
    schedule: ScheduleConfig
    protocol: int = Field(1, exclude_if=lambda protocol: protocol == 1)

    @classmethod
    def from_settings(
        cls, weights: str, method: str, settings: MethodSettings, schedule: ScheduleConfig
    ) -> Self:
        """Build a config with every `auto` value resolved, except AdamW's learning rate.

        That rate depends on the loaded encoder.
        """
        learning_rate = settings.learning_rate or _PUBLISHED_LEARNING_RATES.get(settings.optimizer)
        # At SGD's learning rates, training with frozen batch norm statistics can diverge.
        default_batch_norm = "frozen" if settings.optimizer == "adamw" else "batch"
        batch_norm = default_batch_norm if schedule.batch_norm == "auto" else schedule.batch_norm
        return cls(
            weights=weights,
            method=method,
            contrastive=settings.model_copy(update={"learning_rate": learning_rate}),
            schedule=schedule.model_copy(update={"batch_norm": batch_norm}),
            protocol=METHODS[method].protocol,
        )


class PretrainedTrialConfig(TrialConfig):
    """The config of a trial that pretrains an encoder on rotated images."""

    rotation: RotationConfig
    pretraining: PretrainingConfig

    def get_untrained_identity(self) -> tuple[object, ...]:
        # The optimizer and the batch size determine the layer rewrites, and so the rounding errors.
        pretraining = self.pretraining
        return (
            self.model_dump(exclude={"pretraining"}),
            pretraining.weights,
            pretraining.schedule,
            pretraining.contrastive.optimizer,
        )
