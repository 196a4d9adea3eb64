"""Small datasets whose groups or declared split are easy to miss.

Each builder returns keyword arguments for `rotsig.load_images`.
"""

import hashlib
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset

from dataset_layouts import prepare_path, save_image, save_table

CLASS_NAMES = ("cat", "dog", "fox")


def _generate_pixels(seed: int, height: int = 64, width: int = 64) -> np.ndarray:
    generator = np.random.default_rng(seed)
    coarse = Image.fromarray(generator.integers(20, 235, (6, 6, 3), dtype=np.uint8))
    smooth = np.asarray(coarse.resize((width, height), Image.Resampling.BICUBIC))
    return (smooth + generator.integers(-12, 12, smooth.shape)).clip(0, 255).astype(np.uint8)


def _generate_values(seed: int, maximum: int) -> np.ndarray:
    return (_generate_pixels(seed)[..., 0] / 255 * maximum).astype(np.uint16)


def _compute_digest(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _save_dicom(
    path: Path,
    values: np.ndarray,
    bits_stored: int = 16,
    transfer_syntax: uid.UID = uid.ExplicitVRLittleEndian,
    **tags: Any,
) -> Path:
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.file_meta.TransferSyntaxUID = uid.ExplicitVRLittleEndian
    dataset.SOPClassUID = uid.SecondaryCaptureImageStorage
    dataset.set_pixel_data(values, "MONOCHROME2", bits_stored)
    for keyword, value in ({"Modality": "MR"} | tags).items():
        setattr(dataset, keyword, value)
    dataset.file_meta.TransferSyntaxUID = transfer_syntax
    dataset.save_as(prepare_path(path.parent, path.name), enforce_file_format=True)
    return path


def _write_patient_listing(directory: Path, path_prefix: str) -> dict:
    rows = []
    for index in range(36):
        name = f"train/patient{index // 3:05}/study{index % 3 + 1}/view1.jpg"
        save_image(directory, f"radiographs/{name}", _generate_pixels(index)[..., 0])
        rows.append((path_prefix + name, index // 3 % 2))
    return {"images": save_table(directory, "radiographs/train.csv", [("Path", "Label"), *rows])}


def make_unnamed_rotated_copies(directory: Path) -> dict:
    """Expected: 30 groups; each image is saved at four quarter turns under unrelated names."""
    for index in range(30):
        for turn_count in range(4):
            name = f"{_compute_digest(f'{index}-{turn_count}')[:10]}.jpg"
            pixels = np.rot90(_generate_pixels(index), turn_count)
            save_image(directory, Path(CLASS_NAMES[index % 3], name), pixels, quality=85)
    return {"images": directory}


def make_slide_ids_in_names(directory: Path) -> dict:
    """Expected: an error that proposes a `group_pattern` for the repeated slide id."""
    for index in range(96):
        name = f"{_compute_digest(str(index))[:4]}_HE-{index % 8:02}_Row_{index * 150}_Col_1.png"
        save_image(directory, Path(CLASS_NAMES[index % 3], name), _generate_pixels(index))
    return {"images": directory}


def make_patients_inside_classes(directory: Path) -> dict:
    """Expected: 2 classes and 12 groups."""
    for index in range(48):
        patient_index = index // 4
        parent = directory / ("tumour", "normal")[patient_index % 2] / f"P{patient_index:03}"
        save_image(directory, parent / f"{index % 4}.jpg", _generate_pixels(index))
    return {"images": directory}


def make_record_number_listing(directory: Path) -> dict:
    """Expected: an error that names the column MRN."""
    for index in range(40):
        save_image(directory, f"{index}.jpg", _generate_pixels(index))
    rows = [(f"{index}.jpg", index // 4 % 2, f"A{index // 4}") for index in range(40)]
    return {"images": save_table(directory, "scans.csv", [("path", "label", "MRN"), *rows])}


def make_subject_id_array(directory: Path) -> dict:
    """Expected: 10 groups."""
    subject_ids = np.arange(40) // 4
    images = np.stack([_generate_pixels(index) for index in range(40)])
    path = prepare_path(directory, "scans.npz")
    np.savez(path, images=images, labels=subject_ids % 2, subject_id=subject_ids)
    return {"images": path}


def make_deidentified_dicom(directory: Path) -> dict:
    """Expected: 2 classes and 12 groups; PatientID is blank and each patient has two studies."""
    for index in range(48):
        patient_index = index // 4
        parent = directory / ("sick", "well")[patient_index % 2] / f"patient {patient_index}"
        tags = {"PatientID": "", "PatientName": "", "StudyInstanceUID": f"1.2.{index // 2}"}
        _save_dicom(parent / f"{index}.dcm", _generate_values(index, 4000), **tags)
    return {"images": directory}


def make_placeholder_patient_dicom(directory: Path) -> dict:
    """Expected: 6 groups, from the directories; every PatientID is ANON."""
    for index in range(24):
        path = directory / f"patient_{index // 4}" / f"{index}.dcm"
        _save_dicom(path, _generate_values(index, 4000), PatientID="ANON")
    return {"images": directory}


def make_repeated_split_directories(directory: Path) -> dict:
    """Expected: 3 classes, shared by seg_train/seg_train/ and seg_test/seg_test/."""
    for index in range(48):
        split = "seg_train" if index < 36 else "seg_test"
        path = directory / split / split / CLASS_NAMES[index % 3] / f"{index}.jpg"
        save_image(directory, path, _generate_pixels(index))
    return {"images": directory}


def make_evaluation_split_directory(directory: Path) -> dict:
    """Expected: 3 classes, shared by training/, validation/ and evaluation/."""
    for index in range(54):
        split = ("training", "validation", "evaluation")[index // 18]
        path = directory / split / CLASS_NAMES[index % 3] / f"{index}.jpg"
        save_image(directory, path, _generate_pixels(index))
    return {"images": directory}


def make_augmented_copies(directory: Path) -> dict:
    """Expected: 30 groups, one per stem before '.rf.'."""
    for index in range(30):
        for turn_count in range(3):
            name = f"IMG_{index:04}_jpg.rf.{_compute_digest(f'{index}-{turn_count}')}.jpg"
            pixels = np.rot90(_generate_pixels(index), turn_count)
            save_image(directory, "train" / Path(CLASS_NAMES[index % 3], name), pixels)
    return {"images": directory}


def make_declared_split_of_videos(directory: Path) -> dict:
    """Expected: `advise` keeps each video on one side, as train/ and test/ do."""
    for video_index in range(12):
        parent = directory / ("train" if video_index < 9 else "test") / CLASS_NAMES[video_index % 3]
        for frame_index in range(6):
            pixels = np.roll(_generate_pixels(video_index), frame_index, axis=1)
            save_image(directory, parent / f"video{video_index}_frame{frame_index:04}.jpg", pixels)
    return {"images": directory}


def make_patient_paths_listing(directory: Path) -> dict:
    """Expected: 12 groups from patientNNNNN/ in each path, as when the directory is read."""
    return _write_patient_listing(directory, path_prefix="")


def make_parent_relative_listing(directory: Path) -> dict:
    """Expected: 36 images; each path starts with the name of the listing's own directory."""
    return _write_patient_listing(directory, path_prefix="radiographs/")
