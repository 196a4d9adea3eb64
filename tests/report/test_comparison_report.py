"""The tables and the report that `rotsig compare` writes for two studies."""

import subprocess

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rotsig
from report_harness import edit_curve, generate_workspace
from study_harness import BIN_DIR
from warm import server

SINGLE_METHOD = {"methods": ["simclr"], "controls": []}


def run_compare(directory, *names):
    """Run `rotsig compare` on the studies `names`; return its stdout and output directory."""
    command = [BIN_DIR / "rotsig", "compare", *(f"results/{name}" for name in names)]
    stdout = subprocess.check_output(
        command, cwd=directory, text=True, env=server.get_environment()
    )
    return stdout, directory / "results" / "_".join(["compare", *names])


def test_compare_lists_differing_settings_and_pairs_shared_seeds_and_angles(tmp_path, open_report):
    first, (first_path, _) = generate_workspace(tmp_path, 2, 1, name="a", signatures=SINGLE_METHOD)
    second_settings = SINGLE_METHOD | {"angles": {"step": 30}, "image_size": 64}
    second, (second_path, _) = generate_workspace(
        tmp_path, 2, 1, seed_count=4, name="b", signatures=second_settings
    )
    with edit_curve(second_path) as curve:
        curve["accuracy"][:] += 0.05
    stdout, output_directory = run_compare(tmp_path, "a", "b")

    assert set(pd.read_csv(output_directory / "tables/settings.csv").setting) == {
        "image_size",
        "angles",
        "seeds",
    }
    assert "signatures, image_size: 32 in a and 64 in b" in stdout
    first_means = rotsig.read_curve(first_path)["accuracy"][:, 2::2].mean(axis=1)
    t_test = stats.ttest_rel(
        rotsig.read_curve(second_path)["accuracy"][:3, 1:].mean(axis=1), first_means
    )
    row = pd.read_csv(output_directory / "tables/differences.csv").iloc[0]
    assert (row.dataset, row.metric, row.study, row.seeds) == ("set 0", "accuracy", "b", 3)
    assert (row.difference_low, row.difference_high) == pytest.approx(
        tuple(t_test.confidence_interval())
    )

    report = open_report(output_directory)
    report.page.locator(".cell").first.click()
    _, displayed = report.read_values_at(2)
    for workspace in (first, second):
        values = (
            rotsig.load(workspace.results_dir)
            .table("signatures")
            .query("dataset == 'set 0' and angle == 30")
        )
        assert displayed[workspace.config["name"]] == pytest.approx(
            values.accuracy.mean(), abs=6e-5
        )


def test_compare_pairs_curves_that_differ_only_in_method(tmp_path):
    generate_workspace(tmp_path, 2, 2, name="a", signatures=SINGLE_METHOD)
    generate_workspace(tmp_path, 2, 2, name="b", signatures=SINGLE_METHOD | {"methods": ["byol"]})
    stdout, output_directory = run_compare(tmp_path, "a", "b")
    assert "pretraining.method: simclr in a and byol in b" in stdout
    differences = pd.read_csv(output_directory / "tables/differences.csv").query(
        "metric == 'accuracy'"
    )
    # Both studies have the same synthetic values.
    np.testing.assert_array_equal(differences.difference, np.zeros(4))
