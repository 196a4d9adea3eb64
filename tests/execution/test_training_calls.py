"""When `evaluate_part` trains a model, and what it records if the training fails."""

from dataclasses import replace
from unittest import mock

import pytest
import torch

from rotsig.commands.profile_cell import generate_random_dataset
from rotsig.errors import RotsigError
from rotsig.execution.shards import evaluate_part
from rotsig.experiments.pretexts.trunk_trainer import TrunkTrainer
from rotsig.store.journals import ResultRecord
from study_harness import TINY_ENCODER, InProcessCell, get_first_cell

EXPERIMENT_SETTINGS = {
    "datasets": ["generated-blobs"],
    "encoders": [TINY_ENCODER],
    "pretrain": {"epochs": 1},
}
DATASET_WITHOUT_MASKS = replace(generate_random_dataset(24, 32), masks=None)


def create_runner_with_spy(experiment, **overrides):
    """Return an in-process cell, and a mock that records the calls of `train_encoder`."""
    cell_runner = InProcessCell(
        get_first_cell(experiment, {experiment: EXPERIMENT_SETTINGS | overrides}),
        DATASET_WITHOUT_MASKS,
    )
    trainer = cell_runner.context.pretrainer
    trainer.train_encoder = mock.Mock(wraps=trainer.train_encoder)
    return cell_runner, trainer.train_encoder


def create_pretext_runner(dataset, model_directory):
    """Return an in-process cell that trains the rotation pretext task for one epoch."""
    overrides = {"datasets": ["digits"], "tasks": ["rotation"], "image_size": 32, "epochs": 1}
    return InProcessCell(
        get_first_cell("pretexts", {"pretexts": overrides}),
        dataset,
        model_directory=model_directory,
    )


def evaluate_named_part(cell_runner, part_name, stored_record=None):
    """Return the record of the part `part_name` at seed 0 and 45 degrees."""
    return evaluate_part(
        cell_runner.context, (0, 45, part_name), cell_runner.cell.parts[part_name], stored_record
    )


def test_missing_metrics_of_an_inapplicable_evaluator_start_no_training():
    cell_runner, train_encoder = create_runner_with_spy("policies")
    missing_metrics = {"dice": None, "dice_by_image": None}
    stored_names = cell_runner.cell.parts["main"].stored_names - missing_metrics.keys()
    record = evaluate_named_part(
        cell_runner, "main", ResultRecord(dict.fromkeys(stored_names, 0.5))
    )
    assert record.metrics == missing_metrics
    train_encoder.assert_not_called()


def test_diverged_pretraining_runs_once_and_is_the_gap_of_each_dependent_part():
    cell_runner, train_encoder = create_runner_with_spy("signatures", controls=["second_only"])
    cell_runner.context.pretrainer.rotated_view.shift.fill_(torch.inf)
    for part_name in ("main", "second_only"):
        assert evaluate_named_part(cell_runner, part_name)[:2] == ({}, "pretraining diverged")
    train_encoder.assert_called_once()


def test_chance_level_is_recorded_when_the_trunk_diverges(tmp_path, monkeypatch):
    monkeypatch.setattr(TrunkTrainer, "_train_step", lambda *_: torch.full((2,), torch.nan))
    record = evaluate_named_part(
        create_pretext_runner(generate_random_dataset(14, 36), tmp_path), "main"
    )
    assert record.gap == "training diverged"
    assert record.metrics.keys() == {"pretext_chance", "test_images"}


def test_too_few_labels_are_reported_before_a_trunk_is_trained(tmp_path):
    dataset = generate_random_dataset(14, 36)
    dataset.labels[2:] = -1
    with pytest.raises(RotsigError, match="too few images have labels"):
        evaluate_named_part(create_pretext_runner(dataset, tmp_path), "main")
    assert not list(tmp_path.iterdir())
