"""BraTS as downloaded: a folder for each case, in the naming up to 2021 or that from 2023."""

import re
from pathlib import Path

from finevox import io
from finevox.datasets.case import Case, Dataset
from finevox.io import ReadOptions
from finevox.io.channels import channel_key, split_channel
from finevox.targets import Target

CHANNEL_NAMES = ("FLAIR", "T1", "T1ce", "T2")
# Deep enough for the cases under an archive's own folder and HGG or LGG.
_FOLDER_PATTERNS = ("*", "*/*", "*/*/*", "*/*/*/*")


def open_brats(root: Path, options: ReadOptions) -> Dataset | None:
    groups: dict[tuple[Path, str], dict[str, Path]] = {}
    for path in sorted(path for pattern in _FOLDER_PATTERNS for path in root.glob(pattern)):
        if io.is_volume_file(path) and path.is_file():
            name, key = split_channel(path)
            files = groups.setdefault((path.parent, name), {})
            # A file may lie beside its unpacked self.
            files.setdefault(key, path)
    keys = [channel_key(name) for name in CHANNEL_NAMES]
    if not any(files.keys() >= {*keys, "seg"} for files in groups.values()):
        return None
    groups = {place: files for place, files in groups.items() if files.keys() & set(keys)}
    enhancing = min(enhancing_value(files["seg"]) for files in groups.values() if "seg" in files)
    cases = []
    for (folder, prefix), files in groups.items():
        name = prefix or folder.resolve().name
        # One case of BraTS 2020 has a label file that is named unlike all others.
        label = files.get("seg") or next(folder.glob("*_Segm.nii*"), None)
        cases.append(
            Case(
                name,
                tuple(files.get(key, folder / f"{name}_{key}.nii.gz") for key in keys),
                label,
                # From 2023, the last number counts one patient's scans.
                patient=re.sub(r"(?<=-\d{5})-\d{3}$", "", name),
                options=options,
                stratum=folder.parent.name,
                relabel={4: 3} if label and enhancing_value(label) != enhancing else {},
            )
        )
    return Dataset(root, "BraTS", tuple(cases), CHANNEL_NAMES, "MR", *brats_labels(enhancing))


def enhancing_value(label: Path) -> int:
    """Enhancing tumour is 4 in `case_seg` files (up to 2021) and 3 in `case-seg` files."""
    return 3 if io.case_name(label).lower().endswith("-seg") else 4


def brats_labels(enhancing: int) -> tuple[dict[int, str], tuple[Target, ...]]:
    """BraTS's label names, and its regions: whole tumour, tumour core and enhancing tumour."""
    names = {1: "necrosis", 2: "oedema", enhancing: "enhancing tumour"}
    regions = {"WT": (1, 2, enhancing), "TC": (1, enhancing), "ET": (enhancing,)}
    return names, tuple(Target(*region) for region in regions.items())
