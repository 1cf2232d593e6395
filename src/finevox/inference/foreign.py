"""Reading any model's output as probabilities on a scan's grid."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from finevox import io
from finevox.crf.lattice import gaussian_matrix
from finevox.errors import InputError
from finevox.geometry import Array, Grid, bounding_box
from finevox.io.limits import check_shape, check_unpacked
from finevox.preprocess.coding import Coding
from finevox.preprocess.resize import transform_axes
from finevox.targets import Target
from finevox.volume import Source, Volume, label_values

# Half-precision exports and 8-bit scale factors round by less than this.
_ROUNDING = 0.02
# A hard mask's border is taken to be this uncertain.
_SOFTENING_MM = 2.0


@dataclass(frozen=True)
class Foreign:
    """Probabilities (outputs, X, Y, Z) and what they stand for."""

    probabilities: Tensor
    coding: Coding
    label_names: dict[int, str]
    targets: tuple[Target, ...]
    is_mask: bool = False


def read_output(path: Path, scan: Volume, orientation: str | None) -> Volume:
    if path.suffix.lower() == ".npz":
        return _read_npz(path, scan)
    return io.read(path, reference=scan, orientation=orientation)


def interpret(volume: Volume) -> Foreign:
    """Tell a hard mask, a foreground probability, classes and nested regions apart."""
    if volume.channels == 1 and _is_integral(volume.array):
        return _softened(volume.as_mask())
    planes = np.moveaxis(volume.array.reshape(*volume.grid.shape, -1), 3, 0)
    values = torch.from_numpy(np.require(planes, np.float32, ["C", "W"]))
    low, high = map(float, values.aminmax())
    if not np.isfinite([low, high]).all():
        volume.require_finite()
    if low < -_ROUNDING or high > 1 + _ROUNDING:
        raise InputError(
            f"{volume.name}: has values from {low:.4g} to {high:.4g}, expected probabilities from "
            "0 to 1 or integer labels. If they are logits, apply a softmax or a sigmoid first."
        )
    if volume.targets and Coding(volume.targets).outputs == len(values):
        return Foreign(values, Coding(volume.targets), dict(volume.label_names), volume.targets)
    if len(values) == 1:
        return Foreign(torch.cat([1 - values, values]), _numbered(range(1, 2)), {}, ())
    if all((slab.sum(dim=0) - 1).abs_().max() < _ROUNDING for slab in values.split(4, dim=1)):
        return Foreign(values, _numbered(range(1, len(values))), {}, ())
    return Foreign(values, _regions(values, volume.name), {}, ())


def _read_npz(path: Path, scan: Volume) -> Volume:
    """nnU-Net stores (classes, Z, Y, X) and no geometry; its `.pkl` is a pickle and is not read."""
    try:
        with zipfile.ZipFile(path) as archive:
            check_unpacked(path, sum(member.file_size for member in archive.infolist()))
        with np.load(path) as archive:
            array = archive["softmax" if "softmax" in archive else "probabilities"]
    except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile) as error:
        raise InputError(f"{path}: is no nnU-Net file with 'probabilities' ({error}).") from error
    if array.ndim != 4 or array.T.shape[:3] != scan.grid.shape:
        raise InputError(
            f"{path}: has shape {array.shape}, expected (classes, "
            f"{', '.join(map(str, scan.grid.shape[::-1]))}). Give the image that nnU-Net was given."
        )
    return Volume(array.T, scan.affine, source=Source(path, "npz"))


def _is_integral(array: Array) -> bool:
    return array.dtype.kind != "f" or all((abs(slab - slab.round()) < 1e-3).all() for slab in array)


def _numbered(values: range | list[int]) -> Coding:
    return Coding(tuple(Target(str(value), (value,)) for value in values))


def _regions(values: Tensor, name: str) -> Coding:
    """Channels that do not sum to 1 are regions, each of which lies inside the one before."""
    inside = values > 0.5
    counts = inside.flatten(1).count_nonzero(dim=1)
    escaped = (inside[1:] & ~inside[:-1]).flatten(1).count_nonzero(dim=1)
    is_nested = (escaped <= 0.5 * counts[1:]) & (counts[1:] <= 1.1 * counts[:-1])
    if not is_nested.all() or counts[0] > 0.9 * inside[0].numel():
        raise InputError(
            f"{name}: its {len(values)} channels neither sum to 1, as classes with a background "
            "do, nor lie each inside the one before, as nested regions do."
        )
    last = len(values) + 1
    return Coding(tuple(Target(str(first), tuple(range(first, last))) for first in range(1, last)))


def _softened(mask: Volume) -> Foreign:
    values = label_values(mask.array) or [1]
    if len(values) > 200:
        raise InputError(
            f"{mask.name}: has {len(values)} different integers, expected labels, or probabilities "
            "from 0 to 1. If they are percentages or bytes, divide them first."
        )
    check_shape(f"{mask.name}, with a channel for each label", (*mask.grid.shape, len(values) + 1))
    # NumPy's zeros take no memory until they are written, and most of each channel never is.
    result = torch.from_numpy(np.zeros((len(values) + 1, *mask.grid.shape), np.float32))
    result[0] = 1
    for channel, value in zip(result[1:], values, strict=True):
        inside = mask.array == value
        if box := bounding_box(inside, margin=int(5 * _SOFTENING_MM / min(mask.spacing_mm)) + 1):
            hard = torch.from_numpy(np.ascontiguousarray(inside[box])).float()
            soft = transform_axes(_blurs(Grid(hard.shape, mask.affine)), hard)
            # The mask's own label must stay the likeliest, or thin structures would melt away.
            channel[box] = torch.lerp(soft, hard, 0.5)
            result[0][box] -= channel[box]
    return Foreign(result, _numbered(values), dict(mask.label_names), mask.targets, True)


def _blurs(grid: Grid) -> list[Tensor]:
    positions = [
        torch.arange(n) * step for n, step in zip(grid.shape, grid.spacing_mm, strict=True)
    ]
    matrices = [gaussian_matrix(each, each, _SOFTENING_MM**2) for each in positions]
    return [matrix / matrix.sum(dim=1, keepdim=True) for matrix in matrices]
