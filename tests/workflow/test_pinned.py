"""Identities and values that no refactoring may change, for every experiment and method.

A change that is meant to alter a value raises a `protocol`, and records the pins again:

    PYTHONPATH=tests python tests/workflow/test_pinned.py
"""

import json
import os
import re
import tempfile
from pathlib import Path

import numpy as np
import pytest

import rotsig
from rotsig.config.loading import WORKFLOW_DIR, load_settings
from rotsig.config.schema import build_study_cells
from rotsig.config.yaml_loader import read_config
from rotsig.experiments import EXPERIMENTS
from rotsig.methods import METHODS
from rotsig.settings.identity import compute_digest
from study_harness import TINY_ENCODER, Workspace

pytestmark = pytest.mark.slow

PINS_PATH = Path(__file__).with_name("pinned.json")
SMALL_SWEEP = {"angles": [40], "image_size": 32, "max_images": 40}
# With precision: auto, some CPUs would train in bfloat16.
SHORT_PRETRAINING = {"pretrain": {"epochs": 1, "batch_size": 8, "precision": "float32"}}
CONFIG = {
    "name": "pinned",
    "seeds": [1],
    "device": "cpu",
    "figure_style": None,
    "moco_v2": {"optimizer": "sgd"},
    "signatures": {
        **SMALL_SWEEP,
        **SHORT_PRETRAINING,
        "datasets": ["photos"],
        "encoders": ["resnet18.random"],
        "methods": list(METHODS),
    },
    "policies": {
        **SHORT_PRETRAINING,
        "datasets": ["digits", "generated-blobs"],
        "encoders": [TINY_ENCODER],
        "max_images": 60,
        "rotations": [45, "quarter_turns"],
        "finetune": {"steps": 3, "batch_size": 4},
    },
    "segmentation": {
        **SMALL_SWEEP,
        **SHORT_PRETRAINING,
        "encoders": [TINY_ENCODER],
        "finetune": {"epochs": 2},
    },
    "hog": SMALL_SWEEP,
    "pretexts": {
        "datasets": ["digits"],
        "tasks": ["rotation", "autoencoder"],
        "variants": {"no_flips": ["digits"]},
        "image_size": 32,
        "max_images": 30,
        "epochs": 1,
        "batch_size": 9,
        "precision": "float32",
        "evaluation": {"epochs": 3},
    },
}
# Fractions of a few thresholded predictions, each of which rounding can flip.
DISCRETE_METRICS = re.compile("accuracy|retrieval|correct|dice|pretext_score")


def compute_machine_digest(curve):
    """Return a digest of the CPU model and library versions, which determine rounding."""
    lines = Path("/proc/cpuinfo").read_text().split("\n\n")[0].splitlines()
    cpu_model = [line for line in lines if line.startswith(("vendor_id", "cpu family", "model"))]
    (environment,) = curve.provenance.environments
    return compute_digest(
        cpu_model, {key: value for key, value in environment.items() if key != "rotsig"}
    )


def run_pinned_study(directory, core_count=2, **options):
    workspace = Workspace(directory, CONFIG)
    workspace.run_rotsig("run", "--cores", core_count, **options)
    return workspace.results_dir


def summarize_curves(study_directory):
    """Return each curve's identity, example digests and values, with NaN replaced by -1."""
    summaries = {}
    for path in sorted(study_directory.glob("curves/**/*.h5")):
        curve = rotsig.read_curve(path)
        summaries[str(path.relative_to(study_directory))] = {
            "identity": curve.provenance.identity,
            "machine": compute_machine_digest(curve),
            "examples": curve.provenance.examples,
            "values": {
                name: np.nan_to_num(values, nan=-1).ravel().tolist()
                for name, values in (curve.metrics | curve.series).items()
            },
        }
    return summaries


def compute_preset_digests():
    names = ["demo", "study", "paper", "overnight", "pretexts"]
    configs = {name: read_config(WORKFLOW_DIR / f"presets/{name}.yaml") for name in names}
    return {
        name: compute_digest(
            {cell.key: cell.settings_digest for cell in build_study_cells(load_settings(config))}
        )
        for name, config in configs.items()
    }


def assert_equal_up_to_rounding(curves, pinned_curves):
    """Compare continuous metrics value by value, and discrete ones by their mean difference.

    The tolerances are at least twice the differences between AVX2 and SSE4 kernels.
    """
    discrete_differences = []
    for key, pinned in pinned_curves.items():
        for name, expected in pinned["values"].items():
            actual = curves[key]["values"][name]
            if not DISCRETE_METRICS.search(name):
                tolerance = 0.05 if re.search("variance|match_auc", name) else 0
                assert actual == pytest.approx(expected, rel=0.02, abs=tolerance), (key, name)
            elif expected:
                discrete_differences.append(np.abs(np.subtract(actual, expected)).mean())
    assert np.mean(discrete_differences) < 0.04


@pytest.fixture(scope="module")
def pins():
    return json.loads(PINS_PATH.read_text())


@pytest.fixture(scope="module")
def warm_study(tmp_path_factory):
    return run_pinned_study(tmp_path_factory.mktemp("warm"))


def test_presets_keep_their_cell_paths_and_digests(pins):
    assert compute_preset_digests() == pins["presets"]


def test_every_experiment_keeps_its_identities_and_values(warm_study, pins):
    curves = summarize_curves(warm_study)
    assert curves.keys() == pins["curves"].keys()
    assert {key.split("/")[1] for key in curves} == EXPERIMENTS.keys()
    for key, pinned in pins["curves"].items():
        assert curves[key]["identity"] == pinned["identity"]
        assert curves[key]["values"].keys() == pinned["values"].keys()
        if curves[key]["machine"] == pinned["machine"]:
            assert curves[key] == pinned
    assert_equal_up_to_rounding(curves, pins["curves"])


def test_cold_run_equals_warm_run(warm_study, tmp_path):
    """Here every job is a new interpreter, so a missing import fails."""
    cold_study = run_pinned_study(tmp_path, core_count=1, env=os.environ)
    assert summarize_curves(cold_study) == summarize_curves(warm_study)
    for pattern in "tables/*", "figures/*", "report.html":
        cold_files, warm_files = (
            sorted(path.name for path in study.glob(pattern)) for study in (cold_study, warm_study)
        )
        assert cold_files == warm_files != []
    # A job whose shard another job has computed exits early, and logs only its peak memory.
    shard_logs = [path.read_text() for path in cold_study.glob("runs/**/[0-9].log")]
    assert any(log.startswith("Peak memory") for log in shard_logs)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        curves = summarize_curves(run_pinned_study(Path(directory)))
    text = json.dumps(
        {"presets": compute_preset_digests(), "curves": curves}, separators=(",", ":")
    )
    PINS_PATH.write_text(text.replace('"curves/', '\n"curves/') + "\n")
