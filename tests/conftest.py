import gc
import os
from pathlib import Path

import pytest
import torch
from hypothesis import settings

from study_harness import Workspace, make_photo_tiles, write_images

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=40, database=None)
settings.load_profile("seeded")
torch.set_num_threads(1)  # as in a job; xdist runs a worker on each core
gc.set_threshold(100_000)  # as in a job; scanning the libraries' objects for cycles is slow


def pytest_collection_modifyitems(items):
    """Run the files marked `slow` first, so that xdist workers finish at about the same time."""
    items.sort(key=lambda item: not item.get_closest_marker("slow"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not torch.cuda.is_available():
        # A run that selects only these tests must not pass by skipping them all.
        (pytest.fail if item.config.option.markexpr == "gpu" else pytest.skip)("needs a GPU")


@pytest.fixture(scope="session")
def tiles():
    return make_photo_tiles(40)


@pytest.fixture(scope="session")
def finished_study(tmp_path_factory, tiles):
    """One small study, run once through plain Snakemake. Tests work on copies of it."""
    images = write_images(tmp_path_factory.mktemp("images"), tiles)
    workspace = Workspace.create_small(tmp_path_factory.mktemp("study"), images)
    workspace.run_snakemake("signatures", "--cores", "1")
    return workspace


@pytest.fixture
def study(finished_study, tmp_path):
    return finished_study.copy_to(tmp_path / "a study")


@pytest.fixture(scope="session")
def samples():
    if "ROTSIG_SAMPLES" not in os.environ:
        pytest.skip("ROTSIG_SAMPLES is not set")
    return Path(os.environ["ROTSIG_SAMPLES"])


@pytest.fixture(scope="session")
def finished_hog(tmp_path_factory, tiles):
    images = write_images(tmp_path_factory.mktemp("images"), tiles)
    workspace = Workspace.create_hog(tmp_path_factory.mktemp("hog"), images)
    workspace.run_rotsig("run", "--cores", "2")
    return workspace


@pytest.fixture
def hog(finished_hog, tmp_path):
    return finished_hog.copy_to(tmp_path / "a study")
