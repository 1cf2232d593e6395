"""MetaImage: `.mha`, and `.mhd` beside its data file."""

from pathlib import Path
from typing import IO

import numpy as np
from isal import isal_zlib

from finevox.errors import InputError
from finevox.geometry import Array
from finevox.io import note
from finevox.io.limits import check_shape
from finevox.io.options import LPS_TO_RAS
from finevox.io.tree import Node, locate
from finevox.io.voxels import InflateError, read_voxels, storable
from finevox.volume import Source, Volume

# MetaIO's "long" has four bytes on every platform.
_TYPES = {
    "MET_CHAR": "i1",
    "MET_UCHAR": "u1",
    "MET_SHORT": "i2",
    "MET_USHORT": "u2",
    "MET_INT": "i4",
    "MET_UINT": "u4",
    "MET_LONG": "i4",
    "MET_ULONG": "u4",
    "MET_LONG_LONG": "i8",
    "MET_ULONG_LONG": "u8",
    "MET_FLOAT": "f4",
    "MET_DOUBLE": "f8",
}
_FAULTS = (KeyError, ValueError, EOFError, InflateError)


def read(node: Node) -> Volume:
    path = node.path
    with node.open() as file:
        try:
            header = _read_header(file)
            if header["ndims"] != "3":
                raise InputError(f"{path}: has {header['ndims']} dimensions, expected 3.")
            shape = (
                int(header.get("elementnumberofchannels", 1)),
                *map(int, header["dimsize"].split()),
            )
            check_shape(path, shape)
            files: tuple[Path, ...] = ()
            if header["elementdatafile"].upper() == "LOCAL":
                array = _read_array(file, header, shape)
            else:
                files = (path.parent / header["elementdatafile"],)
                with locate(files[0]).open() as data:
                    array = _read_array(data, header, shape)
            affine = _affine(header)
        except _FAULTS as error:
            raise InputError(f"{path}: is incomplete or no MetaImage file ({error!r}).") from error
    array = array[0] if len(array) == 1 else np.moveaxis(array, 0, 3)
    known = note.read_note(header.get(note.KEY), path, shape[0])
    return Volume(array, affine, source=Source(path, "metaimage", files=files), **known)


def write(volume: Volume, path: Path) -> None:
    array, affine = storable(volume.array), LPS_TO_RAS @ volume.affine
    stored = np.moveaxis(array, 3, 0) if array.ndim == 4 else array
    voxels = isal_zlib.compress(np.ascontiguousarray(stored.T).data, 1)
    header = {
        "ObjectType": "Image",
        "NDims": 3,
        "BinaryData": True,
        "BinaryDataByteOrderMSB": False,
        "CompressedData": True,
        "CompressedDataSize": len(voxels),
        "TransformMatrix": _text((affine[:3, :3] / volume.spacing_mm).T),
        "Offset": _text(affine[:3, 3]),
        "ElementSpacing": _text(np.array(volume.spacing_mm)),
        note.KEY: note.write_note(volume),
        "DimSize": _text(np.array(volume.grid.shape)),
        "ElementNumberOfChannels": volume.channels,
        "ElementType": next(name for name, code in _TYPES.items() if array.dtype == code),
        "ElementDataFile": "LOCAL",
    }
    text = "".join(f"{key} = {value}\n" for key, value in header.items() if value is not None)
    path.write_bytes(text.encode() + voxels)


class _Inflating:
    """A zlib or gzip stream, as MetaIO takes either. Neither library has a reader for zlib."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file, self.inflater = file, isal_zlib.decompressobj(47)

    def readinto(self, buffer: memoryview) -> int:
        while True:
            packed = self.inflater.unconsumed_tail or self.file.read(len(buffer) // 4 + 1024)
            voxels = self.inflater.decompress(packed, len(buffer))
            if voxels or not packed or self.inflater.eof:
                buffer[: len(voxels)] = voxels
                return len(voxels)


def _read_header(file: IO[bytes]) -> dict[str, str]:
    header: dict[str, str] = {}
    while "elementdatafile" not in header and (line := file.readline(1 << 16)):
        key, _, value = line.decode().partition("=")
        header[key.strip().lower()] = value.strip()
    return header


def _read_array(file: IO[bytes], header: dict[str, str], shape: tuple[int, ...]) -> Array:
    flags = {key for key, value in header.items() if value.lower() == "true"}
    order = ">" if flags & {"binarydatabyteordermsb", "elementbyteordermsb"} else "<"
    dtype = np.dtype(order + _TYPES[header["elementtype"]])
    size = int(np.prod(shape)) * dtype.itemsize
    if header.get("binarydata", "true").lower() != "true":
        raise ValueError("its voxels are text")
    if skipped := int(header.get("headersize", 0)):
        file.seek(*((-size, 2) if skipped < 0 else (skipped, 0)))
    if "compresseddata" in flags:
        array = read_voxels(stream := _Inflating(file), shape, dtype)
        stream.readinto(memoryview(bytearray(1)))  # Reaching the end checks the checksum.
        return array
    return read_voxels(file, shape, dtype)


def _affine(header: dict[str, str]) -> Array:
    def numbers(keys: tuple[str, ...], default: str) -> Array:
        return np.array(next((header[k] for k in keys if k in header), default).split(), float)

    directions = numbers(("transformmatrix", "orientation", "rotation"), "1 0 0 0 1 0 0 0 1")
    affine = np.eye(4)
    affine[:3, :3] = directions.reshape(3, 3).T * numbers(
        ("elementspacing", "elementsize"), "1 1 1"
    )
    affine[:3, 3] = numbers(("offset", "position", "origin"), "0 0 0")
    return LPS_TO_RAS @ affine


def _text(numbers: Array) -> str:
    return " ".join(map(repr, numbers.ravel().tolist()))
