"""What a scan's values say of it: whether it is CT in HU, and whether a head has its skull."""

import numpy as np

from finevox.geometry import Array, Box, bounding_box
from finevox.volume import Volume

_AIR_HU, _FAT_HU = -500, -30
_MAX_BRAIN_ML = 2300
_LAYER_MM = 3.0


def is_ct(scan: Volume) -> bool:
    """As stated, else by the values: air, or the edge of a window, fills much of a CT below 0."""
    if scan.modality or scan.channels > 1:
        return scan.modality == "CT"
    sample = scan.array[::4, ::4, ::4]
    return bool(
        np.mean(sample <= _FAT_HU) > 0.05 and np.mean(sample > 20) > 0.01 and sample.max() < 40000
    )


def has_signal(array: Array) -> Array:
    """All but the empty background, which is 0 or the lowest value."""
    return (array != 0) & (array > array.min())


def content_box(scan: Volume, in_hu: bool) -> Box:
    """The box around all that is not air or empty background."""
    first, *others = scan.channel_arrays
    filled = first > max(first.min(), _AIR_HU) if in_hu else has_signal(first)
    for channel in () if in_hu else others:
        filled |= has_signal(channel)
    return bounding_box(filled, margin=2) or scan.grid.box


def why_not_hu(scan: Volume) -> str | None:
    """What shows that the values are not Hounsfield units. Clipping to a window does not."""
    sample = _sample(scan, 0, 4.0)[0].astype(np.float32)
    low, high = sample.min(), sample.max()
    span, body = f"its values run from {low:.4g} to {high:.4g}", sample[sample > max(low, _AIR_HU)]
    if np.mean(sample < -1500) > 0.25 and np.mean(np.abs(sample) < 200) < 0.01:
        return (
            f"{span} and its tissue lies where air should, as when the intercept is applied twice"
        )
    if high < _FAT_HU:
        return None
    if high - low < 50:
        return f"{span}, as after normalising"
    if np.mean(body > 700) > 0.25:
        return f"{span} and much of its tissue is above 700, as when the intercept is not applied"
    if np.mean(sample <= _FAT_HU) > 0.01:
        return None
    # Without air or fat, only a window or the header can speak for a CT.
    is_clipped = high >= 120 and min(np.mean(sample == high), np.mean(sample == low)) > 0.0005
    is_soft_tissue = np.median(body) < 140 and np.percentile(body, 75) < 200
    are_bytes = low == 0 and 250 < high <= 255
    if (is_clipped or scan.modality == "CT") and is_soft_tissue and not are_bytes:
        return None
    return f"{span} and show no air or fat, as in MR or an 8-bit picture"


def why_not_stripped(scan: Volume) -> str | None:
    """What shows that an MR holds more than a brain on an empty background."""
    from scipy import ndimage

    for channel, name in enumerate(scan.channel_names or range(scan.channels)):
        sample, spacing_mm = _sample(scan, channel, _LAYER_MM)
        # Spline interpolation leaves faint ripples in a background that was empty.
        offsets = np.abs(sample - np.median(sample[np.ix_(*[(0, -1)] * 3)]))
        signal = offsets > 0.01 * np.percentile(offsets, 99.9)
        if not (box := bounding_box(signal)):
            return f"channel {name} is empty"
        head = ndimage.binary_fill_holes(np.pad(signal[box], 1))
        if (ml := head.sum() * spacing_mm.prod() / 1000) > _MAX_BRAIN_ML:
            return f"channel {name} has signal in {ml:,.0f} ml, more than any brain fills"
        if signal.mean() > 0.9:
            return f"channel {name} has no empty background"
        # A skull is a dark layer under the bright scalp, and a brain has none.
        depth = (ndimage.distance_transform_edt(head, spacing_mm) / _LAYER_MM).round()
        values = np.pad(sample[box].astype(np.float32) - sample.min(), 1)
        layers = [float(np.median(values[depth == n])) for n in range(1, 9) if (depth == n).any()]
        for index, level in enumerate(layers[1:-1], start=1):
            if level < 0.6 * min(max(layers[:index]), max(layers[index + 1 :])):
                return f"channel {name} has a dark layer under its surface, as a skull makes"
    return None


def _sample(scan: Volume, channel: int, step_mm: float) -> tuple[Array, Array]:
    """Voxels about `step_mm` apart, but at least 16 along each axis, and their spacing."""
    steps = np.minimum(
        np.round(step_mm / np.array(scan.spacing_mm)), np.array(scan.grid.shape) // 16
    )
    steps = np.maximum(steps, 1).astype(int)
    return scan.channel_arrays[channel][
        *(slice(None, None, n) for n in steps)
    ], steps * scan.spacing_mm
