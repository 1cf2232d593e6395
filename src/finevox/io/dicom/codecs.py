"""imagecodecs as a pydicom decoder plug-in, for the JPEG family."""

from typing import Any

from pydicom import uid
from pydicom.pixels.decoders.base import get_decoder

PLUGIN = "finevox"
_DECODERS = {
    uid.JPEGBaseline8Bit: "jpeg8_decode",
    uid.JPEGExtended12Bit: "jpeg8_decode",
    uid.JPEGLossless: "jpeg8_decode",
    uid.JPEGLosslessSV1: "jpeg8_decode",
    uid.JPEGLSLossless: "jpegls_decode",
    uid.JPEGLSNearLossless: "jpegls_decode",
    uid.JPEG2000Lossless: "jpeg2k_decode",
    uid.JPEG2000: "jpeg2k_decode",
    uid.HTJ2KLossless: "jpeg2k_decode",
    uid.HTJ2KLosslessRPCL: "jpeg2k_decode",
    uid.HTJ2K: "jpeg2k_decode",
}


def plugin_for(syntax: uid.UID) -> str:
    """The plug-in to ask pydicom for; "" lets it choose among its own."""
    return PLUGIN if syntax in _DECODERS else ""


def register() -> None:
    for syntax in _DECODERS:
        get_decoder(syntax).add_plugin(PLUGIN, (__name__, "decode_frame"))


def is_available(syntax: uid.UID) -> bool:
    return syntax in _DECODERS


def decode_frame(source: bytes, runner: Any) -> bytes:
    """pydicom corrects the sign and the unused bits afterwards."""
    import imagecodecs

    pixels = getattr(imagecodecs, _DECODERS[runner.transfer_syntax])(source)
    return pixels.astype(f"<{pixels.dtype.kind}{runner.bits_allocated // 8}", copy=False).tobytes()
