"""A pydicom plugin for the lossless and 12-bit JPEG that scanners export and Pillow cannot decode.

pydicom's plugin interface requires the names `DECODER_DEPENDENCIES` and `is_available`.
"""

from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING

import imagecodecs
from numpy.typing import NDArray
from pydicom import uid
from pydicom.pixels import get_decoder

if TYPE_CHECKING:
    from pydicom.pixels.decoders.base import DecodeRunner

_DECODERS: dict[str, Callable[[bytes], NDArray]] = {
    uid.JPEGExtended12Bit: imagecodecs.jpeg8_decode,
    uid.JPEGLossless: imagecodecs.jpeg8_decode,
    uid.JPEGLosslessSV1: imagecodecs.jpeg8_decode,
    uid.JPEGLSLossless: imagecodecs.jpegls_decode,
    uid.JPEGLSNearLossless: imagecodecs.jpegls_decode,
}
DECODER_DEPENDENCIES = dict.fromkeys(_DECODERS, ("imagecodecs",))


def is_available(syntax: str) -> bool:
    """Return whether this plugin decodes the transfer syntax with the UID `syntax`."""
    return syntax in _DECODERS


def decode_frame(frame: bytes, runner: "DecodeRunner") -> bytes:
    """Decompress `frame` to interleaved pixel bytes, and record their layout in `runner`."""
    values = _DECODERS[runner.transfer_syntax](frame)
    runner.set_option("bits_allocated", 8 * values.itemsize)
    runner.set_option("planar_configuration", 0)
    return values.tobytes()


def register_plugin() -> None:
    """Add this module to pydicom's decoders for each supported transfer syntax."""
    for syntax in _DECODERS:
        with suppress(ValueError):  # Another thread has already registered it.
            get_decoder(syntax).add_plugin("imagecodecs", (__name__, "decode_frame"))
