"""`rotsig export`: training one network, and saving its weights as a safetensors file."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from safetensors.torch import save

from rotsig.commands.advise import ADVICE_EXPERIMENT
from rotsig.commands.cell_names import find_cell, get_only_cell
from rotsig.data.preprocessed import PreprocessingConfig
from rotsig.errors import DivergenceError, RotsigError
from rotsig.evaluation.context import EvaluationContext
from rotsig.execution.inputs import create_context, ensure_inputs
from rotsig.experiments import EXPERIMENTS
from rotsig.files import write_bytes_atomic
from rotsig.methods.pretraining_config import PretrainedTrialConfig
from rotsig.planning.study import Study
from rotsig.settings.access import get_field
from rotsig.store.cells import MAIN_PART, Cell, EvaluationRequest


@dataclass(frozen=True, kw_only=True)
class ExportRequest:
    """The options of `rotsig export`.

    Attributes:
        cell_name_components: The arguments that name a cell; empty for the advice's only cell.
        network: "encoder" or "unet".
        seed: None for the cell's first seed.
        angle: In degrees. Required, except for a cell of `ADVICE_EXPERIMENT`, which has none.
        policy_name: For a cell of `ADVICE_EXPERIMENT` only, as are `image_size` and `epochs`.
    """

    cell_name_components: Sequence[str]
    network: str
    seed: int | None
    angle: float | None
    policy_name: str | None
    image_size: int | None
    epochs: int | None

    @property
    def selects_advice_cell(self) -> bool:
        """Whether neither a cell nor an angle is given, which selects the advice's only cell."""
        return self.angle is None and not self.cell_name_components


def export_weights(study: Study, request: ExportRequest) -> Path:
    """Validate `request`, train the network that it selects, and return the saved file's path."""
    if request.selects_advice_cell:
        cell = get_only_cell(study, ADVICE_EXPERIMENT)
    else:
        cell = find_cell(study, request.cell_name_components)
    seed = cell.seeds[0] if request.seed is None else request.seed
    if not (0 <= (request.angle or 0) <= 360 and 0 <= seed < 2**32):
        raise RotsigError("--angle runs from 0 to 360, and --seed from 0.")
    policy_name, image_size, epochs = request.policy_name, request.image_size, request.epochs
    if cell.experiment == ADVICE_EXPERIMENT:
        if request.angle is not None:
            raise RotsigError("A policy has no --angle. Name another policy with --rotation.")
        is_size_valid = image_size is None or 32 <= image_size <= 512
        if not is_size_valid or not (epochs is None or epochs > 0):
            raise RotsigError("--image-size runs from 32 to 512, and --epochs from 1.")
        return export_policy(study, cell, seed, request.network, policy_name, image_size, epochs)
    has_policy_options = any(value is not None for value in (policy_name, image_size, epochs))
    if request.angle is None or has_policy_options:
        raise RotsigError(
            f"{cell.key} is exported at one --angle, without --rotation, --image-size or --epochs."
        )
    return export_point(study, cell, seed, request.angle, request.network)


def export_point(study: Study, cell: Cell, seed: int, angle: float, network: str) -> Path:
    """Retrain the point at `seed` and `angle`, save `network`, and return the file's path.

    A sweep saves no weights, so they are recomputed. On a CPU they are identical to the sweep's.
    """
    file_stem = f"{network}-{angle:g}deg-seed{seed}"
    request = EvaluationRequest(seed, angle, cell.parts[MAIN_PART])
    return _train_and_save(study, cell, request, network, file_stem, {})


def export_policy(
    study: Study,
    cell: Cell,
    seed: int,
    network: str,
    policy_name: str | None,
    image_size: int | None,
    epochs: int | None,
) -> Path:
    """Pretrain with a rotation policy, save `network`, and return the file's path.

    All images are used that the source does not hold out. `policy_name` defaults to the policy that
    the study recommends. `image_size` and `epochs` default to the settings of `cell`.
    """
    select_final_column = EXPERIMENTS[cell.experiment].export.select_final_column
    cell_store = study.get_cell_store(cell)
    assert select_final_column
    curve, manifest = cell_store.load_curve(), study.get_dataset_manifest(cell)
    # The recommendation may come from a curve with other settings, but not with other images.
    has_same_data = curve and (not manifest or manifest.digest == curve.provenance.data.digest)
    column, selected_policy = select_final_column(curve if has_same_data else None, policy_name)
    recipe = get_field(cell, "recipe", PretrainedTrialConfig)
    schedule = recipe.pretraining.schedule
    schedule = schedule.model_copy(update={"epochs": epochs or schedule.epochs})
    pretraining = recipe.pretraining.model_copy(update={"schedule": schedule})
    preprocessing = PreprocessingConfig(
        image_size=image_size or cell.preprocessing.image_size, max_images=None
    )
    recipe = recipe.model_copy(update={"pretraining": pretraining})
    cell = replace(cell, preprocessing=preprocessing, recipe=recipe)
    epochs_suffix = f"-{schedule.epochs}epochs" if schedule.epochs else ""
    file_stem = (
        f"encoder-rotation-{selected_policy}-{preprocessing.image_size}px{epochs_suffix}-seed{seed}"
    )
    request = EvaluationRequest(seed, column, cell.parts[MAIN_PART])
    return _train_and_save(study, cell, request, network, file_stem, {"rotation": selected_policy})


def _train_and_save(
    study: Study,
    cell: Cell,
    request: EvaluationRequest,
    network: str,
    file_stem: str,
    extra_metadata: Mapping[str, str],
) -> Path:
    """Train `network`, and return the path of the new weights/<cell key>/<file_stem>.safetensors.

    The file's metadata holds `extra_metadata`, the architecture, and the size and normalization of
    the input. Raises RotsigError if the experiment has no such network, or if training diverges.
    """
    if not (train_network := EXPERIMENTS[cell.experiment].export.trainers.get(network)):
        raise RotsigError(f"{cell.key} has no {network} to export.")
    context, _ = create_context(study, cell, ensure_inputs(study, cell))
    assert isinstance(context, EvaluationContext)
    try:
        state_dict = train_network(context, request)
    except DivergenceError as error:
        raise RotsigError(f"There are no weights to export: {error}.") from error

    model_spec = context.pretrainer.model_spec
    _, image_size, _, channel_count = context.data.images.shape
    mean, std = (
        [round(value, 6) for value in channel_values.tolist()]
        for channel_values in model_spec.get_normalization(channel_count)
    )
    input_spec = {"image_size": image_size, "channels": channel_count, "mean": mean, "std": std}
    metadata = {
        **extra_metadata,
        "cell": cell.key,
        "start": cell.weights,
        "architecture": model_spec.architecture,
        **{key: json.dumps(value) for key, value in input_spec.items()},
    }
    tensors = {name: tensor.contiguous() for name, tensor in state_dict.items()}
    path = study.directory / "weights" / cell.key / f"{file_stem}.safetensors"
    write_bytes_atomic(path, save(tensors, metadata))
    return path
