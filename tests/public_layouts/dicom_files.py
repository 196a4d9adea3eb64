"""DICOM layouts whose patients are only in the paths.

The paths follow the named data sets. The blank or placeholder `PatientID` of each miniature
represents the output of an anonymizer, and is not verified against the published headers.
"""

import itertools

import numpy as np
import pydicom
from pydicom import uid

from dataset_layouts import prepare_path
from public_layouts.writer import Kind, define_layout

STORAGE_CLASSES = {
    "CT": uid.CTImageStorage,
    "MG": uid.DigitalMammographyXRayImageStorageForPresentation,
    "MR": uid.MRImageStorage,
}


def _add_dicom(writer, path, modality, group, series, **tags):
    """Save a new 12-bit image, in one study per `group` and one series per `group` and `series`.

    CT values span -1000 to 1000 Hounsfield units. `tags` maps DICOM keywords to values.
    """
    gray = writer.record_image(writer.generate_image(gray=True), group=group)[..., 0]
    dataset = pydicom.Dataset()
    values = (gray / 255 * (2000 if modality == "CT" else 4095)).round().astype(np.uint16)
    dataset.set_pixel_data(values, "MONOCHROME2", 12)
    dataset.Modality, dataset.SOPClassUID = modality, STORAGE_CLASSES[modality]
    dataset.SOPInstanceUID = uid.generate_uid(entropy_srcs=[path])
    dataset.StudyInstanceUID = uid.generate_uid(entropy_srcs=[f"study {group}"])
    dataset.SeriesInstanceUID = uid.generate_uid(entropy_srcs=[f"series {group} {series}"])
    if modality == "CT":
        dataset.RescaleSlope, dataset.RescaleIntercept = 1, -1000
    dataset.update(tags)
    dataset.save_as(prepare_path(writer.directory, path), enforce_file_format=True)


@define_layout(Kind.ANONYMIZED_DICOM)
def write_inbreast(writer):
    """INbreast, with a blank `PatientID`: the second field of each file name is the patient.

    Each file has its own `StudyInstanceUID`, so no header field identifies the patient.
    """
    for index, start in enumerate(writer.sample_ids(16, 205_869, 535_871)):
        patient = writer.generate_hex(16)
        views = itertools.product("RL" if index % 5 else "L", ("CC", "ML"))
        for offset, (side, view) in enumerate(views):
            path = f"AllDICOMs/{start * 100 + 26 * offset}_{patient}_MG_{side}_{view}_ANON.dcm"
            study = uid.generate_uid(entropy_srcs=["study", path])
            tags = {"PatientID": "", "PatientName": "", "StudyInstanceUID": study}
            _add_dicom(writer, path, "MG", patient, offset, **tags)
    return {"images": writer.directory / "AllDICOMs"}


@define_layout(Kind.ANONYMIZED_DICOM)
def write_chaos_ct(writer):
    """CHAOS' CT scans without their masks, in numbered directories; `PatientID` is "Anonymous"."""
    for patient in (1, 2, 5, 6, 8, 10, 14, 16, 18, 19):
        for index in range(writer.rng.randint(5, 8)):
            path = f"Train_Sets/CT/{patient}/DICOM_anon/i{index:04},0000b.dcm"
            tags = {"PatientID": "Anonymous", "PatientName": "Anonymous", "InstanceNumber": index}
            _add_dicom(writer, path, "CT", patient, 1, **tags)
    return {"images": writer.directory / "Train_Sets/CT"}


@define_layout(Kind.ANONYMIZED_DICOM)
def write_ircad_liver(writer):
    """3D-IRCADb-01 without its masks: files have no extension, and `PatientID` is blank."""
    for patient in range(1, 12):
        for index in range(writer.rng.randint(4, 8)):
            path = f"3Dircadb1/3Dircadb1.{patient}/PATIENT_DICOM/image_{index}"
            _add_dicom(writer, path, "CT", patient, 1, PatientID="", InstanceNumber=index)
    return {"images": writer.directory / "3Dircadb1"}


@define_layout(Kind.ANONYMIZED_DICOM)
def write_cardiac_science_bowl(writer):
    """The Second Annual Data Science Bowl: several series per patient; `PatientID` is "0"."""
    for patient, start in enumerate(writer.rng.sample(range(1000, 14_000, 20), 10), start=1):
        for series in writer.sample_ids(3, 5, 12):
            for frame in range(1, 4):
                path = f"train/{patient}/study/sax_{series}/IM-{start + series}-{frame:04}.dcm"
                _add_dicom(writer, path, "MR", patient, series, PatientID="0", InstanceNumber=frame)
    return {"images": writer.directory / "train"}
