"""Synthetic NIfTI datasets that are easy to misread. See dataset_layouts.py for conventions."""

import numpy as np

from dataset_layouts import (
    IMAGE_COUNT,
    make_rng,
    make_volume_and_mask,
    save_nifti,
    save_table,
)


def write_nifti_mask_without_orientation(directory):
    """Write LPS scans, and masks on the same voxel grid but with an identity affine.

    Expected: the mask covers the bright disk, or an error names the files whose headers disagree.
    """
    for index in range(4):
        scan, mask = make_volume_and_mask(index)
        save_nifti(directory, f"images/case{index}.nii.gz", scan, np.diag([-1.0, -1, 1, 1]))
        save_nifti(directory, f"masks/case{index}.nii.gz", mask)
    return directory / "images", directory / "masks"


def write_nifti_directory_per_case(directory):
    """Write the KiTS layout: case_N/imaging.nii.gz and case_N/segmentation.nii.gz.

    Expected: 4 cases with masks; a segmentation is never read as an image.
    """
    for index in range(4):
        scan, mask = make_volume_and_mask(index)
        save_nifti(directory, f"case_{index:05}/imaging.nii.gz", scan)
        save_nifti(directory, f"case_{index:05}/segmentation.nii.gz", mask)
    return directory, None


def write_nifti_modalities_in_case_directory(directory):
    """Write case/t1, case/t2, case/flair and case/seg.

    Expected: 4 cases of 3 channels, with masks.
    """
    for index in range(4):
        for offset, name in enumerate(["t1", "t2", "flair"]):
            save_nifti(
                directory,
                f"case{index}/{name}.nii.gz",
                make_volume_and_mask(index + 35 * offset)[0],
            )
        save_nifti(directory, f"case{index}/seg.nii.gz", make_volume_and_mask(index)[1])
    return directory, None


def write_nifti_unequal_spacing(directory):
    """Write a sphere in voxels of 2 x 1 x 1 mm.

    Expected: it is circular in the preprocessed slices.
    """
    x, y, z = np.mgrid[:32, :64, :64]
    sphere = (2 * x - 31) ** 2 + (y - 31.5) ** 2 + (z - 31.5) ** 2 <= 12**2
    affine = np.diag([2.0, 1, 1, 1])
    for index in range(4):
        scan = (make_rng(index).integers(50, 300, sphere.shape) + 600 * sphere).astype(np.int16)
        save_nifti(directory, f"c{index}.nii.gz", scan, affine)
        save_nifti(directory, f"c{index}_seg.nii.gz", sphere.astype("u1"), affine)
    return directory, None


def write_nifti_two_frames_per_patient(directory):
    """Write the ACDC layout without its 4D files: patientN/patientN_frameK, with _gt masks.

    Expected: 6 groups, one per patient, with or without `group_pattern`.
    """
    for index in range(12):
        scan, mask = make_volume_and_mask(index)
        stem = f"patient{index // 2:03}/patient{index // 2:03}_frame{1 + 11 * (index % 2):02}"
        save_nifti(directory, f"{stem}.nii.gz", scan)
        save_nifti(directory, f"{stem}_gt.nii.gz", mask)
    return directory, None


def write_nifti_class_directories(directory):
    """Write volumes in class directories.

    Expected: 2 classes.
    """
    for index in range(6):
        save_nifti(
            directory,
            f"{'ill' if index % 2 else 'well'}/s{index}.nii.gz",
            make_volume_and_mask(index)[0],
        )
    return directory, None


def write_nifti_csv_dataset(directory):
    """Write volumes, and a CSV listing with the patient of each.

    Expected: their slices, in 12 groups.
    """
    for index in range(IMAGE_COUNT):
        save_nifti(directory, f"v{index}.nii.gz", make_volume_and_mask(index)[0])
    rows = [(f"v{index}.nii.gz", index // 2) for index in range(IMAGE_COUNT)]
    return save_table(directory, "list.csv", [("path", "group"), *rows]), None


def write_decathlon_root(directory):
    """Write imagesTr, labelsTr and an unlabeled imagesTs.

    Expected: the 4 labeled cases are read.
    """
    for index in range(6):
        scan, mask = make_volume_and_mask(index)
        save_nifti(directory, f"images{'Tr' if index < 4 else 'Ts'}/organ_{index}.nii.gz", scan)
        if index < 4:
            save_nifti(directory, f"labelsTr/organ_{index}.nii.gz", mask)
    return directory, None
