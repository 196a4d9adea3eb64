"""A run of one cell through the workflow, and its timing against the plain loop."""

import json
import re
import subprocess
import sys
import tempfile
from collections.abc import Callable, Mapping
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import torch

from benchmarks.timing import CaseTiming, measure_seconds
from rotsig.config.loading import load_settings, merge_configs
from rotsig.config.schema import build_study_cells
from rotsig.data.preprocessed import load_preprocessed_dataset
from rotsig.experiments import EXPERIMENTS
from rotsig.planning.study import Study
from rotsig.settings.identity import TrialConfig
from rotsig.store.cells import Point, get_record_key


class CellRun:
    """A completed run of one cell, which the constructor executes in a temporary directory.

    `section` is the config section of `experiment`, and `overrides` are top-level config keys.
    Weights and preprocessed images are cached in resources/.
    """

    def __init__(self, experiment: str, section: Mapping[str, object], **overrides: object) -> None:
        torch.set_num_threads(1)
        self.config: dict[str, object] = {
            name: {"datasets": []} for name in ("signatures", "segmentation", "hog")
        }
        self.config |= {"device": "cpu", "seeds": [0], "shard_size": 300, experiment: section}
        self.config |= {"data_dir": str(Path("resources").absolute()), **overrides}
        with tempfile.TemporaryDirectory() as directory, chdir(directory):
            Path("rotsig.yaml").write_text(json.dumps(self.config))
            study = Study(load_settings(self.config))
            (self.cell,) = study.cells.values()
            curve_path = study.get_curve_path(self.cell)
            command = [sys.executable, "-m", "rotsig", "run", str(curve_path), "-c1"]
            self.total_seconds = measure_seconds(
                lambda: subprocess.run(command, check=True, capture_output=True)
            )
            (log_path,) = study.directory.glob("runs/**/0.log")
            self.log, self.records = log_path.read_text(), study.load_records(self.cell)
            self.dataset = load_preprocessed_dataset(study.get_preprocessed_directory(self.cell))
        self.peak_megabytes = float(re.search(r"Peak memory: (\d+)", self.log)[1])
        self.size_label = f"{len(self.dataset.images)} x {self.cell.preprocessing.image_size} px"

    def build_recipe(self, section_overrides: Mapping[str, object]) -> TrialConfig:
        """Return the cell's recipe with `section_overrides` merged into its config section."""
        config = merge_configs(self.config, {self.cell.experiment: section_overrides})
        return build_study_cells(load_settings(config))[0].recipe

    def split_array(self, values: np.ndarray, seed: int) -> list[np.ndarray]:
        """Split `values`, which has a row per image, as the experiment does for `seed`."""
        split_function = EXPERIMENTS[self.cell.experiment].data.split
        return [values[indices] for indices in split_function(self.dataset, seed)]

    def compare_timing(
        self,
        title: str,
        points: list[Point],
        part_names: list[str],
        run_plain: Callable[[int, float], object],
        flop_count: float | None = None,
    ) -> CaseTiming:
        """Time `run_plain(seed, angle)` against the recorded seconds of the parts `part_names`.

        Both times are medians over `points`.
        """
        plain_seconds, rotsig_seconds = [], []
        for seed, angle in points:
            plain_seconds.append(measure_seconds(partial(run_plain, seed, angle)))
            keys = (
                get_record_key(name, self.cell.parts[name].per, seed, angle, seed)
                for name in part_names
            )
            rotsig_seconds.append(sum(self.records[key].seconds for key in keys))
        return CaseTiming(
            title,
            np.median(plain_seconds),
            np.median(rotsig_seconds),
            self.peak_megabytes,
            flop_count,
        )
