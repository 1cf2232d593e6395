"""Reading a series' pixels, in real units."""

import logging
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np

from finevox.geometry import Array
from finevox.io.dicom.catalogue import Series
from finevox.io.dicom.codecs import plugin_for
from finevox.io.dicom.frames import Frame
from finevox.io.dicom.instances import Instance, faults_named
from finevox.io.dicom.stack import Stack, depths_mm
from finevox.parallel import cores
from finevox.volume import Source, Volume

log = logging.getLogger(__name__)

_THREADED_BYTES = 1 << 18


def read_series(series: Series, path: Path, *, is_mask: bool = False) -> Volume:
    stack = Stack.of(series.frames, path)
    shape = (len(stack.frames), *stack.frames[0].shape[::-1])
    slices: Array = np.empty(shape, np.int16)
    if not (_are_whole(stack.frames) and _fill(slices, stack.frames)):
        _fill(slices := np.empty(shape, np.float32), stack.frames)
    if not stack.is_even and not is_mask:
        gaps = np.diff(depths_mm(stack.frames))
        log.warning(
            "%s: its slices are %.3g to %.3g mm apart, so they were resampled to %.3g mm.",
            *(path, gaps.min(), gaps.max(), stack.grid.spacing_mm[2]),
        )
    array = stack.labels_on_grid(slices) if is_mask else stack.values_on_grid(slices)
    # The volume keeps the headers for DICOM outputs, and need not keep the files' bytes.
    headers = {frame.instance: replace(frame.instance, content=None) for frame in stack.frames}
    frames = tuple(replace(frame, instance=headers[frame.instance]) for frame in stack.frames)
    files = tuple(instance.node.path for instance in headers)
    source = Source(path, "dicom", replace(stack, frames=frames), files)
    modality = None if is_mask else series.text("Modality") or None
    return Volume(array, stack.grid.affine, modality=modality, source=source)


def _are_whole(frames: Sequence[Frame]) -> bool:
    return all(frame.slope == 1 and frame.intercept % 1 == 0 for frame in frames)


def _fill(result: Array, frames: Sequence[Frame]) -> bool:
    """Fill (slices, rows, columns). False if the values do not fit its 16-bit integers."""
    dtype = result.dtype
    places: dict[Instance, list[int]] = {}
    for place, frame in enumerate(frames):
        places.setdefault(frame.instance, []).append(place)

    def fill(instance: Instance) -> bool:
        first = places[instance][0]
        is_single = instance.shape[0] == 1
        pixels = instance.read_pixels(result[first : first + 1] if is_single else None)
        for place in places[instance]:
            frame = frames[place]
            with faults_named(instance.node.path):
                stored = pixels[frame.index]
            if dtype == np.float32:
                result[place] = stored * frame.slope + frame.intercept
                continue
            if frame.intercept or stored.dtype != dtype:
                low, high = (float(each) + frame.intercept for each in (stored.min(), stored.max()))
                if stored.dtype.kind == "f" or low < -(1 << 15) or high >= 1 << 15:
                    return False
            if frame.intercept or not np.may_share_memory(stored, result):
                shift = np.int64(frame.intercept).astype(dtype)
                np.add(stored, shift, out=result[place], dtype=dtype, casting="unsafe")
        return True

    # Threads would only wait for each other between small slices that need no decoding.
    if result[0].nbytes < _THREADED_BYTES and not plugin_for(frames[0].instance.syntax):
        return all(map(fill, places))
    with ThreadPoolExecutor(cores()) as pool:
        shares = [list(places)[start :: cores()] for start in range(cores())]
        return all(pool.map(lambda share: all(map(fill, share)), shares))
