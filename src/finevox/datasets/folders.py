"""Plain `images/` and `labels/` folders, paired by name."""

import re
from pathlib import Path

from finevox.datasets.case import Case, Dataset
from finevox.errors import InputError
from finevox.io import ReadOptions, case_name
from finevox.io.channels import MR_KEYS, modality_of, split_channel
from finevox.io.names import ending
from finevox.io.tree import Node, locate

_IMAGE_FOLDERS = ("images", "imagesTr", "image", "img", "scans", "volumes")
_LABEL_FOLDERS = ("labels", "labelsTr", "label", "masks", "mask", "segmentations")
# Words that tell an image from its label, as in `volume-3` and `segmentation-3`.
_ROLE = re.compile(
    r"(?<![a-z])(images?|img|volume|scan|ct|labels?|masks?|segmentation|seg|gt)(?![a-z])|[\W_]"
)


def open_folders(root: Path, options: ReadOptions) -> Dataset | None:
    node = locate(root)
    images = node.is_folder and node.child(*_IMAGE_FOLDERS)
    labels = node.is_folder and node.child(*_LABEL_FOLDERS)
    if not images or not labels or not images.is_folder or not labels.is_folder:
        return None
    label_of: dict[str, Path] = {}
    for path in _entries(labels):
        if label_of.setdefault(_key(case_name(path)), path) != path:
            raise InputError(
                f"{label_of[_key(case_name(path))]} and {path} are labels of one case."
            )
    groups: dict[str, dict[str, Path]] = {}
    entries = _entries(images)
    # Where some scans have a label of their own name, the others are cases that lack theirs.
    are_whole = any(_key(case_name(path)) in label_of for path in entries)
    for path in entries:
        name, channel = split_channel(path)
        is_channel = channel in MR_KEYS or re.fullmatch(r"\d{4}", channel) or _key(name) in label_of
        if are_whole or not name or not is_channel:
            name, channel = case_name(path), ""
        if groups.setdefault(name, {}).setdefault(channel, path) != path:
            raise InputError(f"{groups[name][channel]} and {path} are the same scan or channel.")
    channels = sorted({channel for group in groups.values() for channel in group} - {""}) or [""]
    unpaired = label_of.keys() - {_key(name) for name in groups}
    groups |= {case_name(label_of[key]): {} for key in sorted(unpaired)}
    cases = tuple(
        Case(
            name,
            tuple(
                group.get(channel) or images.path / f"{name}_{channel}".rstrip("_")
                for channel in channels
            ),
            label_of.get(_key(name)),
            options=options,
        )
        for name, group in groups.items()
    )
    names = tuple(filter(None, channels))
    return Dataset(root, "images and labels", cases, names, modality_of(names))


def _entries(folder: Node) -> list[Path]:
    return [each.path for each in folder.children() if each.is_folder or ending(each.path)]


def _key(name: str) -> str:
    return " ".join(_ROLE.sub(" ", name.lower()).split())
