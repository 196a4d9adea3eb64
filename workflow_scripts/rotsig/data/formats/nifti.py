"""A NIfTI reader that yields axial slices, with the modalities of a case as channels."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, cast
from zlib import error as ZlibError

import numpy as np
from numpy.typing import NDArray

from rotsig.data.intensity import AIR_HOUNSFIELD_RANGE, rescale_to_uint8
from rotsig.data.items import MAX_VOXELS, DatasetIndex, DatasetItem, Raster, resolve_band_indices
from rotsig.data.masks import compute_foreground_mask
from rotsig.data.parallel import CachedLoader, map_in_threads
from rotsig.data.scan import split_extension
from rotsig.errors import RotsigError, format_list

if TYPE_CHECKING:
    from nibabel import Nifti1Image
    from nibabel.arrayproxy import ArrayProxy

CT_WINDOW_HOUNSFIELD = -1000, 1000  # from air to dense bone
CT_SCALE_DESCRIPTION = "CT, where {} Hounsfield units are black and {} white".format(
    *CT_WINDOW_HOUNSFIELD
)
_MODALITY_SUFFIX_PATTERN = re.compile(
    r"(^|[-_/])(flair|t1|t1ce|t1gd|t2|t1c|t1n|t2f|t2w|t1w|000\d)$", re.I
)


@dataclass(frozen=True)
class VolumeCase:
    """One case's aligned volumes. `scan_paths` are its channels; `group` defaults to `name`."""

    name: str
    scan_paths: tuple[Path, ...]
    mask_paths: tuple[Path, ...] = ()
    label: str | None = None
    group: str | None = None
    split: str | None = None


def apply_ct_window(hounsfield: NDArray) -> NDArray[np.uint8]:
    """Map the range `CT_WINDOW_HOUNSFIELD` to 0-255, clipping values outside it."""
    return rescale_to_uint8(hounsfield, *CT_WINDOW_HOUNSFIELD)


def get_case_name(file_name: str) -> str:
    """Return `file_name` without its modality: x_t1.nii.gz and x_flair.nii.gz become x.nii."""
    stem = split_extension(file_name)[0]
    match = _MODALITY_SUFFIX_PATTERN.search(stem)
    # A number is a channel only after another, as in case_001_0000. In case_0001, it is the case.
    if not match or (match[2].isdigit() and not stem[: match.start()][-1:].isdigit()):
        return f"{stem}.nii"
    return f"{stem[: match.start()]}{'/scan' * (match[1] in '/')}.nii"


def add_volume_slices(dataset_index: DatasetIndex, cases: Sequence[VolumeCase]) -> DatasetIndex:
    """Append the non-empty axial slices of `cases` to `dataset_index`, and return it.

    With masks, a slice is non-empty if it contains foreground. This reader applies
    `dataset_index.bands` itself, and clears it.
    """
    scan_counts = {len(case.scan_paths) for case in cases}
    if len(scan_counts) > 1:
        incomplete_names = [case.name for case in cases if len(case.scan_paths) < max(scan_counts)]
        raise RotsigError(
            f"Some cases have {max(scan_counts)} scans, but these have fewer: "
            f"{format_list(incomplete_names)}. Add the missing scans, or remove these cases."
        )
    slice_indices_per_case = list(
        map_in_threads(
            partial(_find_nonempty_slices, foreground_ids=dataset_index.foreground_ids), cases
        )
    )
    if not any(slice_indices_per_case):
        expected_content = (
            f"the 'foreground' IDs {format_list(dataset_index.foreground_ids)}"
            if dataset_index.foreground_ids
            else "anything but background"
        )
        raise RotsigError(
            f"No slice of any {'mask' if cases[0].mask_paths else 'volume'} contains "
            f"{expected_content}."
        )
    empty_names = [
        case.name
        for case, indices in zip(cases, slice_indices_per_case, strict=True)
        if not indices
    ]
    dataset_index.record_excluded("cases with nothing in any slice", empty_names)
    ct_channels, bands = _detect_ct_channels(cases), dataset_index.bands
    for case, indices in zip(cases, slice_indices_per_case, strict=True):
        load_case = CachedLoader(partial(_decode_case, case, ct_channels, bands))
        dataset_index.items += [
            DatasetItem(
                f"{case.name} slice {index}",
                partial(_read_slice, load_case, 0, index),
                tuple(
                    partial(_read_slice, load_case, 1 + mask_index, index)
                    for mask_index in range(len(case.mask_paths))
                ),
                case.label,
                case.group or case.name,
                case.split,
            )
            for index in indices
        ]
    dataset_index.bands, dataset_index.group_source = (), dataset_index.group_source or "the cases"
    dataset_index.scale_description = (
        CT_SCALE_DESCRIPTION
        if ct_channels
        else "each volume from its 0.5th to its 99.5th percentile"
    )
    return dataset_index


def read_densest_slice(path: Path) -> Raster:
    """Return the axial slice of the first channel that has the most nonzero voxels."""
    volume = _load_volume(path)[..., :1]
    return Raster(volume[np.count_nonzero(volume, axis=(1, 2, 3)).argmax()])


def _find_nonempty_slices(case: VolumeCase, foreground_ids: tuple[int, ...]) -> list[int]:
    """Return the indices of the slices with foreground, after checking the volumes' alignment.

    Without masks, foreground is any voxel of the first scan that exceeds its minimum.
    """
    _check_alignment([*case.scan_paths, *case.mask_paths])
    if case.mask_paths:
        masks = [
            compute_foreground_mask(_load_label_ids(path), foreground_ids)
            for path in case.mask_paths
        ]
    else:
        masks = [(volume := _load_volume(case.scan_paths[0])) > volume.min()]
    return np.flatnonzero(np.any([mask.any(axis=(1, 2, 3)) for mask in masks], axis=0)).tolist()


def _read_slice(
    load_case: CachedLoader[tuple[list[NDArray], float]], volume_index: int, slice_index: int
) -> Raster:
    """Return a slice of the image (`volume_index` 0) or of mask `volume_index - 1`."""
    volumes, aspect_ratio = load_case()
    return Raster(volumes[volume_index][slice_index], pixel_aspect_ratio=aspect_ratio)


def _decode_case(
    case: VolumeCase, ct_channels: set[int], bands: tuple[int, ...]
) -> tuple[list[NDArray], float]:
    """Return ([image, *masks], pixel aspect ratio); the image has the selected `bands` as uint8."""
    channels = _load_channels(case)
    scaled_channels = [
        apply_ct_window(channels[index])
        if index in ct_channels
        else _rescale_by_percentiles(channels[index])
        for index in resolve_band_indices(len(channels), bands)
    ]
    x_spacing, y_spacing, _ = np.linalg.norm(_read_geometry(case.scan_paths[0])[1][:3, :3], axis=0)
    volumes = [np.stack(scaled_channels, axis=3), *map(_load_label_ids, case.mask_paths)]
    return volumes, float(y_spacing / x_spacing)


def _load_channels(case: VolumeCase) -> list[NDArray]:
    """Return every channel of every scan, each as (slices, rows, columns)."""
    return [
        channel for path in case.scan_paths for channel in np.moveaxis(_load_volume(path), 3, 0)
    ]


def _load_label_ids(path: Path) -> NDArray:
    """Return a mask volume as integers, reduced to one channel by the maximum."""
    volume = _load_volume(path).max(axis=3, keepdims=True)
    return volume.round().astype(np.int32) if volume.dtype.kind == "f" else volume


def _detect_ct_channels(cases: Sequence[VolumeCase]) -> set[int]:
    """Return the indices of the channels that contain air in Hounsfield units.

    The entire first case is checked, and the first slice of every case.
    """

    def read_first_slice(case: VolumeCase) -> list[NDArray]:
        planes = []
        for path in case.scan_paths:
            with _open_nifti(path) as image:
                planes += list(np.moveaxis(np.atleast_3d(image.dataobj[:, :, 0]), 2, 0))
        return planes

    def find_channels_with_air(channels: list[NDArray]) -> set[int]:
        low, high = AIR_HOUNSFIELD_RANGE
        air_counts = (((channel >= low) & (channel <= high)).sum() for channel in channels)
        valid_counts = ((channel >= low).sum() for channel in channels)
        return {
            index
            for index, (air_count, valid_count) in enumerate(
                zip(air_counts, valid_counts, strict=True)
            )
            if air_count > 0.05 * valid_count
        }

    indices_per_case = map_in_threads(
        lambda case: find_channels_with_air(read_first_slice(case)), cases
    )
    return find_channels_with_air(_load_channels(cases[0])).union(*indices_per_case)


def _rescale_by_percentiles(volume: NDArray) -> NDArray[np.uint8]:
    """Map the 0.5th percentile to 0, and the 99.5th percentile of the voxels above it to 255.

    MRI has no absolute intensity scale, so each volume is scaled separately.
    """
    low = float(np.percentile(volume, 0.5))
    tissue = volume[volume > low]
    return rescale_to_uint8(volume, low, float(np.percentile(tissue, 99.5)) if tissue.size else low)


def _check_alignment(paths: Sequence[Path]) -> None:
    """Raise RotsigError unless all headers describe the same grid, to within half a voxel."""
    shape, affine, axis_codes = _read_geometry(paths[0])
    corners = np.array([[0, 0, 0, 1], *np.c_[np.diag(shape), np.ones(3)]]).T
    voxel_size = np.linalg.norm(affine[:3, :3], axis=0).min()
    for path in paths[1:]:
        other_shape, other_affine, other_codes = _read_geometry(path)
        if other_shape != shape:
            raise RotsigError(f"{paths[0]} has {shape} voxels, but {path} has {other_shape}.")
        # For a volume saved without geometry, only the axis codes can be compared.
        has_no_geometry = other_codes == axis_codes and np.allclose(other_affine, np.eye(4))
        if not has_no_geometry and np.abs((affine - other_affine) @ corners).max() > voxel_size / 2:
            mismatch = (
                f"axes {axis_codes} and {other_codes}"
                if axis_codes != other_codes
                else "spacing or origin"
            )
            raise RotsigError(
                f"The NIfTI headers of {paths[0]} and {path} disagree ({mismatch}), so the volumes "
                "cannot be aligned. If they share a voxel grid, save the second with the affine "
                "of the first; otherwise, resample it."
            )


def _read_geometry(path: Path) -> tuple[tuple[int, ...], NDArray, str]:
    """Return the shape and affine in RAS orientation, and the stored axis codes, such as 'LPS'."""
    from nibabel import orientations

    with _open_nifti(path) as image:
        orientation = orientations.io_orientation(image.affine)
        if np.isnan(orientation).any():
            raise ValueError("its affine has a voxel size of zero")
        shape = tuple(image.shape[axis] for axis in orientation[:, 0].argsort())
        affine = image.affine @ orientations.inv_ornt_aff(orientation, image.shape)
        return shape, affine, "".join(orientations.ornt2axcodes(orientation))


def _load_volume(path: Path) -> NDArray:
    """Return (slices, rows, columns, channels), anterior at the top for any stored orientation."""
    import nibabel

    with _open_nifti(path) as image:
        volume = np.nan_to_num(np.asarray(nibabel.as_closest_canonical(image).dataobj))
    return volume.reshape(*volume.shape[:3], -1).transpose(2, 1, 0, 3)[:, ::-1, ::-1]


@contextmanager
def _open_nifti(path: Path) -> Iterator["Nifti1Image"]:
    """Yield a validated 3D or 4D image, and convert read errors in the block to RotsigError."""
    import nibabel
    from nibabel.filebasedimages import ImageFileError

    try:
        image = cast("Nifti1Image", nibabel.load(path))
        if image.ndim == 2:
            proxy = cast("ArrayProxy", image.dataobj)
            image = nibabel.Nifti1Image(proxy.reshape((*image.shape, 1)), image.affine)
        is_real = image.get_data_dtype().kind in "biuf"
        if (
            not is_real
            or image.ndim not in {3, 4}
            or np.prod(image.shape, dtype=float) > MAX_VOXELS
        ):
            raise RotsigError(
                f"{path} has shape {image.shape}. Expected real numbers on 3 axes, or on 4 with "
                f"channels, and at most {MAX_VOXELS:,} voxels."
            )
        yield image
    except (OSError, EOFError, ValueError, ZlibError, ImageFileError) as error:
        raise RotsigError(f"{path} is not a valid NIfTI file: {error}") from error
