"""Checking that each experiment runs and learns on a device, from random weights and images."""

import tempfile
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch

from rotsig.acceleration import release_memory
from rotsig.commands.profile_cell import create_context_on_random_data
from rotsig.config.loading import load_settings, merge_configs
from rotsig.config.schema import Settings
from rotsig.errors import RotsigError
from rotsig.execution.shards import evaluate_part
from rotsig.experiments import EXPERIMENTS
from rotsig.experiments.experiment import Experiment
from rotsig.settings.shared import ExperimentSettings
from rotsig.store.cells import MAIN_PART, Measurements
from rotsig.store.journals import unpack_series

_ANGLE_DEGREES = 45.0
# A score must exceed its baseline by at least this much.
_MIN_GAIN = 0.1
# The mean pretraining loss in the last quarter of the steps, divided by that in the first quarter,
# must not exceed this.
_MAX_LOSS_RATIO = 0.97


def check_learning(settings: Settings, device: torch.device) -> Iterator[str]:
    """Yield a line for each experiment that declares a `learning_check`.

    Raises:
        RotsigError: after all experiments have run, if any diverged or did not learn.
    """
    failed_names = []
    for name, experiment in EXPERIMENTS.items():
        if experiment.execution.learning_check:
            passed, description = _run_learning_check(experiment, settings, device)
            release_memory()
            yield f"{'Learns' if passed else 'FAILS':<10} {name}: {description}"
            failed_names += [] if passed else [name]
    if failed_names:
        raise RotsigError(
            f"These experiments do not learn on this device: {', '.join(failed_names)}. Try "
            "another build of PyTorch, or precision: float32 if only one is named."
        )


def _run_learning_check(
    experiment: Experiment, settings: Settings, device: torch.device
) -> tuple[bool, str]:
    """Compute one point. Return whether it passes, and a description of its scores."""
    assert experiment.execution.learning_check
    section, metric, baseline = experiment.execution.learning_check
    section = merge_configs(section, _get_precision_settings(getattr(settings, experiment.name)))
    overrides = {experiment.name: section | {"datasets": ["generated-blobs"]}}
    cell = next(iter(experiment.build_cells(load_settings(overrides))))
    metrics: Measurements = {}
    with tempfile.TemporaryDirectory() as directory:
        device = device if experiment.execution.uses_gpu else torch.device("cpu")
        context = create_context_on_random_data(cell, device, models_directory=Path(directory))
        for name, part in cell.parts.items():
            if name == MAIN_PART or baseline in part.metrics:
                record = evaluate_part(context, (0, _ANGLE_DEGREES, name), part)
                if record.gap:
                    return False, record.gap
                metrics |= record.metrics
    baseline_score = metrics[baseline] if isinstance(baseline, str) else baseline
    baseline_name = baseline if isinstance(baseline, str) else "chance"
    passed = metrics[metric] >= baseline_score + _MIN_GAIN
    description = f"{metric} {metrics[metric]:.2f} against {baseline_name} {baseline_score:.2f}"
    if "loss_by_step" in metrics:
        quarters = np.array_split(unpack_series(metrics["loss_by_step"]), 4)
        first_loss, last_loss = quarters[0].mean(), quarters[-1].mean()
        passed = passed and last_loss <= _MAX_LOSS_RATIO * first_loss
        description += f"; pretraining loss {first_loss:.2f} to {last_loss:.2f}"
    return bool(passed), description


def _get_precision_settings(section: ExperimentSettings) -> dict[str, object]:
    """Return the `precision` or `pretrain.precision` of `section`, as nested overrides."""
    return section.model_dump(include={"precision": True, "pretrain": {"precision"}})
