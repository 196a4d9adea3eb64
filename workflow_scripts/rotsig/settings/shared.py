"""Settings common to several experiments or methods. Their defaults are in config.yaml."""

import re
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field, PlainValidator, field_validator

from rotsig.settings.angles import Angles
from rotsig.settings.fields import (
    AbsolutePath,
    FrozenModel,
    Integer,
    IterationCount,
    Nullable,
    PathSafeName,
    PositiveInteger,
    PositiveReal,
    RawValue,
    Real,
    UniqueTuple,
)
from rotsig.settings.sources import LocalSourceConfig

MIN_IMAGE_COUNT = 20
AUTO_STEP_COUNT = 80
RESULTS_DIR = Path("results")

Device = Literal["auto", "cpu", "cuda"]
Precision = Literal["auto", "float32", "bfloat16"]
Seeds = Annotated[
    tuple[Annotated[Integer, Field(ge=0, lt=2**32)], ...],
    Field(min_length=1),
    AfterValidator(lambda seeds: tuple(sorted(set(seeds)))),
]


def _parse_fill(value: RawValue) -> int | str:
    """Return "reflect" or an integer gray level from 0 to 255; raise ValueError otherwise."""
    if value == "reflect":
        return value
    if not re.fullmatch(r"\d+(\.0*)?", str(value)) or float(value) > 255:
        raise ValueError(f"must be a gray level from 0 to 255, or reflect; got {value!r}.")
    return int(float(value))


class RotationConfig(FrozenModel):
    """The interpolation of rotated images, and the fill for pixels outside the source image."""

    interpolation: Literal["bilinear", "nearest"]
    fill: Annotated[int | Literal["reflect"], PlainValidator(_parse_fill)]

    @property
    def uses_reflection(self) -> bool:
        return self.fill == "reflect"

    @property
    def fill_gray_level(self) -> int:
        """The gray level of pixels outside the source image; 0 if `fill` is "reflect"."""
        return 0 if self.fill == "reflect" else self.fill


class ScheduleConfig(FrozenModel):
    """The duration, batch size, precision and batch norm mode of pretraining."""

    epochs: Nullable[IterationCount]  # None selects enough epochs for AUTO_STEP_COUNT steps
    # MoCo splits a batch into two halves, and batch norm needs two images in each.
    batch_size: Annotated[Integer, Field(ge=4)]
    precision: Precision
    # Points stored without this field used batch statistics, so digests omit the value "batch".
    batch_norm: Literal["auto", "frozen", "batch"] = Field(
        "batch", exclude_if=lambda mode: mode == "batch"
    )


class SGDConfig(FrozenModel):
    """Hyperparameters of SGD on frozen features."""

    epochs: IterationCount
    batch_size: PositiveInteger
    learning_rate: PositiveReal


class UnetOptimizerConfig(FrozenModel):
    """The batch size and learning rates for training a U-Net."""

    batch_size: Annotated[Integer, Field(ge=2)]
    learning_rate: PositiveReal
    encoder_learning_rate: Annotated[Real, Field(ge=0)]


class FinetuneConfig(UnetOptimizerConfig):
    """U-Net fine-tuning, with early stopping after `patience` epochs without improvement."""

    epochs: IterationCount
    patience: PositiveInteger


class CheckpointConfig(FrozenModel):
    """A user's checkpoint file.

    `prefix` selects the encoder's state dict keys if the file contains several networks.
    """

    architecture: str
    file: AbsolutePath
    prefix: str | None = None


class ExperimentSettings(FrozenModel):
    """The base class of an experiment's config section."""

    datasets: UniqueTuple[PathSafeName] = ()  # an empty list disables the experiment


class ImageExperimentSettings(ExperimentSettings):
    """The config section of an experiment with a configurable image size and image count."""

    image_size: Annotated[Integer, Field(ge=32, le=512)]
    max_images: Nullable[Annotated[Integer, Field(ge=MIN_IMAGE_COUNT)]]


class AngleSweepSettings(ImageExperimentSettings):
    """The config section of an experiment that sweeps over rotation angles."""

    angles: Angles


class StudySettings(FrozenModel):
    """Top-level config keys. config/schema.py adds a section for each method and experiment."""

    name: PathSafeName
    seeds: Seeds
    device: Device
    jobs_per_gpu: PositiveInteger
    data_dir: AbsolutePath
    shard_size: Nullable[PositiveInteger]
    datasets: dict[PathSafeName, LocalSourceConfig]
    copies: dict[PathSafeName, AbsolutePath]
    weights: dict[PathSafeName, CheckpointConfig]
    rotation: RotationConfig
    figure_style: Nullable[AbsolutePath]

    @field_validator("data_dir")
    @classmethod
    def _validate_data_dir(cls, path: Path) -> Path:
        """Reject `path` if it or one of its parents is a file."""
        if file := next(
            (ancestor for ancestor in [path, *path.parents] if ancestor.is_file()), None
        ):
            raise ValueError(f"{file} is a file. Specify a directory.")
        return path

    @field_validator("figure_style")
    @classmethod
    def _validate_figure_style(cls, path: Path | None) -> Path | None:
        """Reject `path` unless it is None or an existing file."""
        if path and not path.is_file():
            raise ValueError(f"{path} is not a file. Specify a matplotlib style file.")
        return path

    @property
    def results_dir(self) -> Path:
        return RESULTS_DIR / self.name
