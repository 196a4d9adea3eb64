"""A DICOM reader based on pydicom.

Headers identify patients, so no header text leaves this module, even in an error or a warning.
"""

import hashlib
import logging
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from types import ModuleType
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from numpy.typing import NDArray

from rotsig.data.formats.nifti import apply_ct_window
from rotsig.data.items import MAX_PIXELS, TOO_LARGE_MESSAGE, Raster
from rotsig.errors import RotsigError
from rotsig.settings.fields import normalize_name

if TYPE_CHECKING:
    from pydicom import Dataset

EXTENSIONS = (".dcm", ".dicom", ".ima")
# Pixel values of these modalities have no unit, and span the bit depth that the device declares.
_RADIOGRAPH_MODALITIES = {"CR", "DX", "MG", "XA", "RF", "IO", "PX"}
_PATIENT_TAGS = ("PatientID", "PatientName")  # in order of preference
_STUDY_TAGS = ("StudyInstanceUID", "SeriesInstanceUID")
# What de-identification leaves, once case and punctuation are removed.
_PLACEHOLDER_PATTERN = re.compile(
    r"(anon(ym[a-z]*)?|unknown|none|null|na|removed|redacted|deidentified|no|patient|name|id"
    r"|first|last|x)*"
)
_HEADER_TAGS = [*_PATIENT_TAGS, *_STUDY_TAGS, "Modality", "NumberOfFrames", "Rows"]


class DicomHeader(NamedTuple):
    """The header fields that indexing needs. `frame_count` is 0 for a report, plan or index.

    A hash is None if the header's ID is blank or a placeholder.
    """

    patient_hash: str | None
    study_hash: str | None
    frame_count: int


def is_dicom(leading_bytes: bytes) -> bool:
    return leading_bytes[128:132] == b"DICM"


def read_header(path: str) -> DicomHeader:
    """Read a file's header without its pixels. Raises RotsigError for a DICOM segmentation."""
    with _open_dicom(path, stop_before_pixels=True, specific_tags=_HEADER_TAGS) as dataset:
        if dataset.get("Modality") == "SEG":
            raise RotsigError("is a DICOM segmentation; save its masks as PNG or NIfTI")
        if not (dataset.file_meta or "Rows" in dataset):
            raise RotsigError("is not a DICOM file")
        is_image = "Rows" in dataset and dataset.get("Modality") != "RTDOSE"
        return DicomHeader(
            _hash_first_id(dataset, _PATIENT_TAGS),
            _hash_first_id(dataset, _STUDY_TAGS),
            int(dataset.get("NumberOfFrames") or 1) if is_image else 0,
        )


def _hash_first_id(dataset: "Dataset", tags: tuple[str, ...]) -> str | None:
    """Return the SHA-256 of the first value of `tags` that is neither blank nor a placeholder."""
    for value in (str(dataset.get(tag) or "") for tag in tags):
        if not _PLACEHOLDER_PATTERN.fullmatch(normalize_name(value)):
            return hashlib.sha256(value.encode()).hexdigest()
    return None


def read_frame(path: str, frame_index: int | None = None) -> Raster:
    """Decode frame `frame_index` of a multi-frame file, or the only frame if it is None.

    CT is windowed to 8 bits, and radiographs are shifted to the full 16 bits. Padding becomes black
    in 8-bit values and NaN in others.
    """
    from pydicom import pixels, uid

    with _open_dicom(path, stop_before_pixels=frame_index is not None) as dataset:
        if dataset.Rows * dataset.Columns > MAX_PIXELS:
            raise RotsigError(TOO_LARGE_MESSAGE)
        dataset.file_meta.setdefault("TransferSyntaxUID", uid.ImplicitVRLittleEndian)
        raw_values = pixels.pixel_array(
            dataset if frame_index is None else path, index=frame_index or 0
        )
        if dataset.PhotometricInterpretation == "PALETTE COLOR":
            raw_values = pixels.apply_color_lut(raw_values, dataset)
        values, modality = raw_values, dataset.get("Modality")
        if (
            raw_values.ndim == 2
            and modality in _RADIOGRAPH_MODALITIES
            and raw_values.dtype == np.uint16
        ):
            values = raw_values << (16 - dataset.BitsStored)
        elif raw_values.ndim == 2:
            rescale_tags = _get_frame_tags(dataset, frame_index, "PixelValueTransformationSequence")
            values = pixels.apply_modality_lut(raw_values, rescale_tags)
            values = raw_values if np.array_equal(values, raw_values) else values
            if modality == "CT" and "RescaleIntercept" in rescale_tags and raw_values.itemsize > 1:
                values = apply_ct_window(values)
        is_inverted = dataset.PhotometricInterpretation == "MONOCHROME1"
        if (padding := _find_padding(dataset, raw_values)) is not None:
            is_8_bit = values.dtype == np.uint8
            values = np.where(padding, np.uint8(255 * is_inverted) if is_8_bit else np.nan, values)
        return Raster(
            np.atleast_3d(values),
            pixel_aspect_ratio=_get_pixel_aspect_ratio(dataset, frame_index),
            is_inverted=is_inverted,
        )


def _find_padding(dataset: "Dataset", raw_values: NDArray) -> NDArray[np.bool_] | None:
    """Return a mask of the padding pixels, or None for a color frame or if none is declared."""
    if (padding_value := dataset.get("PixelPaddingValue")) is None or raw_values.ndim > 2:
        return None
    # Writers disagree on whether these tags are signed, but the bit patterns are the same.
    limits = np.array([padding_value, dataset.get("PixelPaddingRangeLimit", padding_value)])
    limits = limits.astype(raw_values.dtype)
    return (raw_values >= limits.min()) & (raw_values <= limits.max())


def _get_pixel_aspect_ratio(dataset: "Dataset", frame_index: int | None) -> float:
    """Return a pixel's height divided by its width, or 1 if the header does not declare them."""
    spacing_tags = _get_frame_tags(dataset, frame_index, "PixelMeasuresSequence")
    for name in ("PixelSpacing", "ImagerPixelSpacing", "PixelAspectRatio"):
        if len(spacing := np.ravel(spacing_tags.get(name) or 0)) == 2 and all(spacing):
            return float(spacing[0]) / float(spacing[1])
    return 1.0


def _get_frame_tags(dataset: "Dataset", frame_index: int | None, sequence_name: str) -> "Dataset":
    """Return a frame's functional group `sequence_name`, or `dataset` if there is none.

    Enhanced DICOM files store in functional groups the tags that other files have at the top level.
    """
    per_frame = list(dataset.get("PerFrameFunctionalGroupsSequence", []))[frame_index or 0 :][:1]
    groups = [*per_frame, *dataset.get("SharedFunctionalGroupsSequence", [])]
    return next(
        (group.get(sequence_name)[0] for group in groups if group.get(sequence_name)), dataset
    )


@contextmanager
def _open_dicom(path: str, **read_options: object) -> Iterator["Dataset"]:
    """Yield the parsed file, and convert errors in the block to RotsigError without their text."""
    try:
        yield _import_pydicom().dcmread(path, force=True, **read_options)
    except (RotsigError, MemoryError):
        raise
    except Exception as error:  # Its message may quote the header.
        error_type = type(error).__name__
        raise RotsigError(
            f"is damaged, or is DICOM that cannot be decoded ({error_type})"
        ) from None


@cache
def _import_pydicom() -> ModuleType:
    """Import pydicom, silence its warnings and logger, and register the JPEG decoders."""
    import pydicom

    from rotsig.data.formats import dicom_codecs

    warnings.filterwarnings("ignore", module="pydicom")
    logging.getLogger("pydicom").disabled = True
    dicom_codecs.register_plugin()
    return pydicom
