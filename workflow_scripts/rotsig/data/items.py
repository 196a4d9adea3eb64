"""The types that every reader returns: an index of images that are decoded on demand."""

from collections.abc import Callable
from dataclasses import dataclass, field

from numpy.typing import NDArray

from rotsig.data.intensity import IntensityRange
from rotsig.errors import RotsigError

MAX_PIXELS = 80_000_000
MAX_VOXELS = 1_000_000_000
MAX_CHANNELS = 4
TOO_LARGE_MESSAGE = f"has over {MAX_PIXELS:,} pixels; scale it down or cut it into tiles"

SPLIT_NAMES = ("train", "val", "test")
SPLIT_ALIASES = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["val", "valid", "validation", "validate", "dev", "eval"], "val"),
    **dict.fromkeys(["test", "testing", "t10k", "evaluation", "holdout"], "test"),
}


@dataclass(frozen=True, slots=True)
class Raster:
    """The pixel values of an image or mask as its file stores them, with the file's metadata.

    Attributes:
        values: Array of shape (height, width, bands).
        orientation: The EXIF orientation tag.
        pixel_aspect_ratio: A pixel's height divided by its width.
        has_alpha: Whether the last band is tagged as transparency.
        nodata: The value that marks missing pixels.
        allow_rescaling: Whether this mask may be a scaled copy, smaller or larger than its image.
        is_inverted: Whether the minimum value is white.
        is_lossy: Whether the file uses lossy compression.
        palette_indices: For a palette image, each pixel's index; `values` then holds the colors.
        intensity_range: The range of the whole source, if the reader has read all of it.
    """

    values: NDArray
    orientation: int = 1
    pixel_aspect_ratio: float = 1.0
    has_alpha: bool = False
    nodata: float | None = None
    allow_rescaling: bool = False
    is_inverted: bool = False
    is_lossy: bool = False
    palette_indices: NDArray | None = None
    intensity_range: IntensityRange | None = None


@dataclass(frozen=True, slots=True)
class DatasetItem:
    """One image of a dataset, not yet decoded.

    Attributes:
        mask_loaders: One function per mask. The item's foreground is the union of the masks.
        group: The patient or case. All images of a group are assigned to the same split.
        split: The source's official split, one of `SPLIT_NAMES`.
    """

    name: str
    load_image: Callable[[], Raster]
    mask_loaders: tuple[Callable[[], Raster], ...] = ()
    label: str | None = None
    group: str | None = None
    split: str | None = None


@dataclass
class DatasetIndex:
    """The images of a source, with the metadata that preprocessing and the summary need.

    Attributes:
        excluded: The names of everything else in the source, keyed by the reason for exclusion.
        label_source: Where the labels come from, as the summary prints it.
        group_source: Where the groups come from, as the summary prints it.
        group_question: The error to raise unless the items' groups, which come from an uncertain
            ID, turn out to be copies of one image each.
        is_public: Whether the source is a catalog entry.
        citation: The citation of a public dataset.
        scale_description: How the reader obtained its 8-bit values.
        foreground_ids: The `foreground` setting, unless the reader has already applied it.
        bands: The `bands` setting, unless the reader has already applied it.
    """

    items: list[DatasetItem] = field(default_factory=list)
    excluded: dict[str, list[str]] = field(default_factory=dict)
    label_source: str = ""
    group_source: str = ""
    group_question: str = ""
    is_public: bool = False
    citation: str = ""
    scale_description: str = "8 bits, as stored"
    foreground_ids: tuple[int, ...] = ()
    bands: tuple[int, ...] = ()

    def record_excluded(self, reason: str, names: list[str]) -> None:
        """Add `names`, if there are any, to `excluded[reason]`."""
        if names:
            self.excluded.setdefault(reason, []).extend(names)


def resolve_band_indices(band_count: int, bands: tuple[int, ...]) -> list[int]:
    """Convert the 1-based `bands` to 0-based indices. Empty `bands` selects all `band_count` bands.

    Raises:
        RotsigError: If a band does not exist, or if `bands` is empty and `band_count` exceeds
            `MAX_CHANNELS`. The caller prefixes the message with the image's name.
    """
    if max(bands, default=0) > band_count:
        raise RotsigError(f"has {band_count} bands, but 'bands' asks for band {max(bands)}")
    if not bands and band_count > MAX_CHANNELS:
        raise RotsigError(
            f"has {band_count} bands; choose up to {MAX_CHANNELS} with 'bands', as in --bands 3 2 1"
        )
    return [band - 1 for band in bands] or list(range(band_count))
