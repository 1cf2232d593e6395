"""Scans whose channels are separate files, named by the end of each file's name."""

import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import PurePath

import numpy as np

from finevox.errors import InputError
from finevox.io.names import case_name
from finevox.resampling import resample
from finevox.targets import name_key
from finevox.volume import Volume

# BraTS renamed its channels in 2023, and the Decathlon's copy has names of its own.
_SYNONYMS = {"t2f": "flair", "t1n": "t1", "t1w": "t1", "t1c": "t1ce", "t1gd": "t1ce", "t2w": "t2"}
MR_KEYS = frozenset({*_SYNONYMS.values(), "adc", "dwi", "mr", "mri"})
LABEL_KEYS = frozenset(
    {"seg", "segmentation", "segmentations", "label", "labels", "mask", "masks", "gt", "truth"}
)


def channel_key(name: str) -> str:
    """What all names of one channel share."""
    return _SYNONYMS.get(name_key(name), name_key(name))


def split_channel(path: PurePath) -> tuple[str, str]:
    """`case_t1c.nii.gz` gives ("case", "t1ce"); `flair.nii.gz` gives ("", "flair")."""
    *case, channel = re.split(r"[-_](?=[^-_]*$)", case_name(path))
    return "".join(case), channel_key(channel)


def is_scan_key(key: str) -> bool:
    """Whether the end of a file's name says that it is a scan, or a channel of one."""
    is_number = len(key) == 4 and key.isdecimal()
    return is_number or key in MR_KEYS or key in ("ct", "pet", "image", "imaging")


def modality_of(channel_names: Sequence[str]) -> str | None:
    keys = {channel_key(name) for name in channel_names}
    return "CT" if keys == {"ct"} else "MR" if keys and keys <= MR_KEYS else None


def stack_channels(parts: Sequence[Volume]) -> Volume:
    """All channels on the grid of the first, resampled in world space where theirs differs."""
    first, *others = (part.require_finite() for part in parts)
    if not others:
        return first
    channels = [channel.T for channel in first.channel_arrays]
    for other in others:
        placed = resample(other, first.grid)
        if other.array.any() and not placed.array.any():
            raise InputError(
                f"{other.name}: shares no space with {first.name}. Register them first."
            )
        channels += [channel.T for channel in placed.channel_arrays]
    files = tuple(path for part in parts for path in part.paths)
    source = first.source and replace(first.source, files=files)
    return replace(first, array=np.stack(channels).T, channel_names=(), source=source)
