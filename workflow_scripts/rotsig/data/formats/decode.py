"""File type detection, and decoding of any supported 2D image file to a raster."""

from pathlib import Path
from typing import BinaryIO, Literal

import numpy as np
from PIL import ExifTags, Image, UnidentifiedImageError
from PIL.PngImagePlugin import PngImageFile

from rotsig.data.formats import dicom, tiff
from rotsig.data.items import MAX_PIXELS, TOO_LARGE_MESSAGE, Raster
from rotsig.data.scan import is_document, split_extension
from rotsig.errors import RotsigError

# "picture" is any format that Pillow or tifffile decodes, and "volume" is NIfTI.
FileKind = Literal["picture", "dicom", "volume"]

PILLOW_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "PPM", "GIF", "WEBP", "JPEG2000", "AVIF", "DIB")
_KIND_BY_EXTENSION: dict[str, FileKind] = {
    **{
        extension: "picture"
        for extension, format_name in Image.registered_extensions().items()
        if format_name in PILLOW_FORMATS
    },
    # Pillow cannot decode these. Listing them causes an error instead of silently skipped data.
    **dict.fromkeys([".heic", ".heif", ".jxl"], "picture"),
    **dict.fromkeys(dicom.EXTENSIONS, "dicom"),
    **dict.fromkeys([".nii", ".nii.gz"], "volume"),
}
_MAGIC_BYTE_COUNT = 132  # DICOM's magic number follows a 128-byte preamble.


def detect_file_kind(root: Path, name: str) -> FileKind | None:
    """Return the kind of the file `root / name`, or None if it is not an image.

    A known image extension determines the kind; otherwise, the content does.
    """
    if kind := _KIND_BY_EXTENSION.get(split_extension(name)[1]):
        return kind
    if is_document(name):
        return None
    try:
        with (root / name).open("rb") as file:
            if dicom.is_dicom(leading_bytes := file.read(_MAGIC_BYTE_COUNT)):
                return "dicom"
            if not tiff.is_tiff(leading_bytes):
                Image.open(file, formats=PILLOW_FORMATS)
    except Image.DecompressionBombError:
        pass
    except (OSError, ValueError):
        return None
    return "picture"


def read_raster(path: str, draft_size: int = 0) -> Raster:
    """Decode a 2D image file. Raises RotsigError if it is unreadable or too large.

    If `draft_size` is nonzero, a JPEG may be downscaled to no less than that many pixels per side.
    """
    try:
        with open(path, "rb") as file:  # noqa: PTH123 - pathlib is slow on 100,000 paths
            leading_bytes = file.read(_MAGIC_BYTE_COUNT)
            file.seek(0)
            if dicom.is_dicom(leading_bytes) or path.lower().endswith(dicom.EXTENSIONS):
                return dicom.read_frame(path)
            if tiff.is_tiff(leading_bytes) and (raster := tiff.read_tiff(file)):
                return raster
            return _decode_with_pillow(file, draft_size)
    except Image.DecompressionBombError:
        raise RotsigError(TOO_LARGE_MESSAGE) from None
    except UnidentifiedImageError:
        raise RotsigError("is not a readable image; save it as PNG") from None
    except (OSError, ValueError, SyntaxError, RuntimeError) as error:
        raise RotsigError(f"is damaged or truncated ({error})") from error


def _decode_with_pillow(file: BinaryIO, draft_size: int) -> Raster:
    """Decode `file`, keeping its bit depth and palette indices. See `read_raster`."""
    image: Image.Image = Image.open(file, formats=PILLOW_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise RotsigError(TOO_LARGE_MESSAGE)
    if draft_size:
        image.draft(None, (draft_size, draft_size))
    is_16_bit_png = isinstance(image, PngImageFile) and ";16" in str(image.tile[0].args)
    image.load()  # For a TIFF, this applies the orientation tag and removes it.
    orientation = image.getexif().get(ExifTags.Base.Orientation, 1)
    if is_16_bit_png and image.mode in {"RGB", "RGBA"}:
        import imagecodecs

        # Pillow keeps only the high byte of 16-bit color, which makes 12-bit data nearly black.
        file.seek(0)
        values = imagecodecs.png_decode(file.read())
        return Raster(values, orientation, has_alpha=values.shape[2] in {2, 4})
    is_lossy = image.format == "JPEG"
    palette_indices = np.asarray(image) if image.mode == "P" else None
    if not image.mode.startswith(("I", "F")):
        mode = "RGBA" if image.has_transparency_data else "L" if image.mode in "1L" else "RGB"
        image = image if image.mode == mode else image.convert(mode)
    values = np.atleast_3d(np.asarray(image))
    return Raster(
        values,
        orientation,
        has_alpha=image.mode == "RGBA",
        is_lossy=is_lossy,
        palette_indices=palette_indices,
    )
