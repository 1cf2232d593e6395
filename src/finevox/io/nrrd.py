"""NRRD, and 3D Slicer's `.seg.nrrd` with its names, colours and layers."""

import re
import zlib
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import IO, Any

import nrrd
import numpy as np
from isal import igzip
from nrrd.reader import _determine_datatype

from finevox.errors import InputError
from finevox.geometry import Array, Grid
from finevox.io import note
from finevox.io.limits import check_shape
from finevox.io.options import LPS_TO_RAS, ReadOptions
from finevox.io.structures import Structure, colour_of, flatten
from finevox.io.tree import Node
from finevox.io.voxels import InflateError, gzipped, read_voxels, storable, write_voxels
from finevox.labels import label_values
from finevox.volume import Source, Volume

_TO_RAS = {"ras": (1, 1, 1), "las": (-1, 1, 1), "lps": (-1, -1, 1)}
_FLOAT_TYPES = {"float32": "float", "float64": "double"}
_FAULTS: tuple[type[Exception], ...] = (
    nrrd.NRRDError,
    ValueError,
    KeyError,
    EOFError,
    StopIteration,
    OSError,
    zlib.error,
    InflateError,
)


def read(node: Node, options: ReadOptions) -> Volume:
    path = node.path
    with node.open() as file:
        try:
            header = _read_header(file)
            check_shape(path, header["sizes"])
            array = _read_array(header, file, path)
            array, affine = _placed(array, header, path, options)
            segments = list(_segments(header, array))
        except _FAULTS as error:
            raise InputError(f"{path}: is incomplete or no NRRD file ({error}).") from error
    array = array.astype(array.dtype.newbyteorder("="), copy=False)
    source = Source(path, "seg-nrrd" if segments else "nrrd")
    known = note.read_note(header.get(note.KEY), path, (*array.shape, 1)[3])
    if not segments:
        return Volume(array, affine, source=source, **known)
    mask = flatten(segments, Grid(array.shape[:3], affine), source, options)
    # The note knows how targets nest, unless the segments were edited since.
    return replace(mask, **known) if known.get("label_names") == mask.label_names else mask


def structure_values(node: Node) -> list[tuple[str, int]]:
    with node.open() as file:
        try:
            return [(each.name, each.value) for each in _segments(_read_header(file), np.empty(0))]
        except _FAULTS:
            return []  # Reading the file proper names the fault.


def write(volume: Volume, path: Path, fields: dict[str, str] | None = None) -> None:
    array, affine = storable(volume.array), LPS_TO_RAS @ volume.affine
    directions, kinds = affine[:3, :3].T, ["domain"] * 3
    if array.ndim == 4:
        array, kinds = np.moveaxis(array, 3, 0), ["vector", *kinds]
        directions = np.vstack([np.full(3, np.nan), directions])
    # pynrrd writes ASCII alone, and Slicer's names are UTF-8.
    lines = [
        "NRRD0004",
        f"type: {_FLOAT_TYPES.get(array.dtype.name, array.dtype.name)}",
        f"dimension: {array.ndim}",
        "space: left-posterior-superior",
        f"sizes: {nrrd.format_number_list(np.array(array.shape))}",
        f"space directions: {nrrd.format_optional_matrix(directions)}",
        f"kinds: {' '.join(kinds)}",
        "endian: little",
        "encoding: gzip",
        f"space origin: {nrrd.format_vector(affine[:3, 3])}",
    ]
    pairs = {note.KEY: note.write_note(volume)} | (fields or {})
    lines += [f"{key}:={text}" for key, text in pairs.items() if text]
    with path.open("wb") as file:
        file.write("\n".join([*lines, "", ""]).encode())
        with gzipped(file, array.nbytes) as stream:
            write_voxels(stream, array)


def write_segmentation(mask: Volume, path: Path) -> None:
    names = {value: str(value) for value in label_values(mask.array)} | dict(mask.label_names)
    fields = {
        "Segmentation_MasterRepresentation": "Binary labelmap",
        "Segmentation_ContainedRepresentationNames": "Binary labelmap|",
        "Segmentation_ReferenceImageExtentOffset": "0 0 0",
    }
    for index, (value, name) in enumerate(sorted(names.items())):
        segment = {
            "ID": f"Segment_{value}",
            "Name": " ".join(name.split()),
            "LabelValue": str(value),
            "Layer": "0",
            "Color": " ".join(f"{part / 255:.4f}" for part in colour_of(mask, value)),
            "Extent": " ".join(f"0 {length - 1}" for length in mask.grid.shape),
        }
        fields |= {f"Segment{index}_{key}": text for key, text in segment.items()}
    write(mask, path, fields)


def _read_header(file: IO[bytes]) -> dict[str, Any]:
    """pynrrd drops what is not ASCII from bytes, so it gets text."""
    return nrrd.read_header(line.decode() for line in iter(file.readline, b""))


def _read_array(header: dict[str, Any], file: IO[bytes], path: Path) -> Array:
    """The usual kind streams through `isal`, which is faster. pynrrd reads the others."""
    is_plain = not {
        "data file",
        "datafile",
        "line skip",
        "lineskip",
        "byte skip",
        "byteskip",
    } & set(header)
    if header["encoding"] not in ("gzip", "gz") or not is_plain:
        return nrrd.read_data(header, file, str(path))
    dtype = _determine_datatype(header)
    stream = igzip.IGzipFile(fileobj=file)
    array = read_voxels(stream, header["sizes"], dtype)
    stream.read(1)  # Reaching the end checks the gzip checksum.
    return array


def _placed(
    array: Array, header: dict[str, Any], path: Path, options: ReadOptions
) -> tuple[Array, Array]:
    """The array with any channels last, and its affine."""
    space = header.get("space", "").lower()
    initials = "".join(word[0] for word in space.split("-")) if "-" in space else space
    directions = np.array(
        header.get("space directions", np.diag(header.get("spacings", [1] * array.ndim))), float
    )
    spatial = np.isfinite(directions).all(axis=1)
    if np.count_nonzero(spatial) != 3:
        raise InputError(f"{path}: has {np.count_nonzero(spatial)} axes in space, expected 3.")
    array = array.transpose(np.argsort(~spatial, kind="stable"))
    array = array[..., 0] if array.shape[3:] == (1,) else array
    if initials not in _TO_RAS:
        return array, options.assumed_affine(path, np.linalg.norm(directions[spatial], axis=1))
    affine = np.eye(4)
    affine[:3, :3], affine[:3, 3] = directions[spatial].T, header.get("space origin", 0)
    return array, np.diag([*_TO_RAS[initials], 1]) @ affine


def _segments(header: dict[str, Any], array: Array) -> Iterator[Structure]:
    def inside(layer: int, value: int) -> Array:
        return (array[..., layer] if array.ndim == 4 else array) == value

    numbers = sorted(int(m[1]) for key in header if (m := re.fullmatch(r"Segment(\d+)_ID", key)))
    for number in numbers:
        # Before Slicer 4.11, each segment was a layer of ones.
        defaults = {"Name": f"Segment {number + 1}", "Layer": number, "LabelValue": 1, "Color": ""}
        name, layer, value, colour = (
            header.get(f"Segment{number}_{k}", v) for k, v in defaults.items()
        )
        parts = [round(255 * float(part)) for part in colour.split()]
        rgb = (parts[0], parts[1], parts[2]) if len(parts) == 3 else None
        yield Structure(name, int(value), partial(inside, int(layer), int(value)), rgb)
