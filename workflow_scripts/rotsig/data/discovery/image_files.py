"""Conversion of image files, with their masks and metadata, to dataset items.

A stack, multi-frame file or volume yields one item per slice.
"""

from collections import defaultdict
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from rotsig.data.discovery.grouping import GroupEvidence, ItemMetadata
from rotsig.data.discovery.pairing import match_masks_to_images
from rotsig.data.formats import dicom, tiff
from rotsig.data.formats.decode import FileKind, read_raster
from rotsig.data.formats.nifti import CT_SCALE_DESCRIPTION, VolumeCase, add_volume_slices
from rotsig.data.items import DatasetIndex, DatasetItem, Raster
from rotsig.errors import RotsigError, format_list

MISSING_MASK_REASON = "images without a mask"


class ImageFile(NamedTuple):
    """An image, stack or NIfTI case. Only a case has several `paths`, one volume per channel."""

    name: str
    paths: tuple[str, ...]
    mask_paths: tuple[str, ...] = ()
    frame_count: int = 1
    patient_hash: str | None = None
    study_hash: str | None = None


def attach_dicom_headers(
    image_files: Sequence[ImageFile], dataset_index: DatasetIndex
) -> list[ImageFile]:
    """Return `image_files` with `frame_count` and the hashes set from their DICOM headers.

    Files without frames are dropped and recorded as excluded in `dataset_index`.
    """
    parsed_files, errors = [], []
    for file in image_files:
        try:
            parsed_files.append(file._replace(**dicom.read_header(file.paths[0])._asdict()))
        except RotsigError as error:
            errors.append(f"{file.name}: {error}")
    if errors:
        raise RotsigError("Fix or remove these files:\n  " + format_list(errors, separator="\n  "))
    dataset_index.record_excluded(
        "DICOM files that hold no image",
        [file.name for file in parsed_files if not file.frame_count],
    )
    dataset_index.scale_description = f"8 bits as stored, or {CT_SCALE_DESCRIPTION}"
    return [file for file in parsed_files if file.frame_count]


def collect_header_groups(image_files: Sequence[ImageFile], is_dicom: bool) -> GroupEvidence:
    """Return the groups that DICOM headers declare: patients, or studies where they name none."""
    patients = [file.patient_hash for file in image_files]
    studies = [file.study_hash for file in image_files]
    # An ID that every file has, or that no two files share, says nothing about patients.
    are_informative = 1 < len(set(patients) - {None}) < sum(map(bool, patients))
    if are_informative and all(patients):
        return GroupEvidence({"the patients in the DICOM headers": patients}, is_complete=True)
    evidence = GroupEvidence(lacks_patients=is_dicom and len(set(patients)) < len(patients))
    if any(patients) and not all(patients):
        evidence.keys_by_source["the patients that only some DICOM headers name"] = patients
    if 1 < len(set(studies) - {None}) < sum(map(bool, studies)):
        source = "the studies in the DICOM headers, several of which may be one patient's"
        evidence.keys_by_source[source] = studies
    distinct_ids = set(zip(patients, studies, strict=True))
    evidence.is_one_study = len(distinct_ids) == 1 and any(distinct_ids.pop())
    return evidence


def attach_masks(
    image_files: Sequence[ImageFile],
    mask_names: Sequence[str],
    root: Path,
    kind: FileKind,
    error_message: str,
) -> list[ImageFile]:
    """Return `image_files`, each with the masks in `mask_names` that share its ID.

    `mask_names` are relative to `root`. Volumes that share a mask are merged as the channels of one
    case. Any other mask must match exactly one image, or RotsigError is raised with
    `error_message`.
    """
    files_by_name, masks_by_images = {file.name: file for file in image_files}, defaultdict(list)
    errors = []
    for mask, matches in match_masks_to_images(list(files_by_name), mask_names).items():
        is_one_case = kind == "volume" and len({name.rpartition("/")[0] for name in matches}) == 1
        if len(matches) == 1 or is_one_case:
            masks_by_images[tuple(matches)].append(f"{root}/{mask}")
        elif matches:
            errors.append(f"{mask}: matches several images ({format_list(matches, 3)})")
        else:
            errors.append(f"{mask}: a mask without an image")
    if errors:
        raise RotsigError(f"{error_message}\n  " + format_list(errors, separator="\n  "))
    for (first_name, *other_names), mask_paths in masks_by_images.items():
        if first_name in files_by_name:
            channel_paths = [
                path
                for name in other_names
                if name in files_by_name
                for path in files_by_name.pop(name).paths
            ]
            file = files_by_name[first_name]
            files_by_name[first_name] = file._replace(
                paths=(*file.paths, *channel_paths), mask_paths=(*file.mask_paths, *mask_paths)
            )
    return list(files_by_name.values())


def exclude_unmasked_files(
    image_files: list[ImageFile], dataset_index: DatasetIndex
) -> list[ImageFile]:
    """Return the files that have a mask, or all if none has. Record the rest as excluded."""
    if not any(file.mask_paths for file in image_files):
        return image_files
    dataset_index.record_excluded(
        MISSING_MASK_REASON, [file.name for file in image_files if not file.mask_paths]
    )
    return [file for file in image_files if file.mask_paths]


def add_image_files(
    dataset_index: DatasetIndex,
    image_files: Sequence[ImageFile],
    item_metadata: Sequence[ItemMetadata],
    kind: FileKind,
) -> DatasetIndex:
    """Append one item per image, frame or slice to `dataset_index`, and return it.

    `item_metadata` has one entry per file. If there are several files, a stack without a group
    becomes its own group.
    """
    if kind == "volume":
        cases = [
            VolumeCase(
                file.name, (*map(Path, file.paths),), (*map(Path, file.mask_paths),), *metadata
            )
            for file, metadata in zip(image_files, item_metadata, strict=True)
        ]
        return add_volume_slices(dataset_index, cases)
    # Opening every TIFF is slow, so do that only if a small sample contains a stack.
    sample_paths = (file.paths[0] for file in image_files[:: max(1, len(image_files) // 8)])
    has_stacks = any(
        _create_slice_loaders(path, bool(dataset_index.bands)) for path in sample_paths
    )
    for file, metadata in zip(image_files, item_metadata, strict=True):
        slice_loaders: list[Callable[[], Raster]] = []
        if file.frame_count > 1:
            slice_loaders = [
                partial(dicom.read_frame, file.paths[0], index) for index in range(file.frame_count)
            ]
        elif has_stacks:
            slice_loaders = _create_slice_loaders(file.paths[0], bool(dataset_index.bands))
        if not slice_loaders:
            mask_loaders = tuple(partial(read_raster, path) for path in file.mask_paths)
            dataset_index.items.append(
                DatasetItem(file.name, partial(read_raster, file.paths[0]), mask_loaders, *metadata)
            )
            continue
        mask_stacks = [_create_slice_loaders(path, False) for path in file.mask_paths]
        if any(len(mask_stack) != len(slice_loaders) for mask_stack in mask_stacks):
            raise RotsigError(
                f"{file.name} has {len(slice_loaders)} slices, but its mask has a different "
                "number. Save the mask as a TIFF stack with one slice per image slice."
            )
        if len(image_files) > 1 and not metadata.group:
            metadata, dataset_index.group_source = metadata._replace(group=file.name), "the stacks"
        dataset_index.items += [
            DatasetItem(f"{file.name} slice {index}", load_image, tuple(mask_loaders), *metadata)
            for index, (load_image, *mask_loaders) in enumerate(
                zip(slice_loaders, *mask_stacks, strict=True)
            )
        ]
    return dataset_index


def _create_slice_loaders(path: str, pages_are_bands: bool) -> list[Callable[[], Raster]]:
    """Return one loader per slice if `path` is a TIFF stack, and otherwise an empty list."""
    return (
        tiff.create_slice_loaders(path, pages_are_bands)
        if path.lower().endswith(tiff.EXTENSIONS)
        else []
    )
