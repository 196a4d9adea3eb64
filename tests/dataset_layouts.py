"""Small synthetic datasets in real-world layouts that are easy to misread.

Each `write_*` function writes one dataset under `directory`, and returns (images, masks) as
`--images` and `--masks` take them; masks may be None. Its docstring states the expected result.
nifti_layouts.py and tiff_layouts.py have the layouts of those formats.
"""

import csv
from pathlib import Path

import nibabel as nib
import numpy as np
from PIL import Image

IMAGE_COUNT, IMAGE_SIZE = 24, 64


def make_rng(seed):
    return np.random.default_rng(seed)


def make_disk_mask(index, height=IMAGE_SIZE, width=IMAGE_SIZE, radius=12, center=None):
    """Return a boolean disk. Unless `center` is set, its position depends on `index`."""
    y, x = np.mgrid[:height, :width]
    center_y, center_x = center or (height // 2 - 10 + index % 5, width // 2 - 14 + index % 7)
    return (y - center_y) ** 2 + (x - center_x) ** 2 <= radius**2


def make_image(index, mask=None):
    """Return an RGB uint8 noise image, seeded by `index`, that is brighter inside `mask`."""
    mask = make_disk_mask(index) if mask is None else mask
    noise = make_rng(index).integers(40, 100, (*mask.shape, 3))
    return (noise + 120 * mask[..., None]).astype(np.uint8)


def prepare_path(directory, name):
    """Return `directory / name`, after creating its parent directories."""
    path = Path(directory) / name
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def save_image(directory, name, pixels, **options):
    """Save `pixels` with Pillow. A boolean array is saved as 0 and 255."""
    pixels = pixels.astype(np.uint8) * 255 if pixels.dtype == bool else pixels
    Image.fromarray(pixels).save(prepare_path(directory, name), **options)


def make_volume_and_mask(index, depth=8):
    """Return an int16 noise volume with a bright cylinder, and the cylinder's uint8 mask."""
    mask = np.repeat(make_disk_mask(index)[..., None], depth, axis=2)
    volume = make_rng(index).integers(50, 300, mask.shape) + 600 * mask
    return volume.astype(np.int16), mask.astype("u1")


def save_nifti(directory, name, values, affine=None):
    nib.save(
        nib.Nifti1Image(values, np.eye(4) if affine is None else affine),
        prepare_path(directory, name),
    )


def save_table(directory, name, rows):
    """Write `rows` as the CSV file `directory / name`, and return its path."""
    with prepare_path(directory, name).open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return Path(directory) / name


def _write_exif_images(directory, orientation, width=IMAGE_SIZE):
    """Write JPEG images with the EXIF tag `orientation`, and PNG masks without one."""
    exif = Image.Exif()
    exif[274] = orientation
    for index in range(IMAGE_COUNT):
        mask = make_disk_mask(index, IMAGE_SIZE, width)
        save_image(directory, f"images/{index}.jpg", make_image(index, mask), exif=exif)
        save_image(directory, f"masks/{index}.png", mask)
    return directory, None


def write_instance_masks(directory):
    """Write 16-bit instance masks of 256 equal cells, with IDs from 1.

    Expected: every cell is foreground (56% of the image).
    """
    instance_ids = np.kron(np.arange(1, 257).reshape(16, 16), np.pad(np.ones((3, 3), int), (0, 1)))
    for index in range(IMAGE_COUNT):
        save_image(directory, f"images/{index}.png", make_image(index, instance_ids > 0))
        save_image(directory, f"masks/{index}.png", instance_ids.astype(np.uint16))
    return directory, None


def write_observer_suffix_masks(directory):
    """Write the CHASE_DB1 layout: x.jpg with the binary masks x_1stHO.png and x_2ndHO.png.

    Expected: 24 images with masks, or an error that 48 of the 72 files look like masks.
    """
    for index in range(IMAGE_COUNT):
        save_image(directory, f"Image_{index:02}L.jpg", make_image(index))
        for offset, observer in enumerate(["1stHO", "2ndHO"]):
            save_image(
                directory,
                f"Image_{index:02}L_{observer}.png",
                make_disk_mask(index, radius=12 + offset),
            )
    return directory, None


def write_mask_directory_as_class(directory):
    """Write the CVC-ClinicDB layout: Original/N and 'Ground Truth'/N.

    Expected: 24 images with masks, not 48 images in two classes.
    """
    for index in range(IMAGE_COUNT):
        save_image(directory, f"Original/{index}.png", make_image(index))
        save_image(directory, f"Ground Truth/{index}.png", make_disk_mask(index))
    return directory, None


def write_voc_root(directory):
    """Write the VOC layout, and return its root directory.

    Expected: the masks are not read as images of a second class.
    """
    write_void_label(directory)
    return directory, None


def write_exif_upside_down(directory):
    """Write images with an EXIF rotation of 180 degrees, and masks of the stored pixels.

    Expected: the mask covers the bright disk, or an error that only the image has the tag.
    """
    return _write_exif_images(directory, 3, 80)


def write_fine_vessels(directory):
    """Write 512 px images with one line 16 px wide and six lines 3 px wide.

    Expected: at 64 px, the masks cover about 6.6%, or an error names resizing as the cause.
    """
    for index in range(IMAGE_COUNT):
        mask = np.zeros((512, 512), bool)
        mask[:, 32:48] = True
        for left in range(100 + index, 460, 60):
            mask[:, left : left + 3] = True
        save_image(directory, f"images/{index}.jpg", make_image(index, mask))
        save_image(directory, f"masks/{index}.png", mask)
    return directory, None


def write_wide_images(directory):
    """Write 64 x 400 px images; in three of four, the object is outside the central square.

    Expected: no mask becomes empty.
    """
    for index in range(IMAGE_COUNT):
        mask = make_disk_mask(index, 64, 400, center=(32, [30, 110, 200, 350][index % 4]))
        save_image(directory, f"images/{index}.png", make_image(index, mask))
        save_image(directory, f"masks/{index}.png", mask)
    return directory, None


def write_masks_under_y(directory):
    """Write a .npz file whose label array, y, contains one mask per image.

    Expected: masks, or an error; never one class per image.
    """
    images = np.stack([make_image(index) for index in range(IMAGE_COUNT)])
    masks = np.stack([make_disk_mask(index) for index in range(IMAGE_COUNT)])
    np.savez(prepare_path(directory, "data.npz"), x=images, y=masks.astype("u1"))
    return directory / "data.npz", None


def write_multi_label_arrays(directory):
    """Write the ChestMNIST format: 14 binary labels per image.

    Expected: images with several positive labels are unlabeled, as in chestxray14.
    """
    labels = (make_rng(0).random((2000, 14)) < 0.06).astype("u1")
    images = make_rng(1).integers(0, 255, (2000, 28, 28), dtype="u1")
    np.savez(prepare_path(directory, "chest.npz"), train_images=images, train_labels=labels)
    return directory / "chest.npz", None


def write_void_label(directory):
    """Write VOC palette masks: class 15, surrounded by a ring of 255 (void).

    Expected: void is not foreground (the disk covers 11%), or an error that 255 is ambiguous.
    """
    for index in range(IMAGE_COUNT):
        save_image(directory, f"JPEGImages/{index}.jpg", make_image(index))
        mask = Image.fromarray(
            np.where(make_disk_mask(index), 15, 255 * make_disk_mask(index, radius=15)).astype("u1")
        )
        palette = np.zeros((256, 3), "u1")
        palette[15], palette[255] = (192, 128, 128), (224, 224, 192)
        mask.putpalette(palette.tobytes())
        mask.save(prepare_path(directory, f"SegmentationClass/{index}.png"))
    return directory / "JPEGImages", directory / "SegmentationClass"


def write_inverted_masks(directory):
    """Write masks with black objects on white.

    Expected: the objects with `foreground: [0]`; without it, the summary reports 89% foreground.
    """
    for index in range(IMAGE_COUNT):
        save_image(directory, f"images/{index}.png", make_image(index))
        save_image(directory, f"masks/{index}.png", ~make_disk_mask(index))
    return directory, None


def write_jpeg_class_masks(directory):
    """Write JPEG masks with two classes, at gray levels 100 and 255.

    Expected: both are foreground (13%), as in a PNG, or an error.
    """
    for index in range(IMAGE_COUNT):
        save_image(directory, f"images/{index}.jpg", make_image(index))
        mask = (
            100 * make_disk_mask(index) + 255 * make_disk_mask(index, radius=5, center=(54, 54))
        ).astype("u1")
        save_image(directory, f"masks/{index}.jpg", mask, quality=90)
    return directory, None


def write_drive_names(directory):
    """Write DRIVE's file names: 21_training.tif with the mask 21_manual1.gif.

    Expected: images and masks are paired by number.
    """
    for index in range(21, 21 + IMAGE_COUNT):
        save_image(directory, f"images/{index}_training.tif", make_image(index))
        save_image(directory, f"1st_manual/{index}_manual1.gif", make_disk_mask(index))
    return directory / "images", directory / "1st_manual"


def write_several_masks_per_image(directory):
    """Write the BUSI layout: class directories with x.png, x_mask.png and one x_mask_1.png.

    Expected: 24 images in 3 classes, with the masks of one image merged.
    """
    for index in range(IMAGE_COUNT):
        class_name = ["benign", "malignant", "normal"][index % 3]
        save_image(directory, f"{class_name}/{class_name} ({index}).png", make_image(index))
        save_image(
            directory,
            f"{class_name}/{class_name} ({index})_mask.png",
            make_disk_mask(index) & (class_name != "normal"),
        )
    save_image(
        directory, "benign/benign (0)_mask_1.png", make_disk_mask(0, radius=5, center=(52, 52))
    )
    return directory, None


def write_partially_masked_images(directory):
    """Write images of which only some have a mask, as in VOC.

    Expected: segmentation uses the 24 with a mask, and the summary reports the excluded images.
    """
    images, masks = write_void_label(directory)
    for index in range(IMAGE_COUNT, 2 * IMAGE_COUNT):
        save_image(images, f"{index}.jpg", make_image(index))
    return images, masks


def write_left_and_right_masks(directory):
    """Write the Montgomery layout: separate directories of left and right masks.

    Expected: 24 images, with the left and right masks merged.
    """
    for index in range(IMAGE_COUNT):
        save_image(directory, f"CXR_png/c_{index}_0.png", make_image(index))
        save_image(
            directory,
            f"ManualMask/leftMask/c_{index}_0.png",
            make_disk_mask(index, center=(32, 16)),
        )
        save_image(
            directory,
            f"ManualMask/rightMask/c_{index}_0.png",
            make_disk_mask(index, center=(32, 48)),
        )
    return directory / "CXR_png", directory / "ManualMask"


def write_trimaps(directory):
    """Write Oxford Pets trimaps: 1 is the animal, 2 the background and 3 the boundary.

    Expected: the animal with `foreground: [1]`; without it, an error that lists the IDs.
    """
    for index in range(IMAGE_COUNT):
        save_image(directory, f"images/pet_{index}.jpg", make_image(index))
        trimap = np.where(
            make_disk_mask(index), 1, np.where(make_disk_mask(index, radius=14), 3, 2)
        ).astype("u1")
        save_image(directory, f"annotations/trimaps/pet_{index}.png", trimap)
    return directory, None


def write_ham_csv_dataset(directory):
    """Write a CSV file with HAM10000's columns: IDs without extensions, of images in images/.

    Expected: 24 images, 3 classes and 12 groups when `columns` is set.
    """
    rows = [
        (f"L{index // 2}", f"im_{index:04}", "abc"[index // 2 % 3]) for index in range(IMAGE_COUNT)
    ]
    for index, row in enumerate(rows):
        save_image(directory, f"images/{row[1]}.jpg", make_image(index))
    return save_table(directory, "metadata.csv", [("lesion_id", "image_id", "dx"), *rows]), None
