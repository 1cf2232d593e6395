"""Scaling a channel's values, for a network or for the CRF."""

from collections.abc import Iterator

import numpy as np
import torch
from torch import Tensor

from finevox.geometry import Array
from finevox.modality import has_signal
from finevox.preprocess.plan import Normalisation

_VOXELS_PER_SLAB = 1 << 18


def normalised_slabs(array: Array, rule: Normalisation) -> Iterator[Tensor]:
    """The normalised channel, in parts along its first axis that fit a processor's cache."""
    if rule.method == "equalise" and rule.window:
        yield torch.from_numpy(_equalised(array, *rule.window))
        return
    mean, std = _statistics(array, rule)
    step = _VOXELS_PER_SLAB // array[0].size + 1
    for start in range(0, len(array), step):
        values = array[start : start + step].astype(np.float32)
        if rule.window:
            np.clip(values, *rule.window, out=values)
        values -= mean
        values /= std
        yield torch.from_numpy(values)


def grey_levels(normalised: Tensor, rule: Normalisation) -> Tensor:
    """A normalised channel from 0 to 255, the scale of the CRF's `theta_beta`."""
    low, high = rule.span
    return (normalised - low).mul_(255 / (high - low)).clamp_(0, 255).round_().to(torch.uint8)


def grey_image(channels: list[Array], rules: tuple[Normalisation, ...]) -> Tensor:
    """The grey levels (channels, X, Y, Z) of raw channels, without a float copy of the whole."""
    result = torch.empty(len(channels), *channels[0].shape, dtype=torch.uint8)
    for levels, array, rule in zip(result, channels, rules, strict=True):
        torch.cat([grey_levels(slab, rule) for slab in normalised_slabs(array, rule)], out=levels)
    return result


def _statistics(array: Array, rule: Normalisation) -> tuple[float, float]:
    if rule.method != "standardise":
        return rule.mean, rule.std
    signal = array[has_signal(array)].astype(np.float32)
    return (float(signal.mean()), float(signal.std()) or 1.0) if signal.size else (0.0, 1.0)


def _equalised(values: Array, low: float, high: float) -> Array:
    levels = np.rint(
        (values.astype(np.float32).clip(low, high) - low) * (255 / (high - low))
    ).astype(np.uint8)
    below = np.cumsum(np.bincount(levels.ravel(order="K"), minlength=256))
    darkest = below[levels.min()]
    return ((below - darkest) / max(below[-1] - darkest, 1)).astype(np.float32)[levels]
