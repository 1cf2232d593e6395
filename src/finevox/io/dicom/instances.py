"""Single DICOM files: their headers, and their stored pixels."""

import struct
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cache, cached_property
from io import BytesIO
from typing import IO

import numpy as np
import pydicom
from pydicom import Dataset, uid
from pydicom.datadict import dictionary_VR
from pydicom.dataelem import RawDataElement
from pydicom.errors import BytesLengthException, InvalidDicomError
from pydicom.pixels.decoders.base import get_decoder
from pydicom.tag import BaseTag, Tag

from finevox.errors import InputError
from finevox.geometry import Array
from finevox.io.dicom import codecs
from finevox.io.limits import check_shape
from finevox.io.tree import Node
from finevox.io.voxels import fill_from

_FAULTS = (
    InvalidDicomError,
    BytesLengthException,
    struct.error,
    AttributeError,
    EOFError,
    IndexError,
    KeyError,
    OSError,
    RuntimeError,
    StopIteration,
    TypeError,
    ValueError,
)
_PIXEL_DATA_TAG = b"\xe0\x7f\x10\x00"
_PIXEL_HEADER_BYTES = {uid.ImplicitVRLittleEndian: 8, uid.ExplicitVRLittleEndian: 12}

# Real files break pydicom's value rules all the time, and its warnings quote patients' data.
warnings.filterwarnings("ignore", module=r"pydicom\.(valuerep|charset|filereader|dataelem|misc)")


@contextmanager
def faults_named(name: object) -> Iterator[None]:
    """pydicom parses lazily, so a damaged file can fail wherever a value is first used."""
    try:
        yield
    except _FAULTS as error:
        raise InputError(f"{name}: is incomplete or damaged DICOM ({error}).") from error


@dataclass(frozen=True, eq=False)
class Instance:
    """A file's header, and where its pixels start.

    Attributes:
        content: The whole file, kept where reading it again would mean inflating it again.
    """

    node: Node
    header: Dataset
    syntax: uid.UID
    pixels_at: int
    content: bytes | None

    @classmethod
    def read(cls, node: Node, *, keep: bool = True) -> "Instance | None":
        """None if the file is not DICOM."""
        with node.open() as file:
            if not _starts_like_dicom(file):
                return None
            with faults_named(node.path):
                header = pydicom.dcmread(file, stop_before_pixels=True, force=True)
            syntax = header.file_meta.get("TransferSyntaxUID")
            if not syntax:
                syntax = header.file_meta.TransferSyntaxUID = _syntax_without_meta(header)
            content = file.getvalue() if keep and isinstance(file, BytesIO) else None
            return cls(node, header, syntax, file.tell(), content)

    def text(self, keyword: str) -> str:
        """An attribute as text, or "". Codes and UIDs skip pydicom's slow conversion."""
        element = self.header.get_item(tag_of(keyword))
        if isinstance(element, RawDataElement) and _is_ascii(keyword):
            return (element.value or b"").decode("ascii", "replace").strip(" \0")
        value = self.header.get(keyword)
        return "" if value is None else str(value)

    def short(self, keyword: str) -> int | None:
        """An unsigned short, such as Rows."""
        element = self.header.get_item(tag_of(keyword))
        if isinstance(element, RawDataElement) and element.length == 2 and element.value:
            return int.from_bytes(element.value, "little" if element.is_little_endian else "big")
        return self.header.get(keyword)

    def uids_in(self, keyword: str) -> set[str]:
        """All UIDs in a sequence, at any depth."""
        items = self.header.get(keyword) or ()
        return {str(each.value) for item in items for each in item.iterall() if each.VR == "UI"}

    @cached_property
    def shape(self) -> tuple[int, int, int]:
        """Frames, rows and columns."""
        frames = int(self.text("NumberOfFrames") or 1)
        return frames, self.short("Rows") or 0, self.short("Columns") or 0

    def read_pixels(self, out: Array | None = None) -> Array:
        """Stored values (frames, rows, columns), straight into `out` if its type is theirs."""
        with self._open() as file, faults_named(self.node.path):
            header, syntax, shape = self.header, self.syntax, self.shape
            check_shape(self.node.path, shape)
            file.seek(self.pixels_at)
            bits = self.short("BitsAllocated") or 0
            is_plain = syntax in _PIXEL_HEADER_BYTES and bits in (8, 16, 32)
            if not is_plain or file.read(_PIXEL_HEADER_BYTES[syntax])[:4] != _PIXEL_DATA_TAG:
                file.seek(0)
                whole = pydicom.dcmread(file, force=True)
                whole.file_meta = header.file_meta
                plugin = codecs.plugin_for(syntax)
                return get_decoder(syntax).as_array(whole, decoding_plugin=plugin)[0].reshape(shape)
            dtype = np.dtype(f"<{'i' if self.short('PixelRepresentation') else 'u'}{bits // 8}")
            fits = out is not None and out.itemsize == dtype.itemsize and out.dtype.kind != "f"
            pixels = out.view(dtype) if out is not None and fits else np.empty(shape, dtype)
            fill_from(file, pixels)
            if unused := bits - (self.short("BitsStored") or bits):
                # Shifting up and back clears overlay bits, and extends the sign.
                pixels <<= unused
                pixels >>= unused
            return pixels

    @contextmanager
    def _open(self) -> Iterator[IO[bytes]]:
        if self.content is None:
            with self.node.open() as file:
                yield file
        else:
            yield BytesIO(self.content)


def decimals(holder: Dataset, keyword: str) -> list[float]:
    """A decimal string's numbers, without the object that pydicom would make of each."""
    element = holder.get_item(tag_of(keyword))
    if element is None or element.value in (None, b"", ""):
        return []
    if isinstance(element.value, bytes):
        return [float(part) for part in element.value.strip(b" \0").split(b"\\") if part]
    return np.array(element.value, float).ravel().tolist()


@cache
def tag_of(keyword: str) -> BaseTag:
    return Tag(keyword)


@cache
def _is_ascii(keyword: str) -> bool:
    return dictionary_VR(keyword) in ("CS", "IS", "UI")


def _starts_like_dicom(file: IO[bytes]) -> bool:
    """With the standard's preamble, or without it and straight into group 2 or 8."""
    start = file.read(132)
    file.seek(0)
    return start[128:] == b"DICM" or (start[:2] in (b"\2\0", b"\x08\0") and start[3:4] == b"\0")


def _syntax_without_meta(header: Dataset) -> uid.UID:
    is_implicit, is_little = header.original_encoding
    if not is_little:
        return uid.ExplicitVRBigEndian
    return uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian


codecs.register()
