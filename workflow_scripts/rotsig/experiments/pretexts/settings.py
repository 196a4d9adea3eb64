"""The pretext task specifications, training variants and experiment settings."""

from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from rotsig.data.splits import TEST_FRACTION, split_each_class
from rotsig.data.splitters import Splitter
from rotsig.settings.fields import (
    FrozenModel,
    Integer,
    IterationCount,
    Nullable,
    PathSafeName,
    PositiveReal,
    UniqueTuple,
    build_choice_validator,
)
from rotsig.settings.identity import TrialConfig
from rotsig.settings.shared import MIN_IMAGE_COUNT, ExperimentSettings, Precision, SGDConfig

JIGSAW_PERMUTATION_COUNT = 2000  # the value in paper B

SPLITTER = Splitter((TEST_FRACTION, TEST_FRACTION), split_each_class, uses_public_split=True)

# Each point has metrics for these feature widths and principal component counts (Table S4).
FEATURE_WIDTHS = (256, 4096)
PCA_COMPONENT_COUNTS = (1, 2, 3, 4, 5, 10, 15, *range(20, 151, 10))


class PretextSpec(NamedTuple):
    """The properties of a pretext task that are needed without importing torch.

    Attributes:
        title: The task's name in figures and in the report.
        class_name: The name of its class in tasks.py.
        score_type: What its `pretext_score` measures, or None if it is never trained.
        stop_at: The training accuracy at which training stops early.
        is_baseline: True if the task is not self-supervised.
        option_names: The settings that only this task reads.
    """

    title: str
    class_name: str
    score_type: Literal["accuracy", "loss"] | None
    stop_at: float | None = None
    is_baseline: bool = False
    option_names: tuple[str, ...] = ()


PRETEXT_SPECS = {
    "rotation": PretextSpec("Rotation", "RotationTask", "accuracy", stop_at=0.98),
    "jigsaw": PretextSpec(
        "Jigsaw", "JigsawTask", "accuracy", stop_at=0.98, option_names=("permutations",)
    ),
    "instance": PretextSpec("Instance discrimination", "InstanceDiscriminationTask", "loss"),
    "autoencoder": PretextSpec("Autoencoder", "AutoencoderTask", "loss"),
    "supervised": PretextSpec("Supervised", "SupervisedTask", "accuracy", is_baseline=True),
    "random": PretextSpec("Untrained trunk", "PretextTask", None, is_baseline=True),
}


class TrainingVariant(NamedTuple):
    """An ablation, whose `overrides` replace fields of the standard TrunkTrainingConfig."""

    title: str
    overrides: dict[str, object]


TRAINING_VARIANTS = {
    "no_earlier_stopping": TrainingVariant("Earlier stopping on and off", {"stop_at": None}),
    "no_flips": TrainingVariant("Flips on and off", {"flips": False}),
    "weight_decay": TrainingVariant(
        "Weight decay of 5e-4 in place of earlier stopping", {"weight_decay": 5e-4, "stop_at": None}
    ),
}


class PretextSettings(ExperimentSettings):
    """The `pretexts` section of the configuration."""

    tasks: Annotated[
        UniqueTuple[Annotated[str, build_choice_validator(PRETEXT_SPECS)]], Field(min_length=1)
    ]
    image_size: Integer
    max_images: Nullable[Annotated[Integer, Field(ge=MIN_IMAGE_COUNT)]]
    epochs: IterationCount
    batch_size: Annotated[Integer, Field(ge=2)]
    learning_rate: PositiveReal
    precision: Precision
    permutations: Annotated[Integer, Field(ge=2, le=JIGSAW_PERMUTATION_COUNT)]
    evaluation: SGDConfig
    variants: dict[
        Annotated[str, build_choice_validator(TRAINING_VARIANTS)], UniqueTuple[PathSafeName]
    ]
    transfer: UniqueTuple[PathSafeName]

    @field_validator("image_size")
    @classmethod
    def _validate_image_size(cls, image_size: int) -> int:
        """Accept only 32 and 64, the sizes that the autoencoder's generator can produce."""
        if image_size not in {32, 64}:
            raise ValueError(f"must be 64, or 32 for short runs; got {image_size}.")
        return image_size

    @model_validator(mode="after")
    def _validate_dataset_references(self) -> Self:
        """Require every dataset in `variants` and `transfer` to be in `datasets`, unless empty."""
        referenced = {*self.transfer, *(name for names in self.variants.values() for name in names)}
        if self.datasets and (unlisted := sorted(referenced - set(self.datasets))):
            raise ValueError(f"variants or transfer name {unlisted[0]!r}. Add it to datasets too.")
        return self


class TrunkTrainingConfig(FrozenModel):
    """The hyperparameters of one trunk's training. `stop_at` is as in PretextSpec."""

    task: str
    image_size: int
    epochs: int
    batch_size: int
    learning_rate: float
    precision: Precision
    flips: bool
    weight_decay: float
    stop_at: float | None
    permutations: int = Field(
        JIGSAW_PERMUTATION_COUNT, exclude_if=lambda count: count == JIGSAW_PERMUTATION_COUNT
    )


class PretextTrialConfig(TrialConfig):
    """The recipe of a pretext cell: the trunk's `training` and the probe's `evaluation`."""

    data_hash_fields = ("digest", "split_digest")
    uses_public_split = SPLITTER.uses_public_split
    experiment: str = "pretexts"
    training: TrunkTrainingConfig
    evaluation: SGDConfig
