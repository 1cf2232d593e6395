"""A stack of PNG label slices, which takes its geometry from the series that it was drawn on."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
from PIL import Image

from finevox.errors import InputError
from finevox.geometry import Array
from finevox.io.dicom.stack import Stack
from finevox.io.names import natural_key
from finevox.io.tree import Node
from finevox.volume import Source, Volume


def read(folder: Node, files: Sequence[Node], reference: Volume) -> Volume:
    """PNGs pair with the DICOM files of the same name, else with the slices in their order."""
    stack = Stack.behind(reference)
    if not stack.frames:
        raise InputError(
            f"{folder.path}: PNG slices need their DICOM series, and {reference.name} is none."
        )
    if len(files) != len(stack.frames):
        raise InputError(
            f"{folder.path}: has {len(files)} PNGs for {len(stack.frames)} slices in "
            f"{reference.name}."
        )
    by_stem = {file.path.stem: file for file in files}
    paths = [frame.instance.node.path for frame in stack.frames]
    stems = [path.name if path.name in by_stem else path.stem for path in paths]
    if set(stems) == by_stem.keys():
        ordered = [by_stem[stem] for stem in stems]
    else:
        ordered = list(files)[:: _direction(stack, folder, reference)]
    slices = np.stack([_read_slice(file, stack.frames[0].shape) for file in ordered])
    source = Source(folder.path, "png", stack, tuple(file.path for file in files))
    return Volume(stack.labels_on_grid(slices), stack.grid.affine, source=source)


def _direction(stack: Stack, folder: Node, reference: Volume) -> int:
    """Whether numbering runs with the slices (1) or against them (-1)."""
    instances = [frame.instance for frame in stack.frames]
    names = [natural_key(each.node.path.name) for each in instances]
    numbers = [natural_key(f.instance.text("InstanceNumber") + f" {f.index}") for f in stack.frames]
    by_name, by_number = (
        next((step for step in (1, -1) if all(a < b for a, b in pairwise(keys[::step]))), 0)
        for keys in (names, numbers)
    )
    # CHAOS, whose folders are named Ground, numbers its PNGs by the DICOM files' names.
    if by_name and (by_number != -by_name or folder.path.name == "Ground"):
        return by_name
    if by_number and not by_name:
        return by_number
    raise InputError(
        f"{folder.path}: the file names and instance numbers of {reference.name} give no single "
        "order of slices. Name each PNG as its DICOM file is named."
    )


def _read_slice(file: Node, size: tuple[int, int]) -> Array:
    with file.open() as stream, Image.open(stream, formats=["PNG"]) as picture:
        if picture.size != size:
            raise InputError(f"{file.path}: has {picture.size} pixels, and its DICOM slice {size}.")
        pixels = np.asarray(picture)
    if pixels.ndim == 3:
        if pixels.shape[2] > 2 and (pixels[..., :3] != pixels[..., :1]).any():
            raise InputError(f"{file.path}: is in colour, expected grey or palette label values.")
        pixels = pixels[..., 0]
    return (pixels > 0).astype(np.uint8) if pixels.dtype == bool else pixels
