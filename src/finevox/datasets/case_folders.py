"""A folder for each case that holds its scan and its labels, as KiTS and TotalSegmentator do."""

from pathlib import Path

from finevox.datasets.case import Case, Dataset
from finevox.io import ReadOptions, is_volume_file
from finevox.io.channels import LABEL_KEYS, modality_of, split_channel
from finevox.io.names import is_hidden, natural_key

LAYOUT = "case folders"


def open_case_folders(root: Path, options: ReadOptions) -> Dataset | None:
    """A case's several scans are its channels, named by the ends of their names."""
    folders = [each for each in _children(root) if each.is_dir()]
    found = {folder: parts for folder in folders if (parts := _parts(folder))[0]}
    labelled = [scans for scans, label in found.values() if label]
    if 2 * len(labelled) <= len(found):
        return None
    keys = sorted({key for scans, _ in found.values() for key in scans})
    is_single = all(len(scans) == 1 for scans, _ in found.values())
    cases = tuple(
        Case(
            folder.name,
            (*scans.values(),) if is_single else tuple(scans.get(k, folder / k) for k in keys),
            label,
            options=options,
        )
        for folder, (scans, label) in found.items()
    )
    names = () if is_single and not (len(keys) == 1 and modality_of(keys)) else tuple(keys)
    return Dataset(root, LAYOUT, cases, names, modality_of(names))


def _parts(folder: Path) -> tuple[dict[str, Path], Path | None]:
    """Its scans by channel, and its one label map or folder of masks."""
    children = [each for each in _children(folder) if each.is_dir() or is_volume_file(each)]
    labels = [each for each in children if _is_label(each)]
    scans = [each for each in children if each not in labels and not each.is_dir()]
    by_channel = {split_channel(scan)[1]: scan for scan in scans}
    is_clear = len(labels) == 1 and len(by_channel) == len(scans)
    return by_channel, labels[0] if is_clear else None


def _is_label(path: Path) -> bool:
    return split_channel(path)[1] in LABEL_KEYS or path.name.lower().endswith(".seg.nrrd")


def _children(folder: Path) -> list[Path]:
    found = (each for each in folder.glob("*") if not is_hidden(each.name))
    return sorted(found, key=lambda each: natural_key(each.name))
