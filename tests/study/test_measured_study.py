"""Tests of the measured study in results/study and of its arms, as found in a new clone."""

import shutil
import subprocess

import pandas as pd
import pytest

import rotsig
from rotsig.config.loading import WORKFLOW_DIR, load_settings
from rotsig.config.schema import build_study_cells
from study.runs import MAIN_CONFIG, RUN_CONFIGS
from study_harness import BIN_DIR, Workspace, read_report_text

RESULTS_DIRECTORY = WORKFLOW_DIR / "results"


@pytest.fixture
def workspace(tmp_path):
    """A workspace that has the curves of every run, and no images or journals."""
    for name in (config["name"] for config in RUN_CONFIGS.values()):
        shutil.copytree(RESULTS_DIRECTORY / name / "curves", tmp_path / "results" / name / "curves")
    return Workspace(tmp_path, MAIN_CONFIG)


def test_curves_alone_reproduce_the_tables_and_a_report_of_health_problems(workspace):
    assert "results/study/report.html\n" in workspace.run_rotsig("run", "report")
    assert not (workspace.results_dir / "points").exists()
    assert not (workspace.directory / "resources").exists()
    assert (workspace.results_dir / "figures" / "controls.png").stat().st_size > 5000
    table_names = (
        "signatures",
        "responses",
        "harmonics",
        "controls",
        "health",
        "fingerprint",
        "advice",
    )
    for name in table_names:
        expected = pd.read_csv(RESULTS_DIRECTORY / f"study/tables/{name}.csv")
        pd.testing.assert_frame_equal(workspace.read_table(name), expected, atol=1e-8)
    report_text = read_report_text(workspace.results_dir)
    assert report_text.index("Not everywhere") < report_text.index("Does the angle matter")
    assert all(problem in report_text for problem in workspace.read_table("health").problem)


def test_snakefile_reproduces_the_findings_from_the_curves(workspace):
    command = [
        BIN_DIR / "snakemake",
        "--snakefile",
        WORKFLOW_DIR / "study/Snakefile",
        "--cores",
        "1",
    ]
    subprocess.run(command, cwd=workspace.directory, check=True)
    for answer_path in (workspace.results_dir / "answers").iterdir():
        expected = pd.read_csv(RESULTS_DIRECTORY / "study/answers" / answer_path.name)
        pd.testing.assert_frame_equal(pd.read_csv(answer_path), expected, atol=1e-5)
    findings_path = "docs/findings.md"
    assert (workspace.directory / findings_path).read_text() == (
        WORKFLOW_DIR / findings_path
    ).read_text()


@pytest.mark.parametrize("config", RUN_CONFIGS.values(), ids=lambda config: config["name"])
def test_each_run_is_complete_matches_its_config_and_stores_no_images(config):
    cells = build_study_cells(load_settings(config))
    for cell in cells:
        curve = rotsig.read_curve(RESULTS_DIRECTORY / config["name"] / "curves" / f"{cell.key}.h5")
        assert curve.provenance.settings_digest == cell.settings_digest
        assert curve.angle.size * curve.seed.size == cell.point_count
        assert not curve.examples


def test_curves_and_tables_total_under_5_mb():
    files = [
        *RESULTS_DIRECTORY.glob("study*/curves/**/*.h5"),
        *RESULTS_DIRECTORY.glob("study/*/*.csv"),
    ]
    assert 1e6 < sum(file.stat().st_size for file in files) < 5e6


def test_config_can_be_narrowed_and_restored_without_the_images(workspace):
    single_cell = {"datasets": ["mnist-sample"], "encoders": ["resnet18"], "methods": ["simclr"]}
    disabled_experiments = {
        name: {"datasets": []} for name in ("segmentation", "hog", "pretexts", "policies")
    }
    workspace.update_config(signatures=single_cell, **disabled_experiments)
    table_path = "results/study/tables/signatures.csv"
    expected = pd.read_csv(WORKFLOW_DIR / table_path).drop(columns=["gap", "health"])
    narrowed_workspace = Workspace(workspace.directory, workspace.config)
    narrowed_workspace.update_config(
        seeds=[1], signatures={"angles": [30, 90], "controls": []}
    ).run_rotsig("run", table_path)
    assert len(narrowed_workspace.read_table("signatures").merge(expected)) == 2
    assert "accuracy_rotated_negatives" not in narrowed_workspace.read_table("signatures")
    workspace.run_rotsig("run", table_path)
    assert len(workspace.read_table("signatures").merge(expected)) == 72
    assert set(workspace.read_table("signatures")) == {*expected, "gap", "health"}
