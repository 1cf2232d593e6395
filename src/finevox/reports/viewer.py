"""A scene's voxels, small enough for a page. `templates/viewer.js` unpacks them."""

import zlib
from base64 import b64encode
from concurrent.futures import ThreadPoolExecutor
from itertools import product
from math import prod
from typing import Any

import numpy as np

from finevox.geometry import Array, Box, bounding_box
from finevox.reports.pictures import key_point
from finevox.reports.scene import CT_WINDOWS, Scene

_MAX_VOXELS = 8_000_000
# Each voxel gets one byte. For CT, steps are 4 HU in soft tissue and larger in lung and bone.
_CT_LEVELS = np.r_[-1024:-160:24, -160:260:4, 260:2500:32]
_OTHER_LEVELS = 128


def viewer_data(scene: Scene) -> dict[str, Any]:
    """Arrays are deflated bytes in base64, with X running fastest."""
    channels = scene.channel_arrays
    names = (scene.scan and scene.scan.channel_names) or [str(n + 1) for n in range(len(channels))]
    view = scene.view
    steps = _steps(view, scene.grid.spacing_mm, _MAX_VOXELS * min(2 / len(channels), 1))
    whole = [
        slice(part.start, part.stop - (part.stop - part.start) % step)
        for part, step in zip(view, steps, strict=True)
    ]
    picked = tuple(slice(p.start + n // 2, p.stop, n) for p, n in zip(whole, steps, strict=True))
    to_voxels = np.diag([*steps, 1.0])
    to_voxels[:3, 3] = [part.start + (n - 1) / 2 for part, n in zip(whole, steps, strict=True)]
    affine, classes = scene.grid.affine @ to_voxels, scene.classes(picked)

    true_classes = scene.classes(picked, true=True)
    solid = bounding_box(classes | true_classes, margin=3) or (slice(0, 1),) * 3

    def channel(name: str, array: Array, window: tuple[float, float]) -> dict[str, Any]:
        low, span = window[0], window[1] - window[0]
        levels = _CT_LEVELS if scene.in_hu else low + np.linspace(0, 1.25 * span, _OTHER_LEVELS)
        presets = {"Full range": window, "More contrast": (low + 0.2 * span, low + 0.8 * span)}
        presets = CT_WINDOWS | {"Soft tissue": window} if scene.in_hu else presets
        return {
            "name": name,
            "levels": levels.tolist(),
            "codes": _packed(_codes(_averaged(array[*whole], steps), levels)),
            "windows": list(presets.items()),
        }

    with ThreadPoolExecutor(2) as pool:
        coming = pool.map(channel, names, channels, scene.windows)
        return {
            "shape": classes.shape,
            "spacing_mm": np.linalg.norm(affine[:3, :3], axis=0).tolist(),
            "is_coarser": max(steps) > 1,
            "affine": affine.ravel().tolist(),
            "start_mm": (scene.grid.affine @ [*key_point(scene), 1])[:3].tolist(),
            "classes": _packed(classes.astype("<u2")),
            "truth": scene.truth and _packed(true_classes.astype("<u2")),
            "solid": [(part.start, part.stop) for part in solid],
            "structures": [
                {
                    "colour": structure.colour,
                    # Where a structure is hidden, the next one around it shows.
                    "within": [
                        own
                        for own, other in reversed(scene.outermost_first)
                        if other is structure or structure.predicted < other.predicted
                    ],
                }
                for structure in scene.structures
            ],
            "channels": list(coming),
        }


def _steps(view: Box, spacing_mm: tuple[float, ...], max_voxels: float) -> list[int]:
    """How many voxels become one along each axis. The thinnest go first."""
    steps, lengths = np.ones(3, int), np.array([part.stop - part.start for part in view])
    while prod(lengths // steps) > max_voxels:
        steps[np.argmin(np.where(2 * steps <= lengths, steps * spacing_mm, np.inf))] += 1
    return steps.tolist()


def _averaged(array: Array, steps: list[int]) -> Array:
    offsets = product(*([slice(start, None, step) for start in range(step)] for step in steps))
    total = array[next(offsets)].astype(np.float32)
    for offset in offsets:
        total += array[offset]
    return np.nan_to_num(total / prod(steps), copy=False)


def _codes(values: Array, levels: Array) -> Array:
    """Each value's nearest level, through a table on a fine even scale."""
    fine = np.linspace(levels[0], levels[-1], 4096)
    table = np.interp(fine, levels, np.arange(len(levels))).round().astype(np.uint8)
    places = ((values - float(fine[0])) / float(fine[1] - fine[0]) + 0.5).clip(0, len(fine) - 1)
    return table[places.astype(np.uint16)]


def _packed(array: Array) -> str:
    packer = zlib.compressobj(
        strategy=zlib.Z_RLE if array.itemsize == 1 else zlib.Z_FILTERED, level=3
    )
    return b64encode(packer.compress(array.tobytes("F")) + packer.flush()).decode()
