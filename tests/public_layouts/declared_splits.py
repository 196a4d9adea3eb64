"""Layouts that declare a split in directory names, in a column or in array names."""

import itertools

import numpy as np

from dataset_layouts import prepare_path
from public_layouts.writer import Kind, define_layout

FOOD_SPLITS = (("training", "train", 12), ("validation", "val", 4), ("evaluation", "test", 4))


def _write_intel_scenes(writer, unlabeled_count):
    numbers = writer.rng.sample(range(24_335), 80 + unlabeled_count)
    for split, count in {"train": 15, "test": 5}.items():
        for label, _ in itertools.product(("buildings", "forest", "glacier", "sea"), range(count)):
            path = f"seg_{split}/seg_{split}/{label}/{numbers.pop()}.jpg"
            writer.add_image(path, label=label, split=split)
    for number in numbers:
        writer.add_image(f"seg_pred/seg_pred/{number}.jpg", split="test")
    return {"images": writer.directory}


@define_layout(Kind.DECLARED_SPLIT)
def write_intel_scenes(writer):
    """Intel Image Classification without seg_pred: each split's directory is doubled."""
    return _write_intel_scenes(writer, unlabeled_count=0)


@define_layout(Kind.DECLARED_SPLIT)
def write_intel_scenes_with_predictions(writer):
    """Intel Image Classification with seg_pred, whose unlabeled images are recorded as "test"."""
    return _write_intel_scenes(writer, unlabeled_count=24)


@define_layout(Kind.DECLARED_SPLIT)
def write_food11(writer):
    """Food-11 with class directories, in training/, validation/ and evaluation/."""
    for parent, split, count in FOOD_SPLITS:
        for label, index in itertools.product(("Bread", "Dessert", "Egg", "Soup"), range(count)):
            writer.add_image(f"{parent}/{label}/{index}.jpg", label=label, split=split)
    return {"images": writer.directory}


@define_layout(Kind.DECLARED_SPLIT)
def write_food11_flat(writer):
    """Food-11 as published, `{class}_{counter}` in each split. Neither number is a group."""
    for parent, split, count in FOOD_SPLITS:
        for class_index, index in itertools.product(range(11), range(count // 2)):
            writer.add_image(f"{parent}/{class_index}_{index}.jpg", split=split)
    return {"images": writer.directory}


@define_layout(Kind.DECLARED_SPLIT)
def write_fruits360(writer):
    """Fruits-360: Training/ and Test/, with names such as `r_32_100`, where 100 is the size."""
    labels = ("Apple Braeburn", "Apple Golden 1", "Apple Golden 2", "Banana")
    for label, prefix in itertools.product(labels, ("", "r_")):
        for index, frame in enumerate(writer.sample_ids(12, 0, 328)):
            parent, split = ("Test", "test") if index % 4 == 1 else ("Training", "train")
            writer.add_image(f"{parent}/{label}/{prefix}{frame}_100.jpg", label=label, split=split)
    return {"images": writer.directory}


@define_layout(Kind.DECLARED_SPLIT)
def write_sports_listing(writer):
    """100 Sports: the split is in the column `data set`, and `class id` repeats the label."""
    rows = []
    labels = ("air hockey", "archery", "baseball", "bowling", "curling", "golf", "judo", "polo")
    for parent, split, count in (("train", "train", 8), ("test", "test", 2), ("valid", "val", 2)):
        for (class_id, label), number in itertools.product(enumerate(labels), range(1, count + 1)):
            path = f"{parent}/{label}/{number:0{3 if split == 'train' else 1}}.jpg"
            writer.add_image(path, label=label, split=split)
            rows.append((class_id, path, label, parent))
    listing = writer.save_listing("sports.csv", "class id,filepaths,labels,data set", rows)
    return {"images": listing, "columns": {"path": "filepaths", "label": "labels"}}


@define_layout(Kind.DECLARED_SPLIT)
def write_medmnist(writer):
    """MedMNIST at 64 px: an image array and a `(count, 1)` label array for each split."""
    arrays = {}
    for split, count in {"train": 56, "val": 12, "test": 20}.items():
        labels = np.arange(count, dtype=np.uint8) % 4
        arrays[f"{split}_labels"] = labels[:, None]
        arrays[f"{split}_images"] = np.stack(
            [
                writer.record_image(writer.generate_image(), label=label, split=split)
                for label in labels
            ]
        )
    np.savez_compressed(path := prepare_path(writer.directory, "bloodmnist_64.npz"), **arrays)
    return {"images": path}


@define_layout(Kind.DECLARED_SPLIT)
def write_state_farm_directories(writer):
    """State Farm's imgs/ without its listing: class directories in train/, and an unlabeled test/.

    The drivers are only in the listing, so this miniature has no groups.
    """
    for index, number in enumerate(writer.rng.sample(range(102_150), 120)):
        if index < 60:
            label = f"c{index % 5}"
            writer.add_image(f"imgs/train/{label}/img_{number}.jpg", label=label, split="train")
        else:
            writer.add_image(f"imgs/test/img_{number}.jpg", split="test")
    return {"images": writer.directory / "imgs"}


@define_layout(Kind.DECLARED_SPLIT)
def write_dogs_vs_cats_competition(writer):
    """Dogs vs. Cats: train/train/ with the class in each name, and an unlabeled test1/test1/."""
    for animal, index in itertools.product(("cat", "dog"), range(25)):
        writer.add_image(f"train/train/{animal}.{index}.jpg", split="train")
    for number in range(1, 26):
        writer.add_image(f"test1/test1/{number}.jpg", split="test")
    return {"images": writer.directory}


def _write_ucf101_split(writer, frame_template):
    """Write UCF101's first split, whose test videos have `g` numbers up to 7."""
    labels, videos = ("ApplyEyeMakeup", "Archery", "Biking"), (1, 2, 8, 9, 10, 11)
    for label, video, clip, frame in itertools.product(labels, videos, (1, 2), (1, 2, 3)):
        split, stem = "test" if video <= 7 else "train", f"v_{label}_g{video:02}"
        path = f"{split}/{label}/{stem}_c{clip:02}{frame_template.format(frame)}"
        writer.add_image(path, group=stem, label=label, split=split)
    return {"images": writer.directory}


@define_layout(Kind.DECLARED_SPLIT)
def write_ucf101_split_frames(writer):
    """Frames of UCF101 in train/ and test/, with the video in each file name."""
    return _write_ucf101_split(writer, "-{:04}.jpg")


@define_layout(Kind.DECLARED_SPLIT)
def write_ucf101_split_clip_directories(writer):
    """Frames of UCF101 in train/ and test/, with one directory per clip and two clips per video."""
    return _write_ucf101_split(writer, "/img_{:05}.jpg")
