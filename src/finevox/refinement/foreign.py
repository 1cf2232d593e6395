"""Reading any model's output as probabilities on a scan's grid."""

import zipfile
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from finevox import io
from finevox.devices import choose_device
from finevox.errors import InputError
from finevox.geometry import Array, Reorientation
from finevox.inference.prediction import Prediction, Probabilities
from finevox.io.limits import check_unpacked
from finevox.labels import label_values
from finevox.preprocess.coding import Coding
from finevox.preprocess.frame import Frame
from finevox.refinement.defaults import (
    grey_rule,
)
from finevox.refinement.softening import SoftenedMask
from finevox.targets import Target
from finevox.volume import Source, Volume

# Half-precision exports and 8-bit scale factors round by less than this.
_ROUNDING = 0.02


@dataclass(frozen=True)
class Foreign:
    """Probabilities (outputs, X, Y, Z) and what they stand for."""

    probabilities: Probabilities
    coding: Coding
    label_names: dict[int, str]
    targets: tuple[Target, ...]

    @property
    def classes(self) -> Tensor | None:
        """Those of a hard mask."""
        return self.probabilities.classes if isinstance(self.probabilities, SoftenedMask) else None


def read_output(path: Path, scan: Volume, orientation: str | None) -> Volume:
    if path.suffix.lower() == ".npz":
        return _read_npz(path, scan)
    return io.read(path, reference=scan, orientation=orientation)


def interpret(volume: Volume, device: torch.device) -> Foreign:
    """Tell a hard mask, a foreground probability, classes and nested regions apart."""
    if volume.channels == 1 and _is_integral(volume.array):
        return _softened(volume.as_mask(), device)
    planes = np.moveaxis(volume.array.reshape(*volume.grid.shape, -1), 3, 0)
    values = torch.from_numpy(np.require(planes, np.float32, ["C", "W"])).to(device)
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


def _softened(mask: Volume, device: torch.device) -> Foreign:
    values = label_values(mask.array) or [1]
    if len(values) > 200:
        raise InputError(
            f"{mask.name}: has {len(values)} different integers, expected labels, or probabilities "
            "from 0 to 1. If they are percentages or bytes, divide them first."
        )
    coding = _numbered(values)
    classes = torch.from_numpy(np.ascontiguousarray(coding.encode(mask.array))).to(device)
    softened = SoftenedMask(classes, coding.outputs, mask.spacing_mm)
    return Foreign(softened, coding, dict(mask.label_names), mask.targets)


def as_prediction(scan: Volume, output: Volume, device: str) -> tuple[Prediction, Foreign]:
    ordered = scan.require_finite().in_memory_order()
    foreign, grid = interpret(output.aligned_to(ordered), choose_device(device)), ordered.grid
    frame = Frame(grid, grid.box, grid.shape, Reorientation.to_ras(grid.affine))
    rules = (grey_rule(scan),) * scan.channels
    parts = foreign.probabilities, foreign.coding, rules, foreign.classes
    return Prediction(scan, ordered, frame, *parts), foreign
