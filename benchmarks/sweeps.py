"""Seconds per point on one CPU thread: rotsig's workflow beside the plain code.

    python -m benchmarks.sweeps [--images DIR] [--encoders ...] [--size PX] [--seeds ...] ...

times signature points, and prints both sides' accuracies. Neither side's first point is timed.
"""

import argparse
import re
import subprocess
import sys
from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np

from benchmarks.flops import (
    count_flops,
    count_images_per_epoch,
    count_segmentation_flops,
    count_signature_flops,
    measure_peak_flop_rate,
)
from benchmarks.plain_policy import compute_policy_point
from benchmarks.plain_pretexts import PlainPretextTrainer
from benchmarks.plain_segmentation import compute_hog_accuracy, compute_saliency_maps, finetune_unet
from benchmarks.plain_signature import compute_signature_point
from benchmarks.runs import CellRun
from benchmarks.timing import TABLE_HEADER, CaseTiming, measure_seconds
from rotsig.experiments import EXPERIMENTS
from rotsig.settings.policies import RotationPolicy


def time_signature(
    section: dict, compare_accuracy: bool = False, **overrides: object
) -> list[CaseTiming]:
    """Time the points, except the first, of the cell that the `signatures` `section` defines.

    With `compare_accuracy`, the plain loop computes every point, and the notes list the accuracies
    of both implementations. `overrides` are top-level config keys.
    """
    run = CellRun("signatures", {"datasets": ["photos"], "controls": []} | section, **overrides)
    cell, images = run.cell, run.dataset.images
    recipe, image_size = cell.recipe, cell.preprocessing.image_size
    controls = [name for name, part in cell.parts.items() if part.is_user_selected]
    (train_images, test_images), plain_accuracies = run.split_array(images, 0), {}

    def run_plain(seed: int, angle: float) -> None:
        splits = *run.split_array(images, seed), run.split_array(run.dataset.labels, seed)
        plain_accuracies[seed, angle] = compute_signature_point(
            recipe, *splits, seed, angle, controls
        )

    if compare_accuracy:
        run_plain(*cell.get_points()[0])
    else:
        warmup_recipe = run.build_recipe({"pretrain": {"epochs": 1}, "probe": {"epochs": 1}})
        warmup_splits = train_images[: recipe.pretraining.schedule.batch_size], test_images[:2]
        warmup_labels = [np.arange(len(split)) % 2 for split in warmup_splits]
        compute_signature_point(warmup_recipe, *warmup_splits, warmup_labels, 0, 0)
    title = f"{cell.encoder} {cell.method}, {run.size_label}{', controls' * bool(controls)}"
    flop_count = (
        None
        if controls
        else count_signature_flops(recipe.pretraining, image_size, len(train_images), len(images))
    )
    points = cell.get_points()[1:]
    timing = run.compare_timing(title, points, list(cell.parts), run_plain, flop_count)
    notes = []
    for angle in cell.angles if compare_accuracy else []:
        rotsig_values = [
            run.records[seed, angle, "main"].metrics.get("accuracy", np.nan) for seed in cell.seeds
        ]
        plain_values = [plain_accuracies[seed, angle] for seed in cell.seeds]
        notes.append(
            f"accuracy at {angle:g}: plain {_format_mean_and_std(plain_values)}, "
            f"rotsig {_format_mean_and_std(rotsig_values)}"
        )
    return [replace(timing, notes=tuple(notes))]


def time_policy(section: dict) -> list[CaseTiming]:
    """Time policy points. The notes list both accuracies, to show that the work is equivalent."""
    run = CellRun("policies", {"datasets": ["digits"], "rotations": [45, 180]} | section)
    splits = run.split_array(run.dataset.images, 0), run.split_array(run.dataset.labels, 0)
    warmup_recipe = run.build_recipe({"pretrain": {"epochs": 1}})
    compute_policy_point(warmup_recipe, *splits, RotationPolicy())
    title, plain_accuracies = f"{run.cell.encoder} policy, {run.size_label}", {}

    def run_plain(_seed: int, degrees: float) -> None:
        policy = RotationPolicy.from_column(degrees)
        plain_accuracies[degrees] = compute_policy_point(run.cell.recipe, *splits, policy)[0]

    timing = run.compare_timing(title, run.cell.get_points()[1:], ["main"], run_plain)
    rotsig_accuracies = {
        degrees: run.records[0, degrees, "main"].metrics["class_accuracy"]
        for degrees in plain_accuracies
    }
    notes = (
        f"accuracy within {degrees:g}: plain {plain_accuracies[degrees]:.3f}, "
        f"rotsig {rotsig_accuracies[degrees]:.3f}"
        for degrees in plain_accuracies
    )
    return [replace(timing, notes=tuple(notes))]


def time_segmentation(section: dict) -> list[CaseTiming]:
    """Time U-Net fine-tuning and saliency maps.

    rotsig's times are those of the two baseline parts, which run the evaluators without
    pretraining, and are warm because they follow the point itself.
    """
    run = CellRun("segmentation", {"datasets": ["generated-blobs"], "angles": [45]} | section)
    recipe, points = run.cell.recipe, run.cell.get_points()
    image_splits, mask_splits = (
        run.split_array(values, 0) for values in (run.dataset.images, run.dataset.masks)
    )
    warmup_recipe = run.build_recipe({"finetune": {"epochs": 1}, "saliency": {"samples": 1}})
    warmup_images, warmup_masks = (
        [split[: recipe.finetune.batch_size] for split in splits]
        for splits in (image_splits, mask_splits)
    )
    finetune_unet(warmup_recipe, warmup_images, warmup_masks)
    compute_saliency_maps(warmup_recipe, image_splits[2], 0)
    unet_flops, saliency_flops = count_segmentation_flops(
        recipe, run.cell.preprocessing.image_size, *map(len, image_splits)
    )
    title = f"{run.cell.encoder}, {run.size_label}"
    return [
        run.compare_timing(
            f"U-Net {title}",
            points,
            ["baselines"],
            lambda *_: finetune_unet(recipe, image_splits, mask_splits),
            unet_flops,
        ),
        run.compare_timing(
            f"saliency {title}",
            points,
            ["imagenet_saliency"],
            lambda _, angle: compute_saliency_maps(recipe, image_splits[2], angle),
            saliency_flops,
        ),
    ]


def time_hog(section: dict) -> list[CaseTiming]:
    """Time the points, except the first, of the cell that the `hog` `section` defines."""
    run = CellRun("hog", {"datasets": ["photos"], "angles": [20, 45, 90]} | section)

    def run_plain(seed: int, angle: float) -> None:
        compute_hog_accuracy(*run.split_array(run.dataset.images, seed), angle)

    points = run.cell.get_points()[1:]
    return [run.compare_timing(f"HoG, {run.size_label}", points, ["main"], run_plain)]


def time_pretext(section: dict) -> list[CaseTiming]:
    """Time the second epoch of a pretext task, including its validation.

    The plain loop saves a checkpoint after every epoch, and rotsig only when one is due.
    """
    run = CellRun(
        "pretexts",
        {"datasets": ["photos"], "epochs": 2, "learning_rate": 0.01, "evaluation": {"epochs": 1}}
        | section,
    )
    config, dataset = run.cell.recipe.training, run.dataset
    train_indices, validation_indices, _ = EXPERIMENTS["pretexts"].data.split(dataset, 0)
    trainer = PlainPretextTrainer(
        dataset.images[train_indices], dataset.images[validation_indices], config
    )
    trainer.run_epoch()
    images_per_epoch = count_images_per_epoch(len(train_indices), config.batch_size)
    flop_count = count_flops(trainer.compute_single_image_loss) * (
        3 * images_per_epoch + len(validation_indices)
    )
    rotsig_seconds = float(re.search(r"epoch 2: .*, (\S+) s", run.log)[1])
    title = f"{config.task}, {len(train_indices)} x {config.image_size} px"
    plain_seconds = measure_seconds(trainer.run_epoch)
    return [CaseTiming(title, plain_seconds, rotsig_seconds, run.peak_megabytes, flop_count)]


def time_startup() -> list[CaseTiming]:
    """Time the overhead of a one-point run against a plain script's imports and first model."""
    section = {"datasets": ["photos"], "methods": ["simclr"], "angles": [45], "controls": []}
    run = CellRun("signatures", section | {"max_images": 40})
    script = "import benchmarks.plain_signature as plain; plain.timm.create_model('resnet18')"
    plain_seconds = measure_seconds(
        lambda: subprocess.run([sys.executable, "-c", script], check=True)
    )
    rotsig_seconds = run.total_seconds - sum(record.seconds for record in run.records.values())
    title = "planning, starting a job and merging"
    return [CaseTiming(title, plain_seconds, rotsig_seconds, run.peak_megabytes)]


def _format_mean_and_std(values: list[float]) -> str:
    """Format the mean of `values`, and their standard deviation if there are at least two."""
    return f"{np.mean(values):.3f}" + (f" (sd {np.std(values, ddof=1):.3f})" if values[1:] else "")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--images", type=Path, help="default: the built-in photos")
    parser.add_argument("--encoders", nargs="+", default=["resnet18"])
    parser.add_argument("--methods", nargs="+", default=["simclr", "moco_v2"])
    parser.add_argument("--angles", nargs="+", type=float, default=[20, 45, 90])
    parser.add_argument("--seeds", nargs="+", type=int, default=[0])
    parser.add_argument("--size", type=int, default=32)
    parser.add_argument("--max-images", type=int, default=640)
    options = parser.parse_args()
    local_datasets = {"own": str(options.images.resolve())} if options.images else {}
    section = {"datasets": list(local_datasets) or ["photos"], "angles": options.angles}
    section |= {"image_size": options.size, "max_images": options.max_images}
    if len(options.angles) * len(options.seeds) < 2:
        parser.error("pass at least two --angles or two --seeds: the first point is not timed")
    print(TABLE_HEADER)
    for encoder, method in product(options.encoders, options.methods):
        cell_section = section | {"encoders": [encoder], "methods": [method]}
        (timing,) = time_signature(
            cell_section, compare_accuracy=True, seeds=options.seeds, datasets=local_datasets
        )
        print(timing.format_row(measure_peak_flop_rate()), *timing.notes, sep="\n  ", flush=True)


if __name__ == "__main__":
    main()
