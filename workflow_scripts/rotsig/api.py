"""The public Python functions that run and load studies, and load images."""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from rotsig.config.loading import load_settings, load_source_config
from rotsig.config.yaml_loader import read_config
from rotsig.data.preprocessed import PreprocessingConfig
from rotsig.data.preprocessing.in_memory import InMemoryDataset, preprocess_in_memory
from rotsig.data.sources import LocalSource
from rotsig.errors import RotsigError

if TYPE_CHECKING:
    from rotsig.results.study_results import StudyResults


def run(config: Mapping[str, object] | str | PathLike, cores: int | None = None) -> "StudyResults":
    """Run a study, print its progress, and return its results as `load` does.

    KeyboardInterrupt stops the run, and repeating the call resumes it.

    Args:
        config: The settings that override the defaults, as a dict or the path of a config file.
        cores: The number of parallel jobs; by default, one for each core.

    Raises:
        RotsigError: if `config` is invalid or the workflow fails.
    """
    overrides = config if isinstance(config, Mapping) else read_config(Path(config))
    config_json = json.dumps(dict(overrides), default=_to_json_value)
    settings, last_message = load_settings(json.loads(config_json)), ""
    with tempfile.TemporaryDirectory() as directory:
        config_path = Path(directory, "config.json")
        config_path.write_text(config_json)
        # Snakemake runs in a subprocess, because it replaces signal handlers and the event loop.
        command = [
            sys.executable,
            "-Pm",
            "rotsig",
            "run",
            f"--configfile={config_path}",
            f"--cores={cores or 'all'}",
        ]
        with subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
        ) as process:
            assert process.stdout
            try:
                for line in process.stdout:
                    print(line, end="", flush=True)
                    # On failure, the last line that is not a progress update is the error message.
                    if not line.startswith("rotsig: Now "):
                        last_message = line.strip() or last_message
            except KeyboardInterrupt:
                process.terminate()
                process.communicate()
                raise
    if process.returncode:
        raise RotsigError(last_message.removeprefix("rotsig: "))
    return load(settings.results_dir)


def _to_json_value(value: object) -> object:
    """Convert a path to a string, and an array, range or NumPy scalar to built-in types."""
    return str(value) if isinstance(value, PathLike) else np.asarray(value).tolist()


def load(path: str | PathLike) -> "StudyResults":
    """Load a study's curves from a results directory, or from a .csv, .npy or .npz file.

    On the result, `.table("signatures")` returns a DataFrame, `.plot()` a matplotlib figure, and
    `.curves("hog")` a list of curves. Only the curves are needed, and no file is written.
    """
    from rotsig.results.study_results import StudyResults, load_curves

    return StudyResults(*load_curves(path))


def load_images(
    images: str | PathLike,
    masks: str | PathLike | None = None,
    image_size: int = 64,
    max_images: int | None = None,
    **source_options: object,
) -> InMemoryDataset:
    """Load and preprocess an image directory, listing or array file exactly as a study does.

    `source_options` are `columns`, `folders`, `group_pattern`, `split`, `foreground` and `bands`.
    The result has `images` (count, size, size, channels) uint8, `masks` (count, size, size) or
    None, `labels` (-1 for none), `groups`, a `summary`, and `split_indices(seed)`. Raises
    RotsigError for input that a study rejects.
    """
    if image_size < 1 or (max_images is not None and max_images < 1):
        raise RotsigError(
            f"image_size and max_images must be at least 1, but got {image_size=}, {max_images=}."
        )
    source = LocalSource(
        "images", load_source_config({"images": images, "masks": masks, **source_options})
    )
    for path in filter(None, [source.config.images, source.config.masks]):
        if not path.exists():
            raise RotsigError(f"{path} does not exist. Correct the path.")
    dataset = preprocess_in_memory(
        source.build_index(), PreprocessingConfig(image_size=image_size, max_images=max_images)
    )
    if shrinkage_message := dataset.summary.describe_mask_shrinkage():
        raise RotsigError(shrinkage_message)
    return dataset
