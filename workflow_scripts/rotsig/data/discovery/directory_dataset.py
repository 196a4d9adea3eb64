"""Indexing of an image directory: flat, by class, patient or split, with or without masks."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from functools import partial
from itertools import permutations
from pathlib import Path

from rotsig.data.discovery.grouping import infer_item_metadata
from rotsig.data.discovery.image_files import (
    ImageFile,
    add_image_files,
    attach_dicom_headers,
    attach_masks,
    collect_header_groups,
    exclude_unmasked_files,
)
from rotsig.data.discovery.mask_detection import separate_masks
from rotsig.data.discovery.mask_heuristics import (
    MASK_APPEARANCES,
    THUMBNAIL_SIZE_PIXELS,
    Appearance,
    classify_appearance,
)
from rotsig.data.formats.arrays import IDX_IMAGES_PATTERN, index_idx_files
from rotsig.data.formats.decode import FileKind, detect_file_kind, read_raster
from rotsig.data.formats.nifti import get_case_name, read_densest_slice
from rotsig.data.items import DatasetIndex
from rotsig.data.masks import decode_label_ids
from rotsig.data.scan import list_files, split_extension
from rotsig.errors import RotsigError, format_list
from rotsig.settings.sources import LocalSourceConfig

UNPAIRED_MASKS_MESSAGE = (
    "Cannot pair the masks with the images. A mask's file name must contain the ID of its image, "
    "as x_mask.png does for x.jpg."
)


def index_directory(
    config: LocalSourceConfig, dataset_index: DatasetIndex, excluded_paths: Collection[Path] = ()
) -> DatasetIndex:
    """Add the images under the directory `config.images` to `dataset_index`, and return it.

    Masks come from `config.masks`, or else are detected among the images. `excluded_paths` are not
    scanned. Raises RotsigError if there are no images or the layout is ambiguous.
    """
    root = config.images
    separate_mask_directory = (
        config.masks if config.masks and config.masks.resolve() != root.resolve() else None
    )
    names = list_files(root, [*excluded_paths, *filter(None, [separate_mask_directory])])
    if any(map(IDX_IMAGES_PATTERN.search, names)):
        return index_idx_files(root, dataset_index)
    file_kinds = {name: detect_file_kind(root, name) for name in names}
    has_volumes = "volume" in file_kinds.values()
    image_names = _select_readable_files(file_kinds, has_volumes, dataset_index)
    if not image_names:
        hint = "For an array file or a CSV listing, set 'images' to the file itself."
        contents = f"It contains {format_list(names, 5)}. {hint}" if names else "It is empty."
        raise RotsigError(f"There are no images in {root}. {contents}")
    image_names, mask_names = separate_masks(
        image_names,
        partial(classify_file_appearance, root, has_volumes),
        config.folders == "classes",
    )
    has_2d_images = any(kind in {"picture", "dicom"} for kind in file_kinds.values())
    if (
        has_volumes
        and has_2d_images
        and classify_file_appearance(root, has_volumes, image_names[0]) in MASK_APPEARANCES
    ):
        raise RotsigError(
            f"The NIfTI files, such as {image_names[0]}, look like masks, but the images are not "
            "NIfTI. Convert the images to NIfTI, so that they can be aligned with the masks."
        )

    kind: FileKind = "volume" if has_volumes else _get_common_kind(image_names, file_kinds)
    image_files = build_image_files(root, image_names, kind)
    if kind == "dicom":
        image_files = attach_dicom_headers(image_files, dataset_index)
    if separate_mask_directory:
        dataset_index.record_excluded("masks besides those that were named", mask_names)
        image_files = attach_masks_from_directory(
            image_files, separate_mask_directory, kind, dataset_index, [*excluded_paths, root]
        )
    elif mask_names:
        error_message = (
            f"{len(mask_names)} of the {len(image_names) + len(mask_names)} files look like masks. "
            f"{UNPAIRED_MASKS_MESSAGE} Specify the directories with --images and --masks or, if "
            "these files are not masks, use --folders classes or a CSV listing."
        )
        image_files = attach_masks(image_files, mask_names, root, kind, error_message)
        _reject_nested_masks(image_files, kind)
    elif config.masks:
        raise RotsigError(
            f"'masks' is {root}, but no file there is the mask of an image. Correct or remove it."
        )
    image_files = exclude_unmasked_files(image_files, dataset_index)
    # group_pattern may match a modality or an extension, so it needs the path, not the case name.
    paths = [file.paths[0].removeprefix(f"{root}/") for file in image_files]
    strict = has_volumes or bool(image_files[0].mask_paths)
    evidence = collect_header_groups(image_files, kind == "dicom")
    item_metadata = infer_item_metadata(paths, config, dataset_index, evidence, strict)
    return add_image_files(dataset_index, image_files, item_metadata, kind)


def classify_file_appearance(root: Path, is_volume: bool, name: str) -> Appearance:
    """Classify the file `root / name` by its pixels. For a volume, use its densest slice."""
    return classify_appearance(
        read_densest_slice(root / name)
        if is_volume
        else read_raster(f"{root}/{name}", THUMBNAIL_SIZE_PIXELS)
    )


def build_image_files(root: Path, names: Sequence[str], kind: FileKind) -> list[ImageFile]:
    """Return one ImageFile per name or, for volumes, one per case with all its modalities."""
    if kind != "volume":
        return [ImageFile(name, (f"{root}/{name}",)) for name in names]
    scans_by_case = defaultdict(list)
    for name in names:
        scans_by_case[get_case_name(name)].append(name)
    return [
        ImageFile(
            case_name,
            tuple(
                f"{root}/{name}"
                for name in sorted(scan_names, key=lambda name: split_extension(name.lower()))
            ),
        )
        for case_name, scan_names in scans_by_case.items()
    ]


def attach_masks_from_directory(
    image_files: list[ImageFile],
    mask_directory: Path,
    kind: FileKind,
    dataset_index: DatasetIndex,
    excluded_paths: Collection[Path],
) -> list[ImageFile]:
    """Return `image_files` with the matching masks under `mask_directory` attached."""
    if not mask_directory.is_dir():
        raise RotsigError(
            f"'masks' must be a directory for these images, but {mask_directory} is a file."
        )
    file_kinds = {
        name: detect_file_kind(mask_directory, name)
        for name in list_files(mask_directory, excluded_paths)
    }
    if not (mask_names := _select_readable_files(file_kinds, kind == "volume", dataset_index)):
        expected = "NIfTI volumes" if kind == "volume" else "image files"
        raise RotsigError(f"There are no masks in {mask_directory}. Expected {expected}.")
    return attach_masks(image_files, mask_names, mask_directory, kind, UNPAIRED_MASKS_MESSAGE)


def _select_readable_files(
    file_kinds: dict[str, FileKind | None], volumes_only: bool, dataset_index: DatasetIndex
) -> list[str]:
    """Return the volumes if `volumes_only`, or else the 2D images. Record the rest as excluded."""
    expected_kinds = {"volume"} if volumes_only else {"picture", "dicom"}
    excluded_names = [name for name, kind in file_kinds.items() if kind not in expected_kinds]
    dataset_index.record_excluded(
        f"files that are not {'NIfTI volumes' if volumes_only else 'images'}", excluded_names
    )
    return [name for name, kind in file_kinds.items() if kind in expected_kinds]


def _get_common_kind(
    image_names: Sequence[str], file_kinds: dict[str, FileKind | None]
) -> FileKind:
    """Return the kind of all `image_names`. Raises RotsigError if only some are DICOM."""
    example_by_kind = {file_kinds[name]: name for name in image_names}
    if len(example_by_kind) > 1:
        raise RotsigError(
            f"There are both DICOM files ({example_by_kind['dicom']}) and other image files "
            f"({example_by_kind['picture']}), which may be copies of them. Set 'images' to a "
            "directory with only one kind."
        )
    return "dicom" if "dicom" in example_by_kind else "picture"


def _reject_nested_masks(image_files: Sequence[ImageFile], kind: FileKind) -> None:
    """Raise RotsigError if a mask lies inside a much larger mask of the same 2D image.

    Masks from several directories are merged, which is correct for parts or repeated annotations of
    one object. Nested masks, such as vessels inside a field of view, annotate different objects.
    Only the first image with masks in several directories is checked.
    """
    candidates = (
        file for file in image_files if len({Path(mask).parent for mask in file.mask_paths}) > 1
    )
    if kind == "volume" or not (image_file := next(candidates, None)):
        return
    masks = {path: decode_label_ids(read_raster(path)) > 0 for path in image_file.mask_paths}
    for (inner_path, inner), (outer_path, outer) in permutations(masks.items(), 2):
        is_nested = inner.shape == outer.shape and (inner & outer).sum() > 0.9 * inner.sum()
        if is_nested and inner.sum() < outer.sum() / 2:
            raise RotsigError(
                f"There are two kinds of mask, in {Path(inner_path).parent} and in "
                f"{Path(outer_path).parent}. Name one with --masks."
            )
