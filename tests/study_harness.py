"""Builders and runners of small studies that go through the real workflow."""

import html
import json
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd
import skimage.data
import torch
from PIL import Image

import rotsig
from rotsig.config.loading import WORKFLOW_DIR, load_settings, merge_configs
from rotsig.data.preprocessed import DatasetManifest
from rotsig.execution.shards import train_and_evaluate
from rotsig.experiments import EXPERIMENTS
from rotsig.experiments.experiment import CellInputs
from rotsig.store.cells import EvaluationRequest
from warm import server

TINY_ENCODER = "test_resnet.random"
DUMMY_MANIFEST = DatasetManifest(
    digest="", mask_digest=None, split_digest="", images=1, available=1, classes=2
)
BIN_DIR = Path(sys.executable).parent
DRAFT_STYLE = Path(__file__).with_name("draft.mplstyle")
OTHER_EXPERIMENTS_DISABLED = {
    experiment: {"datasets": []} for experiment in ("segmentation", "hog")
}


def filter_progress_lines(output):
    """Return the lines of `output` that are not progress messages."""
    pattern = r"rotsig: (To train: |That takes |Now |.*; resized from |[\d,]+ of [\d,]+ points)"
    return [line for line in output.splitlines() if not re.match(pattern, line)]


def make_photo_tiles(count, size=32):
    photo = skimage.data.chelsea()
    corners = [(y, x) for y in range(0, 300 - size, size) for x in range(0, 450 - size, size)]
    return np.stack([photo[y : y + size, x : x + size] for y, x in corners[:count]])


def write_images(directory, images, classes=("a", "b")):
    """Write `images` as PNG files, divided evenly among class directories."""
    for index, image in enumerate(images):
        path = directory / classes[index * len(classes) // len(images)] / f"{index:03}.png"
        path.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(image).save(path)
    return directory


@dataclass
class Workspace:
    """A working directory, and the config of the study that commands run in it."""

    directory: Path
    config: dict

    @classmethod
    def create_small(cls, directory, image_directory):
        """Return a workspace for a signature study of three angles and one seed."""
        signatures = {
            "datasets": ["own"],
            "encoders": [TINY_ENCODER],
            "angles": [0, 45, 90],
            "pretrain": {"epochs": 1, "batch_size": 8},
            "probe": {"epochs": 3},
            "controls": [],
        }
        config = {"name": "small", "seeds": [0], "device": "cpu", "shard_size": 100}
        config |= {"datasets": {"own": {"images": str(image_directory)}}, "signatures": signatures}
        directory.mkdir(parents=True, exist_ok=True)
        return cls(directory, config | OTHER_EXPERIMENTS_DISABLED)

    @classmethod
    def create_hog(cls, directory, image_directory):
        """Return a workspace for a HoG study, which is the quickest to run."""
        hog = {"datasets": ["own"], "angles": [30, 90], "image_size": 32}
        return cls.create_small(directory, image_directory).update_config(
            signatures={"datasets": []}, hog=hog
        )

    @property
    def results_dir(self):
        return self.directory / "results" / self.config["name"]

    def copy_to(self, directory):
        shutil.copytree(self.directory, directory)
        return Workspace(directory, self.config)

    def update_config(self, **overrides):
        self.config = merge_configs(self.config, overrides)
        return self

    def prepare_command(self, program, *arguments):
        """Write the config file, and return the command line that uses it."""
        config = {"figure_style": str(DRAFT_STYLE)} | self.config
        (self.directory / "my.yaml").write_text(json.dumps(config))
        return [str(BIN_DIR / program), *map(str, arguments), "--configfile", "my.yaml"]

    def run_command(self, program, *arguments, expect_failure=False, env=None):
        """Run `program`, by default in the warm server, and return its stdout and stderr."""
        command, env = self.prepare_command(program, *arguments), env or server.get_environment()
        process = subprocess.run(
            command, cwd=self.directory, capture_output=True, text=True, env=env
        )
        output = process.stdout + process.stderr
        assert (process.returncode != 0) == expect_failure, output
        return output

    def run_snakemake(self, *arguments, **options):
        return self.run_command(
            "snakemake", *arguments, "-s", WORKFLOW_DIR / "Snakefile", **options
        )

    def run_rotsig(self, *arguments, **options):
        return self.run_command("rotsig", *arguments, **options)

    def run_expecting_error(self, *arguments, **options):
        """Run `rotsig`, assert that it fails with a one-line error, and return that line."""
        (line,) = filter_progress_lines(self.run_rotsig(*arguments, expect_failure=True, **options))
        return line

    def read_table(self, name):
        return pd.read_csv(self.results_dir / "tables" / f"{name}.csv")

    def get_curve_path(self, method="simclr"):
        return self.results_dir / "curves" / "signatures" / "own" / f"{TINY_ENCODER}-{method}.h5"

    def read_curve(self, method="simclr"):
        return rotsig.read_curve(self.get_curve_path(method))

    def list_computed_records(self):
        """Return (cell, seed, angle, part) for every journal record, duplicates included."""
        return sorted(
            (path.parents[1].name.removeprefix(f"{TINY_ENCODER}-"), *json.loads(line)[:3])
            for path in self.results_dir.glob("points/**/*.jsonl")
            if path.stem != "from-curve"
            for line in path.read_text().splitlines()
            if line.startswith("[") and line.endswith("]")
        )

    def keep_only_curves(self):
        """Delete everything in the workspace but the study's curves."""
        curves = (self.results_dir / "curves").rename(self.directory.with_name("curves"))
        shutil.rmtree(self.directory)
        self.results_dir.mkdir(parents=True)
        curves.rename(self.results_dir / "curves")
        return self


def assert_same_points(curve, reference):
    """Assert that `curve` contains every point of `reference`, bit for bit."""
    indices = np.ix_(np.isin(curve.seed, reference.seed), np.isin(curve.angle, reference.angle))
    for name, values in reference.metrics.items():
        assert np.isfinite(values).all() or not reference.provenance.data.classes
        np.testing.assert_array_equal(curve[name][indices], values, err_msg=name)
    for name, values in reference.series.items():
        assert np.isfinite(values).all()
        np.testing.assert_array_equal(curve.series[name][indices], values, err_msg=name)


def write_zeros(path, offset, byte_count=512):
    with path.open("r+b") as file:
        file.seek(offset)
        file.write(bytes(min(byte_count, path.stat().st_size - offset)))


def read_report_text(results_dir):
    """Return the visible text of a study's report, with whitespace collapsed."""
    page = re.sub(r"(?s)<(script|style).*?</\1>", "", (results_dir / "report.html").read_text())
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


def get_first_cell(experiment, overrides=None):
    return next(iter(EXPERIMENTS[experiment].build_cells(load_settings(overrides or {}))))


class InProcessCell:
    """A cell's evaluation context, created in the test's process instead of a job."""

    def __init__(self, cell, dataset, device="cpu", **inputs):
        self.cell, cell_inputs = cell, CellInputs(dataset, torch.device(device), **inputs)
        self.context = EXPERIMENTS[cell.experiment].execution.create_context(cell, cell_inputs)

    def make_request(self, seed, angle, part="main"):
        return EvaluationRequest(seed, angle, self.cell.parts[part])

    def evaluate(self, evaluator, seed, angle, part="main"):
        return train_and_evaluate(evaluator, self.context, self.make_request(seed, angle, part))
