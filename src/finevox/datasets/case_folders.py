"""A folder for each case that holds its scan and its labels, as KiTS and TotalSegmentator do."""

from pathlib import Path

from finevox.datasets.case import Case, Dataset
from finevox.io import ReadOptions, case_name, is_volume_file
from finevox.io.channels import LABEL_KEYS, is_scan_key, modality_of, split_channel
from finevox.io.probing import holds_dicom
from finevox.io.tree import Node, locate

LAYOUT = "case folders"


def open_case_folders(root: Path, options: ReadOptions) -> Dataset | None:
    """Each file's name must say what it is, or a stray mask could pass for a channel."""
    children = locate(root).children() if root.is_dir() else []
    if any(is_volume_file(each.path) for each in children):
        return None
    found = {each.path: _parts(each) for each in children if each.place.is_dir()}
    found = {folder: parts for folder, parts in found.items() if any(parts)}
    labelled = sum(map(all, found.values()))
    if 2 * labelled <= len(found) or holds_dicom(locate(root)):
        return None
    keys = sorted({key for scans, _ in found.values() for key in scans})
    cases = tuple(
        Case(folder.name, tuple(scans.get(k, folder / k) for k in keys), label, options=options)
        for folder, (scans, label) in found.items()
    )
    names = tuple(keys) if len(keys) > 1 or modality_of(keys) else ()
    return Dataset(root, LAYOUT, cases, names, modality_of(names))


def _parts(folder: Node) -> tuple[dict[str, Path], Path | None]:
    """Its scans by channel, and its label map or folder of masks if that is beyond doubt."""
    paths = [each.path for each in folder.children() if each.is_folder or is_volume_file(each.path)]
    labels = [path for path in paths if split_channel(path)[1] in LABEL_KEYS]
    others = [path for path in paths if is_volume_file(path) and path not in labels]
    scans = {key: path for path in others if is_scan_key(key := split_channel(path)[1])}
    if not scans and [case_name(path) for path in others] == [folder.path.name]:
        scans = {"image": others[0]}
    # `brain_mask` is one structure among others, and `p3_mask` is all of p3's labels.
    owners = {"", folder.path.name, *(split_channel(path)[0] for path in scans.values())}
    is_clear = len(scans) == len(others) and len(labels) == 1
    return scans, labels[0] if is_clear and split_channel(labels[0])[0] in owners else None
