"""The workflow files that the wheel bundles, and their copies that `rotsig init` writes."""

import subprocess
import sys
import zipfile

from rotsig.config.loading import WORKFLOW_DIR, load_settings
from rotsig.config.yaml_loader import read_config
from study_harness import BIN_DIR


def test_init_writes_the_defaults_and_overwrites_nothing(tmp_path):
    def run_rotsig(*arguments):
        return subprocess.check_output([BIN_DIR / "rotsig", *arguments], cwd=tmp_path, text=True)

    run_rotsig("init")
    assert load_settings(read_config(tmp_path / "rotsig.yaml")) == load_settings({})
    assert "slurm_partition" in (tmp_path / "profiles/slurm/config.yaml").read_text()
    (tmp_path / "rotsig.yaml").write_text("name: edited")
    run_rotsig("init")
    assert "results/edited: 0 of" in run_rotsig("status")


def test_wheel_contains_the_workflow_and_package_data(tmp_path):
    subprocess.run(
        [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path],
        cwd=WORKFLOW_DIR,
        check=True,
    )
    wheel_files = set(zipfile.ZipFile(next(tmp_path.glob("*.whl"))).namelist())
    patterns = "Snakefile", "config.yaml", "rules/*.smk", "presets/*.yaml", "profiles/*/config.yaml"
    workflow_files = {
        f"rotsig/bundled/{path.relative_to(WORKFLOW_DIR)}"
        for pattern in patterns
        for path in WORKFLOW_DIR.glob(pattern)
    }
    package_data = {"rotsig/data/catalog/datasets.yaml", "rotsig/report/templates/explorer.js"}
    assert workflow_files | package_data <= wheel_files
