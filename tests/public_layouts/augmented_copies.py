"""Layouts with offline augmentation, in which a group is the copies of one source image."""

from functools import partial

import numpy as np

from public_layouts.pixels import crop_pixels, mirror_pixels, rotate_pixels, scale_brightness
from public_layouts.writer import Kind, define_layout

PLANT_CLASSES = {
    "Apple___Apple_scab": "FREC_Scab",
    "Potato___healthy": "RS_HL",
    "Tomato___Early_blight": "RS_Erly.B",
}
PLANT_TRANSFORMS = {
    "_90deg": partial(np.rot90, k=1),
    "_180deg": partial(np.rot90, k=2),
    "_270deg": partial(np.rot90, k=3),
    "_flipLR": np.fliplr,
    "_flipTB": np.flipud,
}
SKIN_CLASSES = ("actinic keratosis", "melanoma", "nevus")
ROBOFLOW_SPLITS = {"train": "train", "val": "valid", "test": "test"}

# Copies that differ by mirroring, quarter turns, brightness or size


def _generate_plant_copies(writer):
    """Yield (relative path, pixels, ground truth) for 1 to 4 copies of each of 30 leaves."""
    for label, series in PLANT_CLASSES.items():
        for number in writer.sample_ids(10, 1700, 9000):
            stem, source = f"{writer.generate_uuid()}___{series} {number}", writer.generate_image()
            truth = {"group": stem, "label": label}
            yield f"{label}/{stem}.JPG", source, truth
            for suffix in writer.rng.sample(list(PLANT_TRANSFORMS), writer.rng.randint(0, 3)):
                yield f"{label}/{stem}{suffix}.JPG", PLANT_TRANSFORMS[suffix](source), truth


@define_layout(Kind.CONTENT_COPIES)
def write_new_plant_diseases_train(writer):
    """The train directory of the New Plant Diseases Dataset, without its 30 degree rotations."""
    for path, pixels, truth in _generate_plant_copies(writer):
        writer.add_image(f"train/{path}", pixels, **truth)
    return {"images": writer.directory / "train"}


@define_layout(Kind.CONTENT_COPIES)
def write_new_plant_diseases_leaking_split(writer):
    """The New Plant Diseases Dataset, whose split has copies of one leaf in train and in valid.

    The groups conflict with the declared split.
    """
    for index, (path, pixels, truth) in enumerate(_generate_plant_copies(writer)):
        split, parent = ("val", "valid") if index % 5 == 0 else ("train", "train")
        writer.add_image(f"{parent}/{path}", pixels, split=split, **truth)
    return {"images": writer.directory}


@define_layout(Kind.CONTENT_COPIES)
def write_lc25000(writer):
    """LC25000: shuffled counters, so only the content identifies a source image.

    The copies here are only mirrored; the published ones are also rotated by small angles.
    """
    for label in ("lung_aca", "lung_n", "lung_scc"):
        numbers = writer.rng.sample(range(1, 33), 32)
        for source_index in range(8):
            source = writer.generate_image()
            for axis_bits in range(4):
                path = f"lung_image_sets/{label}/{label.replace('_', '')}{numbers.pop()}.jpeg"
                pixels = mirror_pixels(source, axis_bits)
                writer.add_image(path, pixels, group=f"{label}/{source_index}", label=label)
    return {"images": writer.directory / "lung_image_sets"}


@define_layout(Kind.CONTENT_COPIES)
def write_keras_save_to_dir(writer):
    """Keras' `ImageDataGenerator.flow(save_to_dir=...)`, with flips and a brightness range.

    Names are `{prefix}_{index}_{hash}`. With one call per class, the index restarts in each class.
    """
    for label in ("cardboard", "glass", "metal"):
        for source_index in range(9):
            source = writer.generate_image()
            for random_number in writer.sample_ids(4, 0, 10_000):
                mirrored = mirror_pixels(source, writer.rng.randrange(4))
                pixels = scale_brightness(mirrored, writer.rng.uniform(0.7, 1.2))
                path = f"{label}/aug_{source_index}_{random_number}.png"
                writer.add_image(path, pixels, group=f"{label}/{source_index}", label=label)
    return {"images": writer.directory}


def _write_augmentor_output(writer, transform, size):
    """Write each class's source images, and 1 to 4 results of `transform` in its output/."""
    numbers = writer.rng.sample(range(24_306, 34_321), 27)
    for index, number in enumerate(numbers):
        label, name = SKIN_CLASSES[index % 3], f"ISIC_{number:07}.jpg"
        source, truth = writer.generate_image(), {"group": name, "label": label}
        writer.add_image(f"{label}/{name}", source, **truth)
        for _ in range(writer.rng.randint(1, 4)):
            path = f"{label}/output/{label}_original_{name}_{writer.generate_uuid()}.jpg"
            writer.add_image(path, transform(source), size=size, **truth)
    return {"images": writer.directory}


@define_layout(Kind.CONTENT_COPIES)
def write_augmentor_resized(writer):
    """Augmentor, with one pipeline per class of quarter turns, flips and resizing to 48 px."""

    def transform(source):
        return np.rot90(mirror_pixels(source, writer.rng.randrange(2)), writer.rng.randrange(4))

    return _write_augmentor_output(writer, transform, size=48)


# Copies that may be cropped or rotated by any angle, with the source's stem in their names


@define_layout(Kind.SOURCE_STEMS)
def write_augmentor_rotated(writer):
    """Augmentor, with one pipeline per class that rotates by up to 25 degrees and crops."""

    def transform(source):
        return crop_pixels(rotate_pixels(source, writer.rng.uniform(-25, 25)), 46)

    return _write_augmentor_output(writer, transform, size=64)


def _augment_freely(writer, source):
    """Return `source` with a random mirror, crop, rotation and brightness."""
    rng = writer.rng
    cropped = crop_pixels(mirror_pixels(source, rng.randrange(4)), rng.randint(48, 62), rng)
    return scale_brightness(rotate_pixels(cropped, rng.uniform(-45, 45)), rng.uniform(0.85, 1.15))


def _generate_roboflow_copies(writer, stem, split):
    """Yield (exported stem, pixels): three augmented copies in train, otherwise the source."""
    source = writer.generate_image()
    for _ in range(3 if split == "train" else 1):
        pixels = _augment_freely(writer, source) if split == "train" else source
        yield f"{stem}_jpg.rf.{writer.generate_hex(32)}", pixels


@define_layout(Kind.SOURCE_STEMS)
def write_roboflow_bccd(writer):
    """Roboflow's YOLO export of BCCD, with images/ and labels/ in each split."""
    for index, number in enumerate(writer.sample_ids(40, 0, 411)):
        split = {3: "val", 5: "val", 7: "test"}.get(index % 8, "train")
        parent, source_stem = ROBOFLOW_SPLITS[split], f"BloodImage_{number:05}"
        for stem, pixels in _generate_roboflow_copies(writer, source_stem, split):
            writer.add_image(f"{parent}/images/{stem}.jpg", pixels, group=source_stem, split=split)
            writer.save_text(f"{parent}/labels/{stem}.txt", "1 0.5 0.5 0.25 0.25\n")
    writer.save_text("data.yaml", "nc: 3\nnames: ['Platelets', 'RBC', 'WBC']\n")
    return {"images": writer.directory}


@define_layout(Kind.SOURCE_STEMS)
def write_roboflow_classification_train(writer):
    """The train directory of a Roboflow classification export, whose sources have mixed names."""
    for index, number in enumerate(writer.sample_ids(30, 100, 3000)):
        label = ("paper", "rock", "scissors")[index % 3]
        source_stem = writer.rng.choice([f"IMG_{number:04}", f"images-{number}-", str(number)])
        for stem, pixels in _generate_roboflow_copies(writer, source_stem, "train"):
            writer.add_image(f"train/{label}/{stem}.jpg", pixels, group=source_stem, label=label)
    return {"images": writer.directory / "train"}


@define_layout(Kind.SOURCE_STEMS)
def write_roboflow_video_frames(writer):
    """A Roboflow export of frames, `{video}_mp4-{frame}_jpg.rf.{hash}`. The group is the video."""
    for number in writer.sample_ids(9, 1, 120):
        video = f"pool{number}"
        for frame in writer.sample_ids(writer.rng.randint(3, 5), 0, 14):
            for stem, pixels in _generate_roboflow_copies(writer, f"{video}_mp4-{frame}", "train"):
                writer.add_image(f"train/images/{stem}.jpg", pixels, group=video)
    return {"images": writer.directory / "train/images"}


@define_layout(Kind.SOURCE_STEMS)
def write_monkeypox_augmented(writer):
    """The Monkeypox Skin Lesion Dataset: the last number of `M01_01_00` counts the copies."""
    for label, prefix in {"Monkeypox": "M", "Non Monkeypox": "NM"}.items():
        for number in range(1, 6):
            source, stem = writer.generate_image(), f"{prefix}{number:02}_01"
            for copy_index in range(14):
                pixels = _augment_freely(writer, source) if copy_index else source
                path = f"Augmented Images/{label}/{stem}_{copy_index:02}.jpg"
                writer.add_image(path, pixels, group=stem, label=label)
    return {"images": writer.directory / "Augmented Images"}
