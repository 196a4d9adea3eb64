"""Time planning, status and aggregation at the size of the paper's grid, with synthetic points.

python -m benchmarks.store
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np

from benchmarks.generated import DATASET_MANIFEST, generate_metric_values
from rotsig.config.loading import WORKFLOW_DIR, load_settings, merge_configs
from rotsig.config.yaml_loader import read_config
from rotsig.data.preprocessed import MANIFEST_FILENAME
from rotsig.files import write_text_atomic
from rotsig.planning.plan import Plan
from rotsig.store.environment import describe_environment
from rotsig.store.journals import ResultRecord, pack_series


def time_command(title: str, *arguments: str) -> None:
    """Run `rotsig` with `arguments` on config.json, and print its elapsed time and peak memory."""
    start_time = time.perf_counter()
    command = [sys.executable, "-m", "rotsig", *arguments, "--configfile", "config.json"]
    process = subprocess.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    _, status, usage = os.wait4(process.pid, 0)
    assert status == 0
    seconds = time.perf_counter() - start_time
    print(f"{title}: {seconds:.1f} s, {usage.ru_maxrss / 1e3:.0f} MB", flush=True)


def write_generated_points(plan: Plan) -> None:
    """Write the dataset manifests of `plan`, and a journal of synthetic records for each shard."""
    rng, environment = np.random.default_rng(0), describe_environment("generated", "float32")
    losses = pack_series(rng.random(310))  # The paper preset trains for 310 steps.
    for cell in plan.study.cells.values():
        manifest_path = plan.study.get_preprocessed_directory(cell) / MANIFEST_FILENAME
        write_text_atomic(manifest_path, DATASET_MANIFEST.model_dump_json())
        values = dict(zip(cell.angles, generate_metric_values(cell, rng)[0].tolist(), strict=True))
        for shard_index, points in enumerate(plan.get_shards(cell)):
            records = {
                (seed, angle, name): ResultRecord(
                    dict.fromkeys(part.metrics, values[angle]) | dict.fromkeys(part.series, losses),
                    gap=None,
                    seconds=1,
                    environment=environment,
                )
                for seed, angle in points
                for name, part in cell.parts.items()
            }
            cell_store = plan.study.get_cell_store(cell)
            journals = cell_store.get_journals(cell.build_cache_key(DATASET_MANIFEST))
            with journals.open_writer(str(shard_index)) as append_records:
                append_records(records)


def main() -> None:
    disabled_experiments = {experiment: {"datasets": []} for experiment in ("segmentation", "hog")}
    config = merge_configs(read_config(WORKFLOW_DIR / "presets/paper.yaml"), disabled_experiments)
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        Path("config.json").write_text(json.dumps(config))
        time_command("dry run", "run", "signatures", "--dry-run")
        write_generated_points(Plan.from_settings(load_settings(config), None))
        time_command("status of 921,600 points in journals", "status")
        time_command(
            "merging them into 256 curves, a table and a figure", "run", "signatures", "-c", "2"
        )
        time_command("status of the finished curves", "status")
        time_command("a run with nothing to do", "run", "signatures")


if __name__ == "__main__":
    main()
