"""The Python API, as it is used from a notebook."""

import re

import numpy as np
import pandas as pd
import pytest

import rotsig
from report_harness import generate_workspace
from rotsig.config.loading import WORKFLOW_DIR
from warm import server


def test_documented_notebook_example_runs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    for name, value in server.get_environment().items():
        monkeypatch.setenv(name, value)
    code_match = re.search(
        r"```python\n(.*?)```", (WORKFLOW_DIR / "docs/follow-up.md").read_text(), re.S
    )
    exec(code_match[1], namespace := {})
    pd.testing.assert_frame_equal(namespace["table"], namespace["again"].table("signatures"))
    saved_table = pd.read_csv("results/notebook/tables/signatures.csv")
    assert namespace["table"].match_auc.tolist() == saved_table.match_auc.tolist()
    assert namespace["figure"]._repr_png_().startswith(b"\x89PNG")
    assert "To train: " in capsys.readouterr().out


def test_api_failures_raise_rotsig_error_with_the_message(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(rotsig.RotsigError, match="^signatures.angls: unknown key"):
        rotsig.run({"signatures": {"angls": np.arange(3)}})
    with pytest.raises(rotsig.RotsigError, match="scans does not exist"):
        rotsig.run({"datasets": {"own": tmp_path / "scans"}, "hog": {"datasets": ["own"]}})
    with pytest.raises(rotsig.RotsigError, match="has no table 'signature'. Did you mean"):
        rotsig.load(generate_workspace(tmp_path, 1, 1)[0].results_dir).table("signature")
