"""`rotsig check`: its tests of the file system, the device and each experiment's learning."""

import os
import re

import pytest
import torch

from rotsig.commands import check
from rotsig.commands.learning_checks import check_learning
from rotsig.config.loading import WORKFLOW_DIR, load_settings
from rotsig.errors import RotsigError
from rotsig.experiments import EXPERIMENTS
from rotsig.training.optimizers import ResettableOptimizer
from study_harness import Workspace

pytestmark = pytest.mark.slow


def test_check_runs_without_snakemake_and_leaves_no_files(tmp_path):
    (stub_directory := tmp_path / "stubs").mkdir()
    (stub_directory / "snakemake.py").write_text("raise SystemExit('loaded')")
    environment = os.environ | {
        "PYTHONPATH": f"{stub_directory}:{WORKFLOW_DIR}/workflow_scripts",
        "HF_HUB_OFFLINE": "1",
        "OMP_NUM_THREADS": "1",  # the other cores run other tests
    }
    output = Workspace(tmp_path, {}).run_rotsig("check", env=environment)
    expected_labels = ["Folder", "Folder", "Device", "Precision", "Agreement", "Speed"]
    assert [line.split()[0] for line in output.splitlines()[:6]] == expected_labels
    assert re.search(r"ratio \d+\.\d\n", output)
    assert re.findall(r"Learns +(\w+):", output) == list(EXPERIMENTS)
    assert not [*tmp_path.glob("res*/*")]


def test_check_names_each_experiment_that_does_not_learn(monkeypatch):
    monkeypatch.setattr(ResettableOptimizer, "backward_and_step", lambda optimizer, loss: None)
    lines = []
    with pytest.raises(RotsigError, match=": signatures, policies, segmentation, pretexts. Try"):
        lines.extend(check_learning(load_settings({}), torch.device("cpu")))
    assert [line.split()[0] for line in lines] == ["FAILS", "FAILS", "FAILS", "Learns", "FAILS"]


def test_check_detects_an_unshared_directory_and_unenforced_locks(tmp_path):
    lock_path = tmp_path / "lock"
    with pytest.raises(RotsigError, match="is not shared with"):
        next(check.run_checks(load_settings({}), [lock_path]))
    lock_path.touch()
    with pytest.raises(RotsigError, match="does not see another's locks"):
        next(check.run_checks(load_settings({}), [lock_path]))
