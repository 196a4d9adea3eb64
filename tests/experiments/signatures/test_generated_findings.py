"""The controls table and the fingerprint findings, computed from synthetic curves."""

import numpy as np
import pandas as pd
import pytest

import rotsig
from report_harness import generate_workspace
from rotsig.experiments.signatures.fingerprint_section import build_fingerprint_findings
from rotsig.experiments.signatures.tables import build_controls_table
from rotsig.store.curves import read_curve


def test_control_is_compared_only_with_curves_that_include_it(tmp_path):
    with_control, without_control = map(read_curve, generate_workspace(tmp_path, 1, 1)[1])
    del without_control.metrics["accuracy_disc"]
    without_control["accuracy"][:] -= 0.4
    (row,) = (
        build_controls_table([with_control, without_control])
        .query("control == 'disc'")
        .itertuples()
    )
    assert (row.curves, row.main_mean) == (1, pytest.approx(0.8, abs=0.01))


def test_level_only_difference_is_reported_as_level_not_shape():
    levels = np.linspace(0.6, 0.9, 8)[:, None, None]
    scores = rotsig.identify(levels + np.random.default_rng(0).normal(0, 0.02, (8, 8, 90)))
    text = str(build_fingerprint_findings(scores, seed_count=1))
    assert "Data sets: identified by level; shape alone does not beat chance" in text
    assert "Encoder-method pairs: no similarity beats chance" in text


def test_p_value_that_is_not_significant_after_correction_has_a_caveat():
    scores = {
        "similarity": ["cosine", "l2", "correlation", "level"],
        "p_value": [0.025, 0.5, 0.01, 0.5],
    }
    shared_columns = {"target": "dataset", "accuracy": 0.6, "chance": 0.25, "curves": 8, "note": ""}
    text = str(build_fingerprint_findings(pd.DataFrame(scores | shared_columns), seed_count=3))
    assert "(p = 0.025, which does not count once four tries are allowed for)" in text
    assert text.count("does not count") == 1
