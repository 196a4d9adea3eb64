"""The report's health checks after pretraining from ImageNet weights, which are downloaded."""

import pytest

from rotsig.acceleration.cpu.capabilities import has_native_bfloat16
from rotsig.methods import METHODS
from study_harness import OTHER_EXPERIMENTS_DISABLED, Workspace, read_report_text

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def study_runner(tmp_path_factory):
    """A function that runs a one-angle study, and returns its signatures table and report text."""

    def run_study(**overrides):
        signatures = {"datasets": ["digits"], "angles": [45], "controls": []}
        config = {
            "name": "health",
            "seeds": [0],
            "signatures": signatures,
        } | OTHER_EXPERIMENTS_DISABLED
        workspace = Workspace(directory, config).update_config(**overrides)
        workspace.run_rotsig("run", "--cores", "1")
        return workspace.read_table("signatures"), read_report_text(workspace.results_dir)

    directory = tmp_path_factory.mktemp("health")
    return run_study


def test_the_defaults_improve_matching_and_keep_class_accuracy(study_runner):
    table, report_text = study_runner(signatures={"methods": list(METHODS)})
    assert table.method.tolist() == ["simclr", "moco_v2", "byol", "vicreg"]
    assert set(table.precision) == {"bfloat16" if has_native_bfloat16() else "float32"}
    assert (table.match_auc > table.match_auc_start + 0.02).all()
    assert (table.retrieval > table.retrieval_start).all()
    assert (table.linear_accuracy > table.linear_accuracy_start - 0.03).all()
    assert "Every training passed its checks" in report_text


def test_report_warns_that_sgd_with_batch_statistics_degrades_the_encoder(study_runner):
    table, report_text = study_runner(
        moco_v2={"optimizer": "sgd"}, signatures={"methods": ["moco_v2"]}
    )
    assert report_text.index("Pretraining left the encoder worse") < report_text.index(
        "Does the angle matter"
    )
    assert table.health.notna().all()
