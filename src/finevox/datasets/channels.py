"""Recognising a channel from the end of a file's name."""

import re
from pathlib import Path

from finevox import io
from finevox.targets import name_key

# BraTS renamed its channels in 2023, and the Decathlon's copy has names of its own.
_SYNONYMS = {
    "t2f": "flair",
    "t1n": "t1",
    "t1w": "t1",
    "t1c": "t1ce",
    "t1gd": "t1ce",
    "t2w": "t2",
}


def channel_key(name: str) -> str:
    """What all names of one channel share."""
    return _SYNONYMS.get(name_key(name), name_key(name))


def split_channel(path: Path) -> tuple[str, str]:
    """`case_t1c.nii.gz` gives ("case", "t1ce"); `flair.nii.gz` gives ("", "flair")."""
    *case, channel = re.split(r"[-_](?=[^-_]*$)", io.case_name(path))
    return "".join(case), channel_key(channel)
