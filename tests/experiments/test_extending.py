"""A method, a control and an experiment, each added to a copy of rotsig as one file."""

import os
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from rotsig.config.loading import WORKFLOW_DIR
from study_harness import TINY_ENCODER, Workspace, read_report_text, write_images
from warm import server

EXTENSIONS_DIRECTORY = Path(__file__).with_name("extensions")


@pytest.fixture(scope="module")
def extended_study(tmp_path_factory, tiles):
    """A finished study, and the environment variables that select the extended copy of rotsig."""
    repository = tmp_path_factory.mktemp("rotsig")
    shutil.copytree(
        WORKFLOW_DIR,
        repository,
        dirs_exist_ok=True,
        ignore=shutil.ignore_patterns(".*", "res*s", "tests", "workflow_scripts"),
    )
    # Copied separately, because the pattern for results/ also matches the package rotsig.results.
    shutil.copytree(WORKFLOW_DIR / "workflow_scripts", repository / "workflow_scripts")
    extensions = {"methods": "Pull", "controls": "SWAPPED", "experiments": "FILL"}
    for package_name, name in extensions.items():
        package = repository / "workflow_scripts/rotsig" / package_name
        shutil.copy(EXTENSIONS_DIRECTORY / f"{name.lower()}.py", package)
        # Append `name` to the package's registry, which is the only list in its __init__.py.
        prefix, suffix = (package / "__init__.py").read_text().split("]\n\n")
        items = prefix.rstrip(", \n")
        import_line = f"from rotsig.{package_name}.{name.lower()} import {name}\n"
        (package / "__init__.py").write_text(f"{import_line}{items}, {name}]\n\n{suffix}")
    workspace = Workspace.create_small(
        tmp_path_factory.mktemp("study"), write_images(repository / "in", tiles)
    )
    workspace.update_config(signatures={"methods": ["pull"], "controls": ["swapped"]})
    workspace.update_config(fill={"datasets": ["own"]})
    environment = server.get_environment(repository / "workflow_scripts")
    workspace.run_rotsig("run", env=environment)
    return workspace, environment


def test_extensions_appear_in_the_tables_and_the_report(extended_study):
    results_dir = extended_study[0].results_dir
    signatures, fill = (
        pd.read_csv(results_dir / f"tables/{name}.csv") for name in ("signatures", "fill")
    )
    assert signatures.method.tolist() == ["pull"] * 3
    assert signatures.accuracy_swapped.notna().all()
    assert not signatures.accuracy_swapped.equals(signatures.accuracy)
    assert fill.uncovered.tolist() == pytest.approx([0, 3 - 2 * np.sqrt(2)], abs=0.01)
    assert "With the two images swapped, does the pattern stay?" in read_report_text(results_dir)
    assert "At most 17%" in read_report_text(results_dir)
    assert "Toy Pull" in (results_dir / "report.html").read_text()


def test_method_setting_is_part_of_the_curve_identity(extended_study, tmp_path):
    original_study, environment = extended_study
    study = original_study.copy_to(tmp_path / "study")
    study.update_config(pull={"strength": 2}).run_rotsig("run", "signatures", env=environment)
    original_curve, new_curve = original_study.read_curve("pull"), study.read_curve("pull")
    assert new_curve.provenance.identity != original_curve.provenance.identity
    original_loss, new_loss = (
        curve.series["loss_by_step"][0, 1, 0] for curve in (original_curve, new_curve)
    )
    assert new_loss == pytest.approx(2 * original_loss)
    assert new_loss > 0


def test_status_estimate_and_config_validation_include_the_extensions(extended_study):
    study, environment = extended_study
    assert "fill/own" in study.run_rotsig("status", env=environment)
    overrides = "--config", "fill.angles=[5]", "signatures.angles=[5]"
    estimate = study.run_rotsig("estimate", *overrides, env=environment)
    assert f"signatures {TINY_ENCODER}-pull" in estimate
    assert "Points left: 2" in estimate
    error_output = study.run_rotsig(
        "status", "--config", "pull.strenght=1", expect_failure=True, env=environment
    )
    assert "pull.strenght: unknown key. Did you mean 'strength'?" in error_output


def test_planning_and_status_do_not_import_heavy_libraries(extended_study, tmp_path):
    for library in ("torch", "timm", "matplotlib", "scipy"):
        (tmp_path / f"{library}.py").write_text("raise SystemExit('loaded')")
    study, environment = extended_study
    # Drop the first entry, so that commands start a new interpreter instead of using the server.
    source_directory = environment["PYTHONPATH"].partition(":")[2]
    stub_environment = os.environ | {"PYTHONPATH": f"{tmp_path}:{source_directory}"}
    assert "of 8 points" in study.run_rotsig(
        "status", "--config", "fill.angles=[1,2,3,4,5]", env=stub_environment
    )
    assert "gpu_shard" in study.run_rotsig(
        "run", "-n", "--config", "seeds=[3]", env=stub_environment
    )
