"""The store's guarantees on reproducibility, caching and recovery, tested through the workflow."""

import os
import shutil
import signal
import subprocess
import time

import h5py
import numpy as np
import pandas as pd
import pytest

from study_harness import TINY_ENCODER, Workspace, assert_same_points, write_images
from warm import server

pytestmark = pytest.mark.slow

ONLY_SIMCLR = {"methods": ["simclr"]}


def list_new_records(study, previous_records):
    """Return the records computed since `previous_records`, and assert that none is repeated."""
    current_records = study.list_computed_records()
    assert len(current_records) == len(set(current_records)), "a point was computed twice"
    return sorted(set(current_records) - set(previous_records))


def test_run_writes_curves_a_table_and_figures(finished_study):
    table = pd.read_csv(finished_study.results_dir / "tables/signatures.csv")
    assert list(table.columns[:8]) == [
        *("dataset", "encoder", "method", "seed", "angle", "accuracy", "loss", "retrieval")
    ]
    assert len(table) == 6
    moco = table[table.method == "moco_v2"]
    assert moco.accuracy.to_numpy() == pytest.approx(
        finished_study.read_curve("moco_v2")["accuracy"][0]
    )
    assert (table[table.angle == 0].retrieval == 1).all()
    assert (finished_study.results_dir / "figures/signatures.png").read_bytes()[:4] == b"\x89PNG"
    assert (finished_study.results_dir / "figures/signatures.pdf").read_bytes()[:4] == b"%PDF"


def test_every_metric_has_an_initial_value_and_every_step_a_loss(finished_study):
    simclr, moco = finished_study.read_curve(), finished_study.read_curve("moco_v2")
    for metric in ("accuracy", "retrieval", "match_auc", "class_accuracy", "linear_accuracy"):
        assert simclr.has_metrics(metric, f"{metric}_start")
        np.testing.assert_array_equal(simclr[f"{metric}_start"], moco[f"{metric}_start"])
    assert simclr.series["loss_by_step"].shape == (1, 3, 32 // 8)
    assert simclr.series["loss_by_step"].mean(axis=2) == pytest.approx(simclr["loss"])


def test_diverged_probe_does_not_affect_other_evaluators(study):
    original = study.read_curve()
    study.update_config(signatures=ONLY_SIMCLR | {"probe": {"learning_rate": 1e30}}).run_rotsig(
        "run"
    )
    assert np.isnan(study.read_curve()["accuracy"]).all()
    np.testing.assert_array_equal(study.read_curve()["match_auc"], original["match_auc"])


def test_second_run_schedules_no_jobs(finished_study):
    assert "Nothing to be done" in finished_study.run_snakemake("signatures", "--cores", "1")


def test_curve_records_its_provenance(finished_study):
    with h5py.File(finished_study.get_curve_path()) as file:
        assert file["accuracy"].shape == (1, 3)
        assert list(file["angle"]) == [0, 45, 90]
        assert (file.attrs["format_version"], file.attrs["weights"]) == (2, TINY_ENCODER)
        assert '"temperature": 0.2' in file.attrs["settings"]
        assert len(file.attrs["data_digest"]) == 16
    (environment,) = finished_study.read_curve().provenance.environments
    assert environment["device"].startswith("cpu")
    assert {"torch", "timm", "rotsig"} <= set(environment)


def test_points_do_not_depend_on_shards_cores_other_points_or_controls(finished_study, tmp_path):
    other_study = Workspace(tmp_path, finished_study.config)
    controls = ["disc", "frozen", "second_only", "rotated_negatives"]
    other_study.update_config(shard_size=4, seeds=[0, 5], signatures={"angles": [0, 10, 45, 90]})
    other_study.update_config(signatures={"controls": controls}).run_rotsig(
        "run", "signatures", "--cores", "2"
    )
    for method in ("simclr", "moco_v2"):
        assert_same_points(other_study.read_curve(method), finished_study.read_curve(method))
        assert not np.array_equal(*other_study.read_curve(method)["loss"]), (
            "both seeds gave the same loss"
        )
    columns = pd.read_csv(other_study.results_dir / "tables/signatures.csv").columns
    assert {f"accuracy_{control}" for control in controls} <= set(columns)


def test_finer_grid_and_new_control_compute_only_missing_records(study):
    previous_records, coarse_curve = study.list_computed_records(), study.read_curve()
    study.update_config(
        signatures=ONLY_SIMCLR | {"angles": [0, 30, 45, 90], "controls": ["frozen"]}
    )
    study.run_snakemake("signatures", "--cores", "1")
    expected = [("simclr", 0, angle, "frozen") for angle in (0, 30, 45, 90)]
    expected += [("simclr", 0, 30, "main"), ("simclr", 0, 30, "start")]
    assert list_new_records(study, previous_records) == sorted(expected)
    assert_same_points(study.read_curve(), coarse_curve)
    assert len(pd.read_csv(study.results_dir / "tables/signatures.csv")) == 4


def test_changed_setting_recomputes_its_cells_and_reverting_reuses_points(study):
    original, moco_mtime_ns = study.read_curve(), study.get_curve_path("moco_v2").stat().st_mtime_ns
    study.keep_only_curves()  # deletes the journals and Snakemake's metadata
    study.update_config(simclr={"temperature": 0.5}).run_snakemake("signatures", "--cores", "1")
    assert not np.array_equal(study.read_curve()["loss"], original["loss"])
    assert study.get_curve_path("moco_v2").stat().st_mtime_ns == moco_mtime_ns

    previous_records = study.list_computed_records()
    study.update_config(simclr={"temperature": 0.2}).run_snakemake("signatures", "--cores", "1")
    assert study.list_computed_records() == previous_records
    assert_same_points(study.read_curve(), original)
    table = pd.read_csv(study.results_dir / "tables/signatures.csv")
    assert table.loss[:3].to_numpy() == pytest.approx(original["loss"][0])


def test_changed_images_invalidate_points_and_copied_images_do_not(study, tiles, tmp_path):
    original, previous_records = study.read_curve(), study.list_computed_records()
    images = write_images(tmp_path / "moved", tiles)
    study.update_config(datasets={"own": {"images": str(images)}}, signatures=ONLY_SIMCLR)
    study.run_rotsig("run", "signatures")
    assert study.list_computed_records() == previous_records

    write_images(images, 255 - tiles)
    study.run_rotsig("run", "signatures")
    assert study.read_curve().provenance.data_digest != original.provenance.data_digest
    assert not np.array_equal(study.read_curve()["loss"], original["loss"])


def test_run_resumed_after_sigkill_produces_the_same_curve(finished_study, tmp_path):
    killed_study = Workspace(tmp_path, finished_study.config)
    killed_study.update_config(signatures=ONLY_SIMCLR | {"angles": {"step": 5}}, shard_size=72)
    command = killed_study.prepare_command("rotsig", "run", "signatures", "--cores", "1")
    process = subprocess.Popen(command, cwd=tmp_path, start_new_session=True)
    try:
        while len(killed_study.list_computed_records()) < 8:
            assert process.poll() is None
            time.sleep(0.01)
        os.killpg(process.pid, signal.SIGSTOP)
        assert "Another run is working" in killed_study.run_rotsig(
            "run", "signatures", expect_failure=True
        )
    finally:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
    saved_records = killed_study.list_computed_records()
    assert 8 <= len(saved_records) < 144
    assert np.ptp([angle for _, _, angle, _ in saved_records]) >= 180, (
        "the first angles do not span the range"
    )
    (journal,) = killed_study.results_dir.glob("points/**/*.jsonl")
    with journal.open("a") as file:
        file.write('[0,45.0,"main",{"accuracy":0.1')

    status = killed_study.run_rotsig("status", "--plot")
    assert f"{len(saved_records) // 2} of 72 points, about" in status
    assert (killed_study.results_dir / "figures/progress.png").exists()

    killed_study.run_rotsig("run", "signatures", "--cores", "1")
    assert not (killed_study.results_dir / "figures/progress.png").exists()
    assert len(list_new_records(killed_study, saved_records)) == 144 - len(saved_records)
    assert_same_points(killed_study.read_curve(), finished_study.read_curve())


def test_figures_are_plotted_from_curves_alone_without_torch(study):
    study.keep_only_curves().update_config(datasets={"own": {"images": "not/here"}})
    study.run_snakemake("--cores", "1", env=server.get_environment(blocks_torch=True))
    assert (study.results_dir / "figures/signatures.png").exists()
    assert not (study.directory / "resources").exists()
    assert study.list_computed_records() == []


def test_missing_curve_retrains_only_its_cell(study):
    original = study.read_curve("moco_v2")
    study.keep_only_curves().get_curve_path("moco_v2").unlink()
    study.run_snakemake("figures", "--cores", "1")
    assert {cell for cell, *_ in study.list_computed_records()} == {"moco_v2"}
    assert_same_points(study.read_curve("moco_v2"), original)


def test_tables_are_updated_when_curves_are_removed_or_replaced_by_older_copies(
    study, finished_study
):
    def run_and_count_rows():
        study.run_snakemake("signatures", "--cores", "1")
        return len(pd.read_csv(study.results_dir / "tables/signatures.csv"))

    shutil.rmtree(study.directory / ".snakemake")
    assert run_and_count_rows() == 6
    shutil.rmtree(study.directory / ".snakemake")
    study.update_config(signatures=ONLY_SIMCLR)
    assert run_and_count_rows() == 3
    study.update_config(signatures={"angles": [0]})
    assert run_and_count_rows() == 1
    shutil.copy2(finished_study.get_curve_path(), study.get_curve_path())
    study.update_config(signatures={"angles": [0, 45, 90]})
    assert run_and_count_rows() == 3


@pytest.mark.parametrize("source", ["empty", "list.csv"])
def test_empty_directory_or_listing_without_images_counts_as_absent(study, source):
    (study.directory / "empty").mkdir()
    (study.directory / "list.csv").write_text("path\nelsewhere/0.png\n")
    assert "6 of 6 points" in study.update_config(datasets={"own": {"images": source}}).run_rotsig(
        "status"
    )
    shutil.rmtree(study.directory / "resources")
    output = study.update_config(seeds=[1]).run_rotsig("run", expect_failure=True)
    assert ("holds no images" if source == "empty" else "none of the files") in output


def test_corrupt_curve_is_rebuilt_from_its_points(study):
    original, previous_records = study.read_curve(), study.list_computed_records()
    study.get_curve_path().write_bytes(study.get_curve_path().read_bytes()[:900])
    study.run_rotsig("run", "signatures")
    assert study.list_computed_records() == previous_records
    assert_same_points(study.read_curve(), original)


@pytest.mark.parametrize(("options", "angles"), [([], [0, 45, 90]), (["--angles", "45"], [45])])
def test_rerun_retrains_only_the_selected_points(study, options, angles):
    original = study.keep_only_curves().read_curve()
    study.run_rotsig("rerun", "own", TINY_ENCODER, "simclr", "--cores", "1", *options)
    assert study.list_computed_records() == [
        ("simclr", 0, angle, part) for angle in angles for part in ("main", "start")
    ]
    assert_same_points(study.read_curve(), original)


def test_rerun_without_images_preserves_the_results(study):
    study.update_config(datasets={"own": {"images": "not/here"}})
    assert "does not exist" in study.run_rotsig(
        "rerun", "own", TINY_ENCODER, "simclr", expect_failure=True
    )
    assert study.get_curve_path().exists()


def test_diverged_training_is_recorded_as_a_gap_and_the_run_continues(study):
    study.update_config(simclr={"learning_rate": 1e30}, signatures={"controls": ["frozen"]})
    study.update_config(signatures=ONLY_SIMCLR).run_rotsig("run")
    assert np.isnan(study.read_curve()["accuracy"]).all()
    assert np.isfinite(study.read_curve()["accuracy_frozen"]).all()
    table = pd.read_csv(study.results_dir / "tables/signatures.csv")
    assert table.gap.str.contains("diverged").all()
    assert "3 of 3 points, 3 with gaps" in study.run_rotsig("status")
