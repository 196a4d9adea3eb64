"""The studies that earlier releases stored: copies of their curves, journals and tables.

Expected values are read with h5py, json and pandas, and not with the code under test.
"""

import json
import re
import shutil
import subprocess
from contextlib import chdir
from io import StringIO

import h5py
import numpy as np
import pandas as pd
import pytest
import yaml

import rotsig
from rotsig.config.loading import WORKFLOW_DIR, load_settings
from rotsig.config.yaml_loader import read_config
from rotsig.data.preprocessed import DatasetManifest
from rotsig.planning.study import Study
from rotsig.store.curves import build_curve
from rotsig.store.examples import load_examples
from rotsig.store.journals import Journals
from study_harness import BIN_DIR, DRAFT_STYLE, Workspace, read_report_text
from warm import server

RELEASES_DIR = WORKFLOW_DIR / "tests/releases"
FORMAT_1_DIR = RELEASES_DIR / "0.2.0"
CURVE_COUNTS = {"0.2.0/demo": 24, "0.3.0/demo": 6, "0.3.0/policies": 2}
FORMAT_2_STUDIES = ["0.3.0/demo", "0.3.0/policies"]


def copy_study(study_name, directory):
    """Return a workspace with a copy of the study, and the config that the changelog prescribes."""
    workspace = Workspace(directory, read_config(RELEASES_DIR / f"{study_name}.yaml"))
    shutil.copytree(RELEASES_DIR / study_name, workspace.results_dir)
    if study_name.startswith("0.2.0"):
        changelog = (WORKFLOW_DIR / "CHANGELOG.md").read_text().partition("\n## 0.3.0\n")[2]
        workspace.update_config(**yaml.safe_load(re.search(r"(?s)```yaml\n(.*?)```", changelog)[1]))
    return workspace


@pytest.fixture
def format_1_study(tmp_path):
    return copy_study("0.2.0/demo", tmp_path)


def read_format_1_curve(cell_key):
    return rotsig.read_curve(FORMAT_1_DIR / f"demo/curves/{cell_key}.h5")


def assert_equals_file(curve, path, results_directory):
    """Assert that `curve` has every array and every gap of the HDF5 file at `path`."""
    examples = load_examples(results_directory, curve.provenance.examples)
    actual = {"angle": curve.angle, "seed": curve.seed, **curve.metrics}
    actual |= {f"series/{name}": values for name, values in curve.series.items()}
    actual |= {f"examples/{name}": values for name, values in examples.items()}
    actual["points/environment"] = curve.environment

    def assert_array_equal(name, node):
        if isinstance(node, h5py.Dataset):
            np.testing.assert_array_equal(actual[name], node[()], err_msg=f"{path}: {name}")

    with h5py.File(path) as file:
        file.visititems(assert_array_equal)
        assert set(curve.provenance.gaps) == set(map(tuple, json.loads(file.attrs["gaps"])))


@pytest.mark.parametrize("removed_directory", [None, "points", "curves"])
@pytest.mark.parametrize("study_name", CURVE_COUNTS)
def test_every_stored_value_is_loaded(tmp_path, study_name, removed_directory):
    workspace = copy_study(study_name, tmp_path)
    if removed_directory:
        shutil.rmtree(workspace.results_dir / removed_directory)
    with chdir(tmp_path):
        study = Study(load_settings(workspace.config))
        curve_count = len(list((RELEASES_DIR / study_name).glob("curves/**/*.h5")))
        assert len(study.cells) == curve_count == CURVE_COUNTS[study_name]
        for key, cell in study.cells.items():
            path = RELEASES_DIR / study_name / f"curves/{key}.h5"
            if removed_directory == "curves":
                # No dataset is preprocessed, so only the original curve has the manifest.
                with h5py.File(path) as file:
                    manifest = DatasetManifest.model_validate_json(file.attrs["data"])
            else:
                manifest = study.get_dataset_manifest(cell)
            cell_store = study.get_cell_store(cell)
            curve = build_curve(
                cell,
                cell_store.externalize_examples(cell_store.load_records(manifest)),
                manifest,
                "",
            )
            assert_equals_file(curve, path, study.directory)


@pytest.mark.parametrize("study_name", CURVE_COUNTS)
def test_every_journal_line_is_read(study_name):
    directories = {path.parent for path in (RELEASES_DIR / study_name).glob("points/**/*.jsonl")}
    assert len(directories) == CURVE_COUNTS[study_name]
    for directory in directories:
        lines = [
            line for path in directory.glob("*.jsonl") for line in path.read_text().split("\n")
        ]
        entries = [json.loads(line) for line in lines if line.startswith("[")]
        expected = {tuple(entry[:3]): tuple(entry[3:6]) for entry in entries}
        assert {
            key: record[:3] for key, record in Journals(directory).read_records().items()
        } == expected


@pytest.mark.parametrize("study_name", FORMAT_2_STUDIES)
def test_format_2_study_is_up_to_date(tmp_path, study_name):
    workspace = copy_study(study_name, tmp_path)
    with chdir(tmp_path):
        study = Study(load_settings(workspace.config))
        assert [key for key in study.cells if not study.get_curve_status(key).is_up_to_date] == []


@pytest.mark.parametrize("study_name", FORMAT_2_STUDIES)
def test_every_format_2_table_is_reproduced_from_its_curves(study_name):
    study = rotsig.load(RELEASES_DIR / study_name)
    paths = list((RELEASES_DIR / study_name).glob("tables/*.csv"))
    table_files = {file for file in study.output_rules.linked_files if file.startswith("tables/")}
    assert {f"tables/{path.name}" for path in paths} == table_files
    for path in paths:
        actual = pd.read_csv(StringIO(study.table(path.stem).to_csv(index=False)))
        # Statistics may differ in their last bits between CPUs.
        pd.testing.assert_frame_equal(
            actual, pd.read_csv(path), rtol=1e-9, atol=1e-14, obj=path.name
        )


def test_report_reproduces_format_1_tables_without_a_config(format_1_study):
    for table_path in (format_1_study.results_dir / "tables").iterdir():
        table_path.unlink()
    subprocess.run(
        [BIN_DIR / "rotsig", "report", format_1_study.results_dir, "--style", DRAFT_STYLE],
        check=True,
        capture_output=True,
        env=server.get_environment(),
    )
    table_paths = list(FORMAT_1_DIR.glob("demo/tables/*.csv"))
    assert len(table_paths) == 4
    for path in table_paths:
        # The changelog records that normalised_accuracy has a new definition.
        expected = pd.read_csv(path).drop(columns="normalised_accuracy", errors="ignore")
        actual = format_1_study.read_table(path.stem)[expected.columns]
        assert len(actual.merge(expected)) == len(actual) == len(expected)
    assert "Yes. In 16 of 16 curves" in read_report_text(format_1_study.results_dir)
    assert (format_1_study.results_dir / "pictures/predictions.png").exists()
    for path in FORMAT_1_DIR.glob("demo/curves/**/*.h5"):
        assert (
            format_1_study.directory / "results" / path.relative_to(FORMAT_1_DIR)
        ).read_bytes() == path.read_bytes()


@pytest.mark.parametrize("removed_directory", ["curves", "points"])
def test_run_adds_new_metrics_and_preserves_stored_ones(format_1_study, removed_directory):
    shutil.rmtree(format_1_study.results_dir / removed_directory)
    single_point = {"datasets": ["digits"], "encoders": ["resnet18"], "angles": [90]}
    format_1_study.update_config(seeds=[0], signatures=single_point | {"methods": ["moco_v2"]})
    format_1_study.update_config(segmentation={"angles": [90]}, pretexts={"tasks": ["rotation"]})
    format_1_study.run_rotsig("run", "--cores", "1")
    for name, new_metric in [("signatures", "match_auc"), ("segmentation", "retrieval_start")]:
        actual, original = (
            pd.read_csv(directory / f"tables/{name}.csv")
            for directory in (format_1_study.results_dir, FORMAT_1_DIR / "demo")
        )
        expected = original.drop(columns="gap").dropna(axis=1, how="all")
        assert len(actual.merge(expected)) == len(actual) == 1
        assert actual[new_metric].notna().all()
    rotation = rotsig.read_curve(format_1_study.results_dir / "curves/pretexts/digits/rotation.h5")
    assert rotation["pretext_chance"] == 0.25
    assert (
        rotation["accuracy_256"]
        == read_format_1_curve("pretexts/digits/rotation")["accuracy_256"][0]
    )
    assert not list(format_1_study.results_dir.glob("points/trunks/**/*.pt")), (
        "a trunk was retrained"
    )
