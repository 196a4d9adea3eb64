"""Run each experiment through Snakemake, and compare its values with those stored from a CPU."""

import subprocess
import sys
import tempfile
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import yaml

import rotsig
from benchmarks.gpu.options import count_cores, create_parser, format_table
from rotsig.config.loading import WORKFLOW_DIR, merge_configs
from rotsig.config.yaml_loader import read_config
from rotsig.experiments import EXPERIMENTS

STUDY_PATH = Path(__file__).with_name("study.yaml")
CPU_VALUES_PATH = Path(__file__).with_name("cpu_values.csv")
REFERENCE_SEEDS = [0, 1, 2, 3, 4]
MAX_NOISE_RATIO = 2  # Limit on the difference between devices over that between seeds.
MIN_SEED_NOISE = 0.005  # A saturated metric has the same value for all seeds, so zero noise.
_POINT_COLUMNS = ["cell", "metric", "angle", "seed"]
_QUICK_OVERRIDES = {
    "seeds": [0],
    "signatures": {"angles": [45], "methods": ["simclr"]},
    "policies": {"rotations": ["none"]},
    "segmentation": {"angles": [45]},
    "pretexts": {"tasks": ["supervised"]},
}


def run_study(overrides: dict) -> tuple[pd.DataFrame, int]:
    """Run study.yaml with `overrides`; return the completed curves' values and the exit status."""
    config = merge_configs(read_config(STUDY_PATH), overrides)
    config["data_dir"] = str(WORKFLOW_DIR / "resources")
    with tempfile.TemporaryDirectory() as directory:
        Path(directory, "study.yaml").write_text(yaml.safe_dump(config))
        command = [sys.executable, "-m", "rotsig", "run", "--configfile", "study.yaml"]
        command += ["--cores", str(count_cores()), "--keep-going"]
        exit_status = subprocess.run(command, cwd=directory, stdout=sys.stderr).returncode
        return read_curve_values(Path(directory, "results", config["name"], "curves")), exit_status


def read_curve_values(curves_directory: Path) -> pd.DataFrame:
    """Return a row per point for each plotted metric and each training score."""
    rows = []
    for path in sorted(curves_directory.glob("**/*.h5")):
        curve, cell = rotsig.read_curve(path), path.relative_to(curves_directory).with_suffix("")
        metrics = [
            metric.name for metric in EXPERIMENTS[curve.provenance.experiment].results.metrics
        ]
        for metric in filter(curve.has_metrics, [*metrics, "loss", "pretext_score"]):
            points = zip(product(curve.seed, curve.angle), curve[metric].ravel(), strict=True)
            rows += [(str(cell), metric, angle, seed, value) for (seed, angle), value in points]
    return pd.DataFrame(rows, columns=[*_POINT_COLUMNS, "value"])


def compare_values(values: pd.DataFrame, cpu_values: pd.DataFrame) -> pd.DataFrame:
    """Return a row per cell and metric of `values`.

    `difference` is the root-mean-square difference from the CPU's value at the same seed and
    angle. `seed_noise` is that between two of the CPU's seeds at the same angle. `agrees` is
    False if either table lacks a value.
    """
    keys = ["cell", "metric"]
    variances = cpu_values.groupby([*keys, "angle"]).value.var().groupby(keys).mean()
    paired = values.merge(cpu_values, "left", on=_POINT_COLUMNS, suffixes=("", "_cpu"))
    paired["squared_error"] = (paired.value - paired.value_cpu).fillna(np.inf) ** 2
    means = paired.groupby(keys)[["value", "value_cpu", "squared_error"]].mean()
    seed_noise = (2 * variances.reindex(means.index)) ** 0.5
    table = means.assign(difference=means.squared_error**0.5, seed_noise=seed_noise)
    table["agrees"] = table.difference <= MAX_NOISE_RATIO * table.seed_noise.clip(
        lower=MIN_SEED_NOISE
    )
    return table.drop(columns="squared_error").reset_index()


def main() -> None:
    parser = create_parser(__doc__)
    parser.add_argument("--record", action="store_true", help=f"rewrite {CPU_VALUES_PATH.name}")
    options = parser.parse_args()
    if options.record:
        overrides = {"device": "cpu", "seeds": REFERENCE_SEEDS}
        values, exit_status = run_study(overrides)
        if not exit_status:
            values.round(4).to_csv(CPU_VALUES_PATH, index=False)
        sys.exit(exit_status)
    overrides = {"device": options.device} | (_QUICK_OVERRIDES if options.quick else {})
    values, exit_status = run_study(overrides)
    table = compare_values(values, pd.read_csv(CPU_VALUES_PATH))
    missing_experiments = EXPERIMENTS.keys() - {cell.partition("/")[0] for cell in table.cell}
    print(format_table(table.round(3)))
    if missing_experiments:
        print(f"\nNo curve of: {', '.join(sorted(missing_experiments))}.")
    sys.exit(exit_status or bool(missing_experiments) or not table.agrees.all())


if __name__ == "__main__":
    main()
