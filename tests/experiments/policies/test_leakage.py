"""No command trains on test images, or on their copies."""

import numpy as np
import pytest
from safetensors.numpy import load_file

import rotsig
from dataset_layouts import save_image
from public_layouts.pixels import generate_pixels, resize_pixels
from study_harness import TINY_ENCODER, Workspace, read_report_text

pytestmark = pytest.mark.slow


def write_split_images(directory, test_seed):
    """Write 32 training, 8 validation and 12 test images. `test_seed` sets the last 20."""
    for index in range(52):
        split = "train" if index < 32 else "val" if index < 40 else "test"
        pixels = generate_pixels(index + test_seed * (split != "train"))
        save_image(directory, f"{split}/{'ab'[index % 2]}/{index}.png", pixels)
    return directory


def create_workspace(directory, images):
    workspace = Workspace.create_small(directory, images)
    pretrain = {"epochs": 1, "batch_size": 8}
    policies = {"datasets": ["own"], "encoders": [TINY_ENCODER], "rotations": ["none"]}
    return workspace.update_config(
        signatures={"angles": [45]}, policies=policies | {"pretrain": pretrain}
    )


def test_held_out_images_do_not_affect_any_training(tmp_path):
    losses, weights = [], []
    for test_seed in 100, 200:
        images = write_split_images(tmp_path / f"images{test_seed}", test_seed)
        workspace = create_workspace(tmp_path / f"work{test_seed}", images)
        workspace.run_rotsig("run", "--cores", "1")
        curves = map(rotsig.read_curve, sorted(workspace.results_dir.glob("curves/*/*/*.h5")))
        losses.append([curve.series["loss_by_step"] for curve in curves])
        output = workspace.run_rotsig("export", "--rotation", "none")
        weights.append(load_file(output.splitlines()[-1]))
    assert len(losses[0]) == 3  # two methods of signatures, and the policy
    np.testing.assert_equal(*losses)
    np.testing.assert_equal(*weights)
    text = read_report_text(workspace.results_dir)
    assert "The test images of own were those of the declared split." in text
    assert "held out for testing" not in text


def test_moving_an_image_to_another_split_invalidates_stored_points(tmp_path):
    images = write_split_images(tmp_path / "images", 100)
    workspace = Workspace.create_hog(tmp_path / "work", images)
    provenances = []
    for split in None, "none":
        workspace.update_config(datasets={"own": {"split": split}}).run_rotsig(
            "run", "--cores", "1"
        )
        provenances += [rotsig.load(workspace.results_dir).curves("hog")[0].provenance]
    declared, pooled = provenances
    assert declared.data.digest == pooled.data.digest
    assert declared.identity != pooled.identity
    assert (declared.data.summary.splits[0].test, pooled.data.summary.splits[0].test) == (12, 10)


def test_inspect_shows_the_split_of_advise_first(tmp_path):
    images = write_split_images(tmp_path / "scans", 100)
    save_image(images, "train/a/copy.jpg", np.rot90(generate_pixels(140)))
    lines = Workspace(tmp_path, {}).run_rotsig("inspect", "--images", images).splitlines()
    assert lines[0] == "scans, for rotsig advise"
    assert (
        "  Seed 0     trains on 32 images, and tests on 12 images from 12 groups, in 2 of 2 "
        "classes (the declared split)"
    ) in lines
    assert "  Unused     1 image whose group also has images in a held-out split" in lines

    output = Workspace(tmp_path, {}).run_rotsig("inspect", "--images", images, "--split", "none")
    train, test = rotsig.load_images(images, split="none").split_indices(seed=0)
    assert len(test) > 2 * len(train)
    assert f"Seed 0     trains on {len(train)} images, and tests on {len(test)} images" in output


def test_random_labels_on_turned_copies_get_no_recommendation(tmp_path):
    rng = np.random.default_rng(0)
    for index in range(150):
        label, pixels = rng.integers(3), resize_pixels(generate_pixels(index), 32)
        for turn_count in range(4):
            path = f"scans/{label}/{rng.bytes(6).hex()}.jpg"
            save_image(tmp_path, path, np.rot90(pixels, turn_count), quality=90)
    policies = {"rotations": ["quarter turns"], "pretrain": {"epochs": 8, "batch_size": 32}}
    workspace = Workspace(tmp_path, {"name": "scans", "device": "cpu", "policies": policies})
    workspace.run_rotsig("advise", "--images", tmp_path / "scans")
    advice = workspace.read_table("advice")
    assert not advice.recommended.any()
    assert (advice["mean"] < advice.guess + 0.03).all()
