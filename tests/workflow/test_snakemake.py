"""Standard Snakemake behavior: file targets, dry runs, forcing, rule graphs and reports."""

import os
import re
import shutil
import subprocess
import time
import zipfile
from contextlib import chdir
from itertools import pairwise

import pytest

import rotsig
from benchmarks.generated import build_grid_config, write_generated_curves
from rotsig.config.loading import WORKFLOW_DIR, load_settings
from rotsig.planning.study import Study, lock_study
from study_harness import BIN_DIR, Workspace, read_report_text
from warm import server

CURVE_PATH = "results/small/curves/hog/own.h5"


def test_output_requested_as_a_file_target_is_updated(hog):
    hog.update_config(hog={"angles": [30]}).run_rotsig("run", "results/small/tables/hog.csv")
    assert hog.read_table("hog").angle.tolist() == [30]
    shutil.rmtree(hog.directory / ".snakemake")
    hog.update_config(hog={"angles": [90]}).run_snakemake(CURVE_PATH, "--cores", "1")
    assert rotsig.read_curve(hog.directory / CURVE_PATH).angle.tolist() == [90]
    assert not [*hog.results_dir.glob("tables/*"), *hog.results_dir.glob("figures/*")], (
        "the outputs for angle 30 are obsolete"
    )
    hog.update_config(hog={"angles": [30, 90]}).run_snakemake(
        "results/small/report.html", "--cores", "2"
    )
    assert "angles 2 from 30 to 90" in read_report_text(hog.results_dir)


def test_dry_run_lists_stale_jobs_and_modifies_no_file(hog):
    def get_mtimes():
        return {path: path.stat().st_mtime_ns for path in hog.results_dir.glob("[!.]*/**/*")}

    original_mtimes = get_mtimes()
    assert "rule curve:" in hog.update_config(hog={"angles": [30]}).run_rotsig("run", "--dry-run")
    assert get_mtimes() == original_mtimes


def test_dry_run_of_another_config_leaves_a_locked_study_up_to_date(hog, finished_hog, tmp_path):
    (temporary_directory := tmp_path / "tmp").mkdir()
    environment = server.get_environment() | {"TMPDIR": str(temporary_directory)}
    with lock_study(hog.results_dir):
        output = hog.update_config(hog={"angles": [30]}).run_rotsig("run", "-n", env=environment)
    assert "rule curve:" in output
    assert not list(temporary_directory.glob("rotsig-*"))
    assert not list(hog.directory.glob(".snakemake/rotsig/*"))
    hog.config = finished_hog.config
    assert "Nothing to be done" in hog.run_snakemake("--cores", "1")


def test_stale_outputs_with_future_timestamps_are_rebuilt_once(hog):
    tomorrow = time.time() + 86_400
    for path in hog.results_dir.glob("[!.]*/**/*.*"):
        os.utime(path, (tomorrow, tomorrow))
    hog.update_config(hog={"angles": [30]}).run_snakemake(CURVE_PATH, "--cores", "1")
    assert rotsig.read_curve(hog.directory / CURVE_PATH).angle.tolist() == [30]
    assert "Nothing to be done" in hog.run_snakemake(CURVE_PATH, "--cores", "1")


def test_report_path_is_printed_for_an_up_to_date_study_but_not_by_a_dry_run(hog):
    report_path = str(hog.results_dir / "report.html")
    assert report_path in hog.run_rotsig("run")
    assert report_path not in hog.run_rotsig("run", "-nq")


def test_obsolete_outputs_are_removed_when_the_target_is_an_up_to_date_file(hog):
    (obsolete_path := hog.results_dir / "tables/signatures.csv").write_text(
        "from an earlier config"
    )
    hog.run_snakemake(f"./{CURVE_PATH}", "--cores", "1")
    assert not obsolete_path.exists()


def test_deleted_or_modified_output_is_rebuilt(hog, finished_hog):
    (hog.results_dir / "figures/hog.pdf").unlink()
    (hog.results_dir / "tables/hog.csv").write_text("accuracy\n1\n")
    hog.run_rotsig("run")
    for name in ("figures/hog.pdf", "tables/hog.csv"):
        assert (hog.results_dir / name).read_bytes() == (
            finished_hog.results_dir / name
        ).read_bytes()


@pytest.mark.parametrize("force_arguments", [["-f", CURVE_PATH], ["-F"], ["-R", "cpu_shard"]])
def test_forcing_rebuilds_from_stored_points_and_prints_how_to_retrain(
    hog, finished_hog, force_arguments
):
    original_inode = (hog.directory / CURVE_PATH).stat().st_ino
    hog.keep_only_curves().update_config(datasets={"own": {"images": "not/here"}})
    assert "'rotsig rerun' retrains" in hog.run_snakemake(*force_arguments, "--cores", "2")
    assert (hog.directory / CURVE_PATH).stat().st_ino != original_inode
    assert (hog.directory / CURVE_PATH).read_bytes() == (
        finished_hog.directory / CURVE_PATH
    ).read_bytes()
    assert hog.list_computed_records() == []


def test_outputs_of_an_earlier_config_are_removed_and_restored_without_training(study):
    study.update_config(signatures={"methods": ["simclr"], "controls": ["frozen"], "angles": [45]})
    study.run_rotsig("run", "signatures")
    assert (study.results_dir / "figures/controls.png").exists()
    assert not study.get_curve_path("moco_v2").exists()
    (user_figure := study.results_dir / "figures/mine.png").write_bytes(b"")
    study.update_config(signatures={"controls": []}).run_rotsig("run", "signatures")
    assert not list(study.results_dir.glob("figures/controls.*"))
    assert user_figure.exists()

    original_records = study.list_computed_records()
    study.update_config(signatures={"methods": ["moco_v2"], "angles": [0, 45, 90]})
    study.update_config(datasets={"own": {"images": "not/here"}}).run_rotsig("run", "signatures")
    assert study.read_table("signatures").method.tolist() == ["moco_v2"] * 3
    assert study.list_computed_records() == original_records


def test_obsolete_outputs_are_removed_when_the_target_is_an_up_to_date_rule(hog):
    (obsolete_path := hog.results_dir / "tables/signatures.csv").write_text(
        "from an earlier config"
    )
    hog.run_rotsig("run", "hog")
    assert not obsolete_path.exists()


def test_rule_graph_of_a_finished_study_connects_download_to_figures(tmp_path):
    workspace = Workspace(tmp_path, build_grid_config(0, 1, 90, 1))
    workspace.update_config(signatures={"datasets": ["eurosat"], "controls": []})
    with chdir(tmp_path):
        study = Study(load_settings(workspace.config))
        write_generated_curves(study, study.source_stamps["eurosat"])
    assert "gpu_shard" not in workspace.run_rotsig("run", "--dry-run")
    graph = workspace.run_rotsig("run", "--rulegraph").strip()
    assert (graph[:7], graph[-1]) == ("digraph", "}")
    rule_names = dict(re.findall(r'(\d+)\[label = "(\w+)"', graph))
    edges = {
        (rule_names[source], rule_names[target])
        for source, target in re.findall(r"(\d+) -> (\d+)", graph)
    }
    expected_path = ["download", "prepared_array", "gpu_shard", "curve", "signature_figure"]
    assert edges >= {*pairwise(expected_path), ("fetch_weights", "gpu_shard")}


def test_snakemake_report_contains_the_figures(hog):
    hog.run_rotsig("run", "--report", "all.zip")
    with zipfile.ZipFile(hog.directory / "all.zip") as archive:
        (name,) = (
            name for name in archive.namelist() if name.endswith("hog.png") and "/raw/" in name
        )
        assert archive.read(name) == (hog.results_dir / "figures/hog.png").read_bytes()


def test_lint_reports_only_that_rules_declare_no_environment():
    process = subprocess.run(
        [BIN_DIR / "snakemake", "--lint"], cwd=WORKFLOW_DIR, capture_output=True, text=True
    )
    lint_messages = set(re.findall(r"^ +\* (.*):$", process.stdout + process.stderr, re.MULTILINE))
    assert lint_messages == {"Specify a conda environment or container for each rule."}


def test_second_study_does_not_modify_the_shared_preprocessed_dataset(hog):
    (manifest,) = hog.directory.glob("resources/prepared/*/manifest.json")
    original_stat = manifest.stat()
    hog.update_config(name="second", hog={"angles": [30]}).run_snakemake(
        "hog", "-F", "--cores", "1"
    )
    assert (manifest.stat().st_ino, manifest.stat().st_ctime_ns) == (
        original_stat.st_ino,
        original_stat.st_ctime_ns,
    )


def test_server_that_blocks_torch_fails_a_run_that_trains(study):
    """The tests that plot without torch rely on this."""
    environment = server.get_environment(blocks_torch=True)
    output = study.update_config(seeds=[5]).run_rotsig("run", env=environment, expect_failure=True)
    assert "torch was imported" in output
