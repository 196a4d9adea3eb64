"""Time the figures and the report of a synthetic grid: 16 datasets, 16 models, 3,600 angles.

python -m benchmarks.outputs [DIRECTORY]
"""

import json
import subprocess
import sys
import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np

import rotsig
from benchmarks.generated import build_grid_config, write_generated_curves
from rotsig.config.loading import WORKFLOW_DIR, load_settings
from rotsig.planning.study import Study


def main() -> None:
    noise = np.random.default_rng(0).normal(0.8, 0.02, (16, 16, 3600))
    start_time = time.perf_counter()
    rotsig.identify(noise)
    print(f"rotsig.identify: {time.perf_counter() - start_time:.1f} s")

    with (
        tempfile.TemporaryDirectory() as temporary_directory,
        chdir(sys.argv[1] if sys.argv[1:] else temporary_directory),
    ):
        config = build_grid_config(dataset_count=16, encoder_count=8, angle_step=0.1, seed_count=3)
        Path("config.json").write_text(json.dumps(config))
        write_generated_curves(Study(load_settings(config)))
        command = [sys.executable, "-m", "snakemake", "figures", "report", "--cores", "2"]
        command += ["--snakefile", str(WORKFLOW_DIR / "Snakefile"), "--configfile", "config.json"]
        start_time = time.perf_counter()
        subprocess.run(command, check=True, capture_output=True)
        report_bytes = Path("results/generated/report.html").stat().st_size
        seconds = time.perf_counter() - start_time
        print(f"figures and report: {seconds:.0f} s; page {report_bytes / 1e6:.1f} MB")


if __name__ == "__main__":
    main()
