import pytest

from rotsig.controls.base import Control
from rotsig.data.catalog.builtin import BUILTIN_DATASETS
from rotsig.data.items import DatasetIndex
from rotsig.data.preprocessed import load_preprocessed_dataset
from rotsig.data.preprocessing.writer import preprocess_dataset
from rotsig.evaluation.matching import MATCHING_EVALUATOR
from rotsig.evaluation.pair_probe import PAIR_PROBE_EVALUATOR
from rotsig.execution.shards import evaluate_part
from study_harness import TINY_ENCODER, InProcessCell, get_first_cell


@pytest.fixture(scope="module")
def create_cell(tmp_path_factory):
    """A factory of cells on gravel textures, where only the corners reveal a 45-degree rotation."""

    def create_gravel_cell(learning_rate=0.03):
        signatures = {"encoders": [TINY_ENCODER], "max_images": 300, "pretrain": {"epochs": 1}}
        overrides = {
            "signatures": signatures,
            "simclr": {"optimizer": "sgd", "learning_rate": learning_rate},
        }
        cell = get_first_cell("signatures", overrides)
        gravel = [item for item in BUILTIN_DATASETS["textures"]() if item.label == "gravel"]
        output_directory = tmp_path_factory.mktemp("gravel")
        preprocess_dataset(DatasetIndex(gravel), cell.preprocessing, output_directory)
        return InProcessCell(cell, load_preprocessed_dataset(output_directory))

    return create_gravel_cell


def measure_accuracy(in_process_cell, angle, part="main"):
    """Return the pair probe's test accuracy for seed 0."""
    return in_process_cell.evaluate(PAIR_PROBE_EVALUATOR, 0, angle, part)["accuracy"]


def test_second_only_is_at_chance_at_0_and_detects_the_corners_at_45(create_cell):
    in_process_cell = create_cell()
    assert measure_accuracy(in_process_cell, 0, "second_only") == 0.5
    assert measure_accuracy(in_process_cell, 45, "second_only") > 0.95


@pytest.mark.parametrize("control", ["rotated_negatives", "disc"])
def test_controls_without_the_corner_cue_remove_the_accuracy_peak(create_cell, control):
    in_process_cell = create_cell()
    assert measure_accuracy(in_process_cell, 45) > 0.95
    # The bound is loose: there are 34 test images, and the probe may still learn to match them.
    assert measure_accuracy(in_process_cell, 45, control) < 0.9


@pytest.mark.parametrize("evaluator", [PAIR_PROBE_EVALUATOR, MATCHING_EVALUATOR])
def test_starting_encoder_metrics_do_not_depend_on_pretraining(create_cell, evaluator):
    trained_cell = create_cell(learning_rate=0.5)
    pretrained_metrics = trained_cell.evaluate(evaluator, 0, 90, "main")
    assert trained_cell.evaluate(evaluator, 0, 90, "start") == create_cell().evaluate(
        evaluator, 0, 90, "frozen"
    )
    assert trained_cell.evaluate(evaluator, 0, 90, "start") != pretrained_metrics


def test_all_controls_together_pretrain_twice(create_cell, monkeypatch):
    in_process_cell, fit_calls = create_cell(), []
    pretrainer = in_process_cell.context.pretrainer
    original_fit = pretrainer._fit
    monkeypatch.setattr(
        pretrainer,
        "_fit",
        lambda *arguments: fit_calls.append(arguments) or original_fit(*arguments),
    )
    for name, part in in_process_cell.cell.parts.items():
        assert not evaluate_part(in_process_cell.context, (0, 30, name), part).gap
    assert len(fit_calls) == 2


def test_unknown_control_stage_is_rejected():
    with pytest.raises(ValueError, match="one of pretraining, views, pairs"):
        Control("blurred", "probe", print, "Blurred", "When blurred")
