"""How a plan splits cells into shards."""

import re

import numpy as np

from rotsig.config.loading import WORKFLOW_DIR, load_settings
from rotsig.config.yaml_loader import read_config
from rotsig.planning.plan import Plan
from rotsig.statistics.responses import compute_response_statistics
from study_harness import Workspace


def test_per_device_bias_is_not_confounded_with_the_angle(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    settings = load_settings({"shard_size": 12, "signatures": {"angles": {"step": 5}}})
    rng = np.random.default_rng(0)

    def measure_false_positive_rate(mixed_devices):
        """Return how often noise plus a random bias per shard tests as an effect of the angle."""
        plan = Plan.from_settings(settings, None, mixed_devices)
        cell, rejections = next(iter(plan.study.cells.values())), []
        sharded_points = [point for shard in plan.get_shards(cell) for point in shard]
        assert sorted(sharded_points) == sorted(cell.get_points())
        for _ in range(200):
            values = rng.normal(size=(3, 72))
            for shard in plan.get_shards(cell):
                seeds, angles = np.array(shard).T
                values[seeds.astype(int), (angles / 5).astype(int)] += 3 * rng.integers(2)
            p_value = compute_response_statistics(np.array(cell.angles), values)["p_value"]
            rejections.append(p_value <= 0.05)
        return np.mean(rejections)

    assert measure_false_positive_rate(mixed_devices=True) <= 0.07
    assert measure_false_positive_rate(mixed_devices=False) > 0.9


def test_paper_preset_plans_a_few_thousand_signature_jobs(tmp_path):
    workspace = Workspace(tmp_path, read_config(WORKFLOW_DIR / "presets/paper.yaml"))
    output = workspace.run_snakemake("signatures", "--dry-run", "--quiet", "rules")
    job_counts = {
        rule: int(count) for rule, count in re.findall(r"^(\w+) +(\d+)$", output, re.MULTILINE)
    }
    expected = {"gpu_shard": 3072, "curve": 256, "download": 16, "fetch_weights": 8}
    assert {rule: job_counts[rule] for rule in expected} == expected
