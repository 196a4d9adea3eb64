"""Corrupt, swapped or replaced files are rebuilt, or reported in a one-line error."""

import shutil
from contextlib import chdir

import pytest
import timm
import torch
from safetensors.torch import save_model

import rotsig
from benchmarks.generated import build_grid_config, write_generated_curves
from rotsig.config.loading import WORKFLOW_DIR, load_settings
from rotsig.config.yaml_loader import read_config
from rotsig.errors import RotsigError
from rotsig.execution.inputs import ensure_weights
from rotsig.planning.study import Study
from rotsig.store.curves import CorruptCurveError
from study_harness import (
    Workspace,
    assert_same_points,
    filter_progress_lines,
    write_images,
    write_zeros,
)

HOG_CURVE = "curves/hog/own.h5"
FORMAT_1_CURVE = WORKFLOW_DIR / "tests/releases/0.2.0/demo/curves/hog/generated-blobs.h5"


def truncate_to_half(path):
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])


@pytest.mark.parametrize(
    ("file_name", "corrupt"),
    [
        ("images.npy", lambda path: write_zeros(path, 4096, 40_000)),
        ("images.npy", truncate_to_half),
        ("groups.npy", lambda path: path.unlink()),
        ("manifest.json", truncate_to_half),
    ],
)
def test_corrupt_preprocessed_data_is_rebuilt_before_any_point(
    hog, finished_hog, file_name, corrupt
):
    for directory in ("points", "curves"):
        shutil.rmtree(hog.results_dir / directory)
    corrupt(next(hog.directory.glob(f"resources/prepared/*/{file_name}")))
    assert "is damaged. It is made again." in hog.run_rotsig("run", "results/small/tables/hog.csv")
    assert hog.read_table("hog").equals(finished_hog.read_table("hog"))


def test_zeroed_curve_values_never_enter_the_table(hog, finished_hog):
    values = rotsig.read_curve(path := hog.results_dir / HOG_CURVE)["accuracy"].tobytes()
    write_zeros(path, path.read_bytes().index(values), len(values))
    without_images = hog.copy_to(hog.directory.with_name("without_images"))
    assert "own.h5 is damaged" in hog.run_rotsig("run", "hog")
    assert hog.read_table("hog").equals(finished_hog.read_table("hog"))
    assert hog.list_computed_records() == finished_hog.list_computed_records()
    assert "own.h5 is damaged" in without_images.update_config(
        datasets={"own": {"images": "no"}}
    ).run_expecting_error("run")


def test_every_zeroed_sector_of_a_curve_is_detected(finished_hog, tmp_path):
    original_bytes = (finished_hog.results_dir / HOG_CURVE).read_bytes()
    path = tmp_path / "curve.h5"
    for offset in range(0, len(original_bytes), 512):
        path.write_bytes(original_bytes)
        write_zeros(path, offset)
        if path.read_bytes() != original_bytes:
            with pytest.raises(CorruptCurveError, match=r"curve\.h5"):
                rotsig.read_curve(path)


def test_zeroed_sector_in_format_1_neither_hangs_nor_raises_another_error(tmp_path):
    detected_count = 0
    for offset in range(0, FORMAT_1_CURVE.stat().st_size, 512):
        write_zeros(path := shutil.copyfile(FORMAT_1_CURVE, tmp_path / "old.h5"), offset)
        try:
            assert len(rotsig.read_curve(path).to_records()) == 3 * 8
        except CorruptCurveError as error:
            detected_count += "old.h5" in str(error)
    assert detected_count >= 10


def test_format_1_curve_is_rebuilt_from_its_points_with_a_checksum(tmp_path):
    disabled_experiments = {
        name: {"datasets": []} for name in ("signatures", "segmentation", "pretexts")
    }
    workspace = Workspace(
        tmp_path, read_config(FORMAT_1_CURVE.parents[3] / "demo.yaml") | disabled_experiments
    )
    for directory in ("curves/hog", "points/hog"):
        shutil.copytree(FORMAT_1_CURVE.parents[2] / directory, workspace.results_dir / directory)
    path = workspace.results_dir / "curves/hog" / FORMAT_1_CURVE.name
    expected = rotsig.read_curve(FORMAT_1_CURVE)
    write_zeros(path, path.read_bytes().index(expected["accuracy"].tobytes()), 64)
    workspace.run_rotsig("run", "hog")
    assert rotsig.read_curve(path).provenance.format_version == 2
    assert_same_points(rotsig.read_curve(path), expected)


def test_curve_copied_to_another_dataset_name_is_rejected(hog):
    shutil.copy(hog.results_dir / HOG_CURVE, hog.results_dir / "curves/hog/other.h5")
    hog.update_config(datasets={"other": {"images": "not/here"}}, hog={"datasets": ["other"]})
    assert "other.h5 is the curve of another cell, hog own." in hog.run_expecting_error("run")


@pytest.mark.parametrize("examples_json", ['"UEsDBBQAAAAI"', '"!"', "7"])
def test_journal_line_with_corrupt_examples_is_recomputed(hog, examples_json):
    (hog.results_dir / HOG_CURVE).unlink()
    (journal,) = hog.results_dir.glob("points/**/*.jsonl")
    journal.write_text(f"{journal.read_text()[:-2]},{examples_json}]\n")
    assert "1 of 2 points" in hog.run_rotsig("status")


def test_source_swapped_after_planning_is_not_cached(tmp_path, tiles):
    workspace = Workspace.create_hog(tmp_path, write_images(tmp_path / "images", tiles))
    write_images(tmp_path / "others", 255 - tiles)
    swap_script = (
        "import os, sys, rotsig.cli; sys.addaudithook(lambda event, arguments: "
        "event == 'os.rename' and str(arguments[1]).endswith('plan.json') and "
        "(os.rename('images', 'first'), os.rename('others', 'images'))); rotsig.cli.main()"
    )
    (line,) = filter_progress_lines(
        workspace.run_command("python", "-c", swap_script, "run", expect_failure=True)
    )
    assert "'own': its files changed during the run" in line
    assert not list(tmp_path.glob("resources/prepared/*/*.npy"))


def test_changed_catalog_layout_makes_its_curves_stale(tmp_path):
    workspace = Workspace(tmp_path, build_grid_config(0, 1, 90, 1))
    workspace.update_config(signatures={"datasets": ["aircraft"], "controls": []})
    with chdir(tmp_path):
        study = Study(load_settings(workspace.config))
        write_generated_curves(study, study.source_stamps["aircraft"])

    def get_status(**entry_fields):
        """Return the output of `rotsig status` with `entry_fields` changed in the catalog."""
        patch_script = (
            "import rotsig.cli; from rotsig.data.catalog.datasets import load_catalog; "
            "catalog = load_catalog(); "
            f"catalog['aircraft'] = catalog['aircraft'].model_copy(update={entry_fields}); "
            "rotsig.cli.main()"
        )
        return workspace.run_command("python", "-c", patch_script, "status")

    assert "8 of 8 points" in get_status(citation="Corrected")
    assert "0 of 8 points" in get_status(banner=21)


def test_weights_are_identified_by_content(tmp_path, tiles):
    encoder = "test_resnet.r160_in1k"
    study = Workspace.create_small(tmp_path, write_images(tmp_path / "images", tiles))
    study.update_config(signatures={"encoders": [encoder], "methods": ["simclr"], "angles": [45]})
    weights_path = tmp_path / f"resources/weights/{encoder}.safetensors"
    weights_path.parent.mkdir(parents=True)
    curve_target = f"results/small/curves/signatures/own/{encoder}-simclr.h5"

    def compute_loss(seed, **metadata):
        """Save random weights from `seed`, run the study on them, and return its loss."""
        torch.manual_seed(seed)
        save_model(timm.create_model("test_resnet"), weights_path, metadata)
        study.run_rotsig("run", curve_target)
        return rotsig.read_curve(tmp_path / curve_target)["loss"].item()

    first_loss, second_loss = compute_loss(0), compute_loss(1)
    assert first_loss != second_loss
    computed_records = study.list_computed_records()
    assert (compute_loss(0, saved="otherwise"), compute_loss(1)) == (first_loss, second_loss)
    assert study.list_computed_records() == computed_records

    truncate_to_half(weights_path)
    assert f"{weights_path} is damaged" in study.update_config(seeds=[1]).run_expecting_error(
        "run", curve_target
    )


def test_partly_zeroed_downloaded_weights_are_rejected(tmp_path, monkeypatch):
    create_model = timm.create_model
    monkeypatch.setattr(timm, "create_model", lambda *_, **__: create_model("test_resnet"))
    study = Study(load_settings({"data_dir": tmp_path}))
    weights_path = study.get_weights_path(cell := next(iter(study.cells.values())))
    ensure_weights(study, cell, weights_path)
    write_zeros(weights_path, weights_path.stat().st_size // 2, 4096)
    with pytest.raises(RotsigError, match="is damaged"):
        ensure_weights(study, cell, weights_path)
