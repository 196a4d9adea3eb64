"""`rotsig advise`, and the export of the recommended policy's encoder."""

import json

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from safetensors import safe_open
from safetensors.torch import load_file
from sklearn.datasets import load_digits

import rotsig
from study_harness import TINY_ENCODER, Workspace, write_images

pytestmark = pytest.mark.slow

SMALL_POLICY_SETTINGS = {
    "encoders": [TINY_ENCODER],
    "rotations": [180],
    "pretrain": {"epochs": 1, "batch_size": 8},
}


def create_workspace(directory, **settings):
    directory.mkdir(exist_ok=True)
    return Workspace(directory, {"name": "scans", "device": "cpu", "shard_size": 100, **settings})


@pytest.fixture(scope="module")
def advice_run(tmp_path_factory):
    """The workspace, `--images` arguments and output of `rotsig advise` on upright digits.

    The classes depend on orientation: a 6 rotated by 180 degrees is a 9.
    """
    digits = load_digits()
    indices = np.concatenate(
        [np.flatnonzero(digits.target == digit)[:170] for digit in (2, 5, 6, 8, 9)]
    )
    upscaled_images = np.kron(15 * digits.images[indices], np.ones((4, 4))).astype(np.uint8)
    image_directory = write_images(tmp_path_factory.mktemp("scans"), list(upscaled_images), "25689")
    policies = {"rotations": ["quarter turns"], "pretrain": {"epochs": 6, "batch_size": 32}}
    study = create_workspace(tmp_path_factory.mktemp("advice"), policies=policies)
    return (
        study,
        ("--images", image_directory),
        study.run_rotsig("advise", "--images", image_directory),
    )


def test_output_and_tables_advise_against_quarter_turns_on_upright_digits(advice_run):
    study, _, output = advice_run
    advice, points = study.read_table("advice").set_index("rotation"), study.read_table("policies")
    assert advice.recommended.to_dict() == {"none": True, "quarter_turns": False}
    by_policy = points.groupby("rotation")[["class_accuracy", "class_accuracy_start"]].mean()
    pretrained_accuracy, start_accuracy = by_policy.loc["none"]
    no_rotation_row, quarter_turns_row = advice.loc["none"], advice.loc["quarter_turns"]
    assert (no_rotation_row["mean"], no_rotation_row.gain_over_start) == pytest.approx(
        (pretrained_accuracy, pretrained_accuracy - start_accuracy)
    )
    assert (
        quarter_turns_row["mean"] - pretrained_accuracy < quarter_turns_row.gain_over_none_high < 0
    )
    assert "clearly worse than no rotation: quarter turns" in " ".join(output.split())
    assert (
        f"from {start_accuracy:.1%} for the ImageNet encoder to {pretrained_accuracy:.1%}"
        in " ".join(output.split())
    )
    assert f"])\n\n{study.results_dir / 'report.html'}\n" in output
    assert not (study.results_dir / "curves/signatures").exists()


def test_second_run_trains_nothing_and_prints_the_same_advice(advice_run):
    study, image_arguments, output = advice_run
    initial_records = study.list_computed_records()
    assert output.startswith(study.run_rotsig("advise", *image_arguments))
    assert study.list_computed_records() == initial_records


def test_export_uses_the_recommended_policy_and_records_its_input_format(advice_run):
    study, image_arguments, _ = advice_run
    path = study.run_rotsig(
        "export", *image_arguments, "--image-size", 48, "--epochs", 1
    ).splitlines()[-1]
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
    model = timm.create_model(metadata["architecture"], num_classes=0)
    model.load_state_dict(load_file(path))
    assert (metadata["rotation"], metadata["image_size"]) == ("none", "48")
    assert json.loads(metadata["mean"]) == list(model.pretrained_cfg["mean"])
    assert "--rotation: '400' is not a rotation policy" in study.run_expecting_error(
        "export", *image_arguments, "--rotation", 400
    )


def test_a_run_on_the_same_images_keeps_the_advice(advice_run, tmp_path):
    study = advice_run[0].copy_to(tmp_path / "copy")
    signatures = Workspace.create_small(tmp_path, "").config["signatures"] | {"methods": ["byol"]}
    study.update_config(signatures=signatures | {"angles": [45], "max_images": 40}).run_rotsig(
        "run", *advice_run[1]
    )
    assert len(study.read_table("signatures")) == 3
    assert study.read_table("advice").equals(advice_run[0].read_table("advice"))


def test_dataset_without_labels_or_masks_is_rejected_before_training(tmp_path, tiles):
    image_directory = write_images(tmp_path / "scans", tiles, classes=[""])
    study = create_workspace(tmp_path / "work", policies=SMALL_POLICY_SETTINGS)
    assert "has no class labels or masks" in study.run_expecting_error(
        "advise", "--images", image_directory
    )
    assert not study.list_computed_records()


def test_masks_are_scored_by_dice_starting_from_custom_weights(tmp_path):
    for index, radius in enumerate(np.linspace(5, 13, 30)):
        mask = np.hypot(*(np.indices((32, 32)) - 10 - index % 11)) < radius
        for subdirectory, pixels in {"images": 60 + 100 * mask, "masks": 255 * mask}.items():
            (tmp_path / "scans" / subdirectory).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels.astype(np.uint8)).save(
                tmp_path / f"scans/{subdirectory}/{index}.png"
            )

    def run_advise_with_random_weights(seed):
        """Return the command's output and the starting Dice, for weights initialized by `seed`."""
        torch.manual_seed(seed)
        torch.save({"state_dict": timm.create_model("test_resnet").state_dict()}, tmp_path / "w")
        output = study.run_rotsig("advise", "--images", tmp_path / "scans")
        curve = rotsig.read_curve(study.results_dir / "curves/policies/scans/lab-vicreg.h5")
        return output, curve["dice_start"][0, 0]

    policies = SMALL_POLICY_SETTINGS | {
        "encoders": ["lab"],
        "methods": ["vicreg"],
        "finetune": {"batch_size": 4, "steps": 60},
    }
    weights = {"lab": {"architecture": "test_resnet", "file": str(tmp_path / "w")}}
    study = create_workspace(tmp_path / "work", policies=policies, weights=weights, seeds=[0])
    output, start_dice = run_advise_with_random_weights(seed=0)
    assert f"The starting encoder: {start_dice:.1%}" in output
    assert set(study.read_table("advice").metric) == {"dice"}
    assert (study.read_table("policies").dice > study.read_table("policies").dice_guess).all()
    # The weights file is identified by its content, so replacing it invalidates the points.
    assert run_advise_with_random_weights(seed=1)[1] != start_dice
