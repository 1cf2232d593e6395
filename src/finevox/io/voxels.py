"""Arrays to and from streams of bytes, first axis fastest, with no copy on the way."""

from collections.abc import Sequence
from typing import IO, Any

import numpy as np
from isal import igzip_threaded, isal_zlib

from finevox.geometry import Array
from finevox.parallel import cores

_CHUNK_BYTES = 1 << 20
InflateError: type[Exception] = isal_zlib.error  # type: ignore[assignment]  # Its stub is wrong.


def read_voxels(stream: Any, shape: Sequence[int], dtype: np.dtype[Any]) -> Array:
    array = np.empty(shape, dtype, order="F")
    fill_from(stream, array.T)
    return array.astype(dtype.newbyteorder("="), copy=False)


def fill_from(stream: Any, array: Array) -> None:
    """Fill a C-contiguous array. Raises EOFError if the stream ends early."""
    unfilled = array.reshape(-1).view(np.uint8).data
    while unfilled.nbytes:
        if not (count := stream.readinto(unfilled[:_CHUNK_BYTES])):
            raise EOFError(f"{unfilled.nbytes:,} of {array.nbytes:,} bytes of voxels are missing")
        unfilled = unfilled[count:]


def write_voxels(stream: IO[bytes], array: Array) -> None:
    for slab in np.array_split(array.T, min(array.nbytes // _CHUNK_BYTES + 1, array.shape[-1])):
        stream.write(np.ascontiguousarray(slab).reshape(-1).view(np.uint8).data)


def gzipped(file: IO[bytes], size: int) -> IO[bytes]:
    """A gzip stream, without a name or a date, for about `size` bytes."""
    threads = cores() if size > 4 * _CHUNK_BYTES else 1
    return igzip_threaded.open(file, "wb", compresslevel=1, threads=threads)


def storable(array: Array) -> Array:
    """In a type that every format has."""
    if array.dtype == bool:
        return array.view(np.uint8)
    return array.astype(
        np.float32 if array.dtype == np.float16 else array.dtype.newbyteorder("<"), copy=False
    )
