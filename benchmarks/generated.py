"""Synthetic results of any size, for timing and testing the stages that follow training."""

import numpy as np

from rotsig.data.preprocessed import DatasetManifest
from rotsig.planning.study import Study
from rotsig.settings.encoders import PINNED_ENCODERS
from rotsig.store.cells import Cell
from rotsig.store.curves import build_curve, write_curve

DATASET_MANIFEST = DatasetManifest(
    digest="generated", mask_digest="", split_digest="", images=640, available=640, classes=10
)


def build_grid_config(
    dataset_count: int, encoder_count: int, angle_step: float, seed_count: int
) -> dict:
    """Return the config of a signatures study whose image directories do not exist.

    This is the situation of a user who has received the curves without the images.
    """
    dataset_names = [f"set {index}" for index in range(dataset_count)]
    return {
        "name": "generated",
        "seeds": list(range(seed_count)),
        "datasets": {name: {"images": f"absent/{name}"} for name in dataset_names},
        **{experiment: {"datasets": []} for experiment in ("segmentation", "hog")},
        "signatures": {
            "datasets": dataset_names,
            "encoders": [name for name in PINNED_ENCODERS if name != "resnet50"][:encoder_count],
            "angles": {"step": angle_step},
        },
    }


def generate_metric_values(cell: Cell, rng: np.random.Generator) -> np.ndarray:
    """Return a (seeds, angles) noisy cosine of period 90 degrees, with an amplitude per dataset."""
    amplitude = 0.03 + 0.005 * (sum(cell.dataset.encode()) % 16)
    signal = 0.8 - amplitude * np.cos(np.radians(4 * np.array(cell.angles)))
    return signal + rng.normal(0, 0.015, (len(cell.seeds), len(cell.angles)))


def write_generated_curves(study: Study, source_stamp: str = "generated") -> None:
    """Write a complete curve file of synthetic metrics for each cell of `study`."""
    rng = np.random.default_rng(0)
    for cell in study.cells.values():
        curve = build_curve(cell, {}, DATASET_MANIFEST, source_stamp)
        for name in curve.metrics:
            curve.metrics[name] = generate_metric_values(cell, rng) - 0.1 * name.endswith("_start")
        for name in (name for name in curve.metrics if name.startswith("probe_train")):
            curve[name][:] = 1
        write_curve(study.get_curve_path(cell), curve)
