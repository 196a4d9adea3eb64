"""End-to-end tests of a study with the segmentation and HoG experiments."""

import json
import re
import shutil
from contextlib import chdir

import h5py
import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import load_file

import rotsig
from rotsig.config.loading import load_settings
from rotsig.data.catalog.builtin import BUILTIN_DATASETS
from rotsig.data.preprocessed import load_preprocessed_dataset
from rotsig.planning.study import Study
from study_harness import TINY_ENCODER, InProcessCell, Workspace, assert_same_points
from warm import server


def read_curves(workspace):
    """Return the segmentation curve and the HoG curve of `workspace`."""
    paths = f"segmentation/own/{TINY_ENCODER}.h5", "hog/own.h5"
    return [rotsig.read_curve(workspace.results_dir / "curves" / path) for path in paths]


@pytest.fixture(scope="module")
def segmentation_study(tmp_path_factory):
    """A finished segmentation and HoG study on 24 images with masks, at two angles."""
    image_directory = tmp_path_factory.mktemp("blobs")
    for index, item in enumerate(BUILTIN_DATASETS["generated-blobs"]()[:24]):
        Image.fromarray(item.load_image().values.squeeze()).save(image_directory / f"{index}.png")
        Image.fromarray(item.mask_loaders[0]().values.squeeze()).save(
            image_directory / f"{index}_mask.png"
        )
    sweep = {"datasets": ["own"], "angles": [30, 90], "image_size": 32}
    training = {"pretrain": {"epochs": 1}, "finetune": {"epochs": 1}, "saliency": {"samples": 1}}
    workspace = Workspace.create_small(tmp_path_factory.mktemp("study"), image_directory)
    workspace.update_config(signatures={"datasets": []}, hog=sweep)
    workspace.update_config(
        segmentation=sweep | training | {"encoders": [TINY_ENCODER]}
    ).run_rotsig("run")
    return workspace


@pytest.fixture
def study(segmentation_study, tmp_path):
    return segmentation_study.copy_to(tmp_path / "study")


def test_tables_and_report_include_unet_and_saliency_dice(segmentation_study):
    table, hog_table = (
        pd.read_csv(segmentation_study.results_dir / f"tables/{name}.csv")
        for name in ("segmentation", "hog")
    )
    assert list(table.columns[:6]) == [
        "dataset",
        "encoder",
        "seed",
        "angle",
        "dice",
        "saliency_dice",
    ]
    assert list(hog_table.columns[:4]) == ["dataset", "seed", "angle", "accuracy"]
    assert table.dice_imagenet.nunique() == 1
    assert table.dice.nunique() == 2
    assert (
        "Of 2 curves, the data cannot tell for 2."
        in (segmentation_study.results_dir / "report.html").read_text()
    )


def test_a_finer_grid_keeps_the_points_baselines_and_examples_of_copied_curves(study):
    before = read_curves(study)
    finer_grid = {"angles": [10, 30, 90]}
    study.keep_only_curves().update_config(segmentation=finer_grid, hog=finer_grid).run_rotsig(
        "run", "segmentation"
    )
    assert [record[2:] for record in study.list_computed_records()] == [
        (10, "main"),
        (10, "imagenet_saliency"),
        (10, "main"),
        (10, "start"),
    ]
    for curve, coarse_curve in zip(read_curves(study), before, strict=True):
        assert_same_points(curve, coarse_curve)
    assert read_curves(study)[0].provenance.examples == before[0].provenance.examples != ""


def test_figures_are_plotted_from_copied_curves_without_torch(study):
    study.keep_only_curves().update_config(datasets={"own": {"images": "not/here"}})
    study.run_rotsig("run", "figures", env=server.get_environment(blocks_torch=True))
    figure_names = {path.stem for path in study.results_dir.glob("figures/*.png")}
    assert figure_names == {"segmentation", "saliency", "hog"}


def test_image_data_is_stored_only_in_the_pictures_directory(segmentation_study):
    (examples_path,) = segmentation_study.results_dir.glob("pictures/examples/*.npz")
    assert np.load(examples_path)["prediction"].shape == (2, 2, 32, 32)
    shapes = {}
    with h5py.File(
        segmentation_study.results_dir / f"curves/segmentation/own/{TINY_ENCODER}.h5"
    ) as file:
        file.visititems(lambda name, node: shapes.update({name: getattr(node, "shape", ())}))
    assert {shape[:2] for shape in shapes.values()} == {(), (1,), (2,), (1, 2)}
    lines = [
        line
        for path in segmentation_study.results_dir.glob("points/**/*.jsonl")
        for line in path.read_text().splitlines()
    ]
    assert max(map(len, lines)) < 600
    page = (segmentation_study.results_dir / "report.html").read_text().split("<script>")[0]
    assert set(re.findall(r'<img src="(.*?)"', page)) == {"pictures/predictions.png"}
    assert (segmentation_study.results_dir / "pictures/predictions.png").exists()
    assert not list(segmentation_study.results_dir.glob("figures/predictions*"))


def test_report_target_rebuilds_a_deleted_figure(study):
    before = (figure := study.results_dir / "figures/saliency.png").read_bytes()
    figure.unlink()
    study.run_rotsig("run", "report")
    assert figure.read_bytes() == before


def test_truncated_record_and_rerun_angle_are_recomputed_identically(study):
    before = read_curves(study)
    (journal,) = study.results_dir.glob("points/segmentation/**/*.jsonl")
    journal.write_bytes(journal.read_bytes()[:-40])  # simulates a job killed mid-write
    (study.results_dir / f"curves/segmentation/own/{TINY_ENCODER}.h5").unlink()
    study.run_rotsig("rerun", "own", TINY_ENCODER, "segmentation", "--angles", "30")
    replaced_lines = (journal.parent / "replaced.txt").read_text().splitlines()
    assert [line[:7] for line in replaced_lines if line[0] == "["] == ["[0,30.0"] * 3
    assert_same_points(read_curves(study)[0], before[0])


def test_an_exported_encoder_loads_into_timm(study):
    path = study.run_rotsig(
        "export", "own", TINY_ENCODER, "segmentation", "--angle", "90"
    ).splitlines()[-1]
    assert path.endswith("encoder-90deg-seed0.safetensors")
    (encoder := timm.create_model("test_resnet", num_classes=0)).load_state_dict(load_file(path))
    with chdir(study.directory):
        planned_study = Study(load_settings(study.config))
        cell = planned_study.cells[f"segmentation/own/{TINY_ENCODER}"]
        cell_runner = InProcessCell(
            cell, load_preprocessed_dataset(planned_study.get_preprocessed_directory(cell))
        )
    images = cell_runner.context.pretrainer.upright_view(torch.arange(24))
    before, after = (
        cell_runner.context.train_and_extract_features(cell_runner.make_request(0, 90, part)).table[
            :24
        ]
        for part in ("start", "main")
    )
    assert (encoder.eval()(images) - after).norm() < 0.01 * (before - after).norm()


def test_changing_one_evaluator_setting_keeps_the_other_metrics(study):
    before = read_curves(study)[0]
    shutil.rmtree(study.results_dir / "points")  # the curve is now the only source of stored values
    study.update_config(segmentation={"saliency": {"blur": 0.2}}).run_rotsig("run", "segmentation")
    lines = [
        line
        for path in study.results_dir.glob("points/**/*.jsonl")
        if path.stem != "from-curve"
        for line in path.read_text().splitlines()
    ]
    recomputed_metrics = {
        name for line in lines if line.startswith("[") for name in json.loads(line)[3]
    }
    assert recomputed_metrics == {"saliency_dice", "saliency_dice_imagenet"}
    after = read_curves(study)[0]
    assert not np.array_equal(after["saliency_dice"], before["saliency_dice"])
    for name in before.metrics.keys() - recomputed_metrics:
        np.testing.assert_array_equal(after[name], before[name])
    np.testing.assert_equal(after.series, before.series)
    assert after.provenance.examples == before.provenance.examples

    study.run_rotsig("rerun", "own", TINY_ENCODER, "segmentation", "--angles", "30")
    assert (TINY_ENCODER, 0, 30, "start") in study.list_computed_records(), (
        "rerun reused the cached start part instead of recomputing it"
    )
    assert_same_points(read_curves(study)[0], after)


def test_dataset_without_masks_is_rejected_before_any_job(tmp_path):
    workspace = Workspace(tmp_path, {"segmentation": {"datasets": ["digits"]}})
    assert "'digits' has no masks" in workspace.run_rotsig("run", expect_failure=True)
