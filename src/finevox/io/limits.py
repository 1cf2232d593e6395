"""The largest input that is read. A header's claim is checked before memory is allocated."""

from collections.abc import Sequence
from math import prod

from finevox.errors import InputError

# A whole-body CT of 512 x 512 x 2000 has a quarter as many.
MAX_VOXELS = 1 << 31
MAX_UNPACKED_BYTES = 16 << 30


def check_shape(name: object, shape: Sequence[int]) -> None:
    lengths = [int(length) for length in shape]
    if not lengths or min(lengths) < 1 or prod(lengths) > MAX_VOXELS:
        raise InputError(
            f"{name}: claims {' x '.join(map(str, lengths))} voxels, and the limit is 1 to "
            f"{MAX_VOXELS:,}."
        )


def check_unpacked(name: object, size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{name}: claims to unpack to {size / 2**30:,.0f} GiB, and the limit is "
            f"{MAX_UNPACKED_BYTES >> 30} GiB. Unpack it yourself and name one scan."
        )
