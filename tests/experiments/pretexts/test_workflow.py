"""The tables, figures and report of a small pretext study run through the workflow."""

import shutil

import h5py
import numpy as np
import pandas as pd
import pytest
from scipy import stats

import rotsig
from rotsig.config.loading import WORKFLOW_DIR
from rotsig.experiments.pretexts.tables import build_correlations_table
from study_harness import OTHER_EXPERIMENTS_DISABLED, Workspace, read_report_text
from warm import server


@pytest.fixture(scope="module")
def pretext_study(tmp_path_factory):
    """A finished study of the supervised task on two datasets, with variants and a transfer."""
    pretexts = {"datasets": ["digits", "textures"], "tasks": ["supervised"], "image_size": 32}
    pretexts |= {"max_images": 30, "epochs": 1, "batch_size": 9, "evaluation": {"epochs": 3}}
    pretexts |= {
        "variants": {"no_flips": ["digits"], "no_earlier_stopping": ["digits"]},
        "transfer": ["digits"],
    }
    config = {"name": "b", "seeds": [0], "signatures": {"datasets": []}, "pretexts": pretexts}
    workspace = Workspace(tmp_path_factory.mktemp("pretexts"), config | OTHER_EXPERIMENTS_DISABLED)
    workspace.run_rotsig("run", "--cores", "2")
    return workspace


def test_main_table_contains_only_standard_results(pretext_study):
    table = pretext_study.read_table("pretexts")
    expected_columns = ["dataset", "task", "seed", "features", "accuracy", "pretext_score"]
    assert list(table.columns[:6]) == expected_columns
    assert table[["dataset", "features"]].to_numpy().tolist() == [
        [dataset, width] for dataset in ("digits", "textures") for width in (256, 4096)
    ]
    assert table.normalised_accuracy.tolist() == [1] * 4


def test_chance_level_warning_precedes_the_ranking_in_the_report(pretext_study):
    health = pretext_study.read_table("health")
    assert set(health.problem) == {"at chance"}
    assert health[health.dataset == "digits"].variant.fillna("").tolist() == ["", "no_flips"]
    report_text = read_report_text(pretext_study.results_dir)
    assert report_text.index("near chance") < report_text.index("How does each pretext do")


def test_variants_and_transfer_have_separate_tables(pretext_study):
    ablation = pretext_study.read_table("pretexts_no_flips")
    digits_results = pretext_study.read_table("pretexts")[:2]
    assert ablation.standard.tolist() == pytest.approx(digits_results.accuracy.tolist())
    # The supervised task has no early stopping to disable.
    assert pretext_study.read_table("pretexts_no_earlier_stopping").empty
    transfer = pretext_study.read_table("pretexts_transfer")
    assert transfer[["source", "dataset"]].to_numpy().tolist() == [["digits", "textures"]] * 2
    trunk_paths = list(pretext_study.results_dir.glob("points/trunks/**/*.pt"))
    assert len(trunk_paths) == 3, "the transfer cell must reuse its source dataset's trunk"
    assert "How does each pretext do?" in (pretext_study.results_dir / "report.html").read_text()


def test_figures_are_rebuilt_from_curves_without_torch(pretext_study, tmp_path):
    copy = pretext_study.copy_to(tmp_path / "copy").keep_only_curves()
    copy.run_snakemake("pretexts", "--cores", "1", env=server.get_environment(blocks_torch=True))
    assert len(list(copy.results_dir.glob("figures/pretexts*.png"))) == 3
    assert copy.read_table("pretexts").equals(pretext_study.read_table("pretexts"))


def test_t_test_groups_datasets_by_the_first_component_threshold():
    variances = np.array([0.2, 0.4, 0.45, 0.6, 0.8])
    accuracies = np.array([0.9, 0.7, 0.8, 0.4, 0.5])
    metrics = {
        "variance_1": variances,
        "validation_variance_1": variances / 2,
        "pretext_score": -accuracies,
        "normalised_accuracy": accuracies,
    }
    standard_results = pd.DataFrame(
        {"task": "instance", "features": 256, "dataset": list("abcde"), **metrics}
    )
    train_row, validation_row, score_row = build_correlations_table(standard_results).itertuples()
    assert train_row.correlation == pytest.approx(np.corrcoef(variances, accuracies)[0, 1])
    expected_p_value = stats.ttest_ind(accuracies[:3], accuracies[3:]).pvalue
    assert train_row.t_test_p_value == pytest.approx(expected_p_value)
    assert np.isnan(validation_row.t_test_p_value), "every validation_variance_1 is below 0.5"
    assert score_row.correlation == pytest.approx(-1)


def test_variant_is_read_separately_from_method_in_current_and_legacy_curves(
    pretext_study, tmp_path
):
    current_path = pretext_study.results_dir / "curves/pretexts/digits/supervised-no_flips.h5"
    current = rotsig.read_curve(current_path).provenance
    legacy_path = WORKFLOW_DIR / "tests/releases/0.2.0/demo/curves/pretexts/digits/supervised.h5"
    with h5py.File(shutil.copyfile(legacy_path, tmp_path / "legacy.h5"), "r+") as file:
        file.attrs["method"] = "supervised-no_flips"
    legacy = rotsig.read_curve(tmp_path / "legacy.h5").provenance
    expected = ("supervised", "no_flips")
    assert (current.method, current.variant) == (legacy.method, legacy.variant) == expected


def test_rerun_also_recomputes_transfer_cells_that_use_the_trunk(pretext_study, tmp_path):
    study = pretext_study.copy_to(tmp_path / "study")
    study.run_rotsig("rerun", "digits", "supervised", "pretexts", "--cores", "1")
    marker_paths = study.results_dir.glob("points/pretexts/**/replaced.txt")
    replaced_cells = {
        str(path.parents[1].relative_to(study.results_dir / "points/pretexts"))
        for path in marker_paths
    }
    assert replaced_cells == {"digits/supervised", "digits/on-textures/supervised"}
    assert study.read_table("pretexts_transfer").equals(
        pretext_study.read_table("pretexts_transfer")
    )
