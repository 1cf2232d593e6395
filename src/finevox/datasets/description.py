"""The Decathlon's and nnU-Net's layouts, which a `dataset.json` describes."""

import re
from dataclasses import replace
from pathlib import Path

from pydantic import AliasChoices, BaseModel, Field

from finevox import io
from finevox.datasets.case import Case, Dataset
from finevox.errors import InputError
from finevox.io import ReadOptions
from finevox.io.channels import modality_of
from finevox.records import read_record
from finevox.targets import Target, targets_of_labels

_DECATHLON_BRAIN_LABELS = {1: "edema", 2: "non-enhancing tumor", 3: "enhancing tumour"}
_DECATHLON_BRAIN_TARGETS = (Target("WT", (1, 2, 3)), Target("TC", (2, 3)), Target("ET", (3,)))


class _Pair(BaseModel):
    image: str
    label: str


class _Description(BaseModel):
    channels: dict[int, str] = Field(validation_alias=AliasChoices("channel_names", "modality"))
    labels: dict[str, int | list[int] | str]
    training: list[_Pair] = []


def open_described(root: Path, options: ReadOptions) -> Dataset | None:
    path = root / "dataset.json"
    if not path.is_file():
        return None
    description = read_record(path, _Description)
    channel_names = tuple(name for _, name in sorted(description.channels.items()))
    label_names, targets, ignore_label = _labels(description, path)
    if description.training and (root / description.training[0].image).exists():
        layout = "Decathlon"
        cases = [
            Case(io.case_name(Path(pair.image)), (root / pair.image,), root / pair.label)
            for pair in description.training
        ]
    else:
        layout, cases = "nnU-Net", _numbered_cases(root, len(channel_names))
    cases = [replace(case, options=options) for case in cases]
    modality = modality_of(channel_names)
    return Dataset(
        root, layout, tuple(cases), channel_names, modality, label_names, targets, ignore_label
    )


def described_channels(images: Path) -> tuple[str, ...]:
    """The names of the channels in a folder such as `imagesTs`, if a `dataset.json` gives them."""
    path = images.absolute().parent / "dataset.json"
    if not (images.absolute().name.startswith("images") and path.is_file()):
        return ()
    return tuple(name for _, name in sorted(read_record(path, _Description).channels.items()))


def _numbered_cases(root: Path, channels: int) -> list[Case]:
    images, labels = (
        {io.case_name(path): path for path in sorted(root.glob(pattern)) if io.is_volume_file(path)}
        for pattern in ("imagesTr/*", "labelsTr/*")
    )
    names = {name if name in labels else re.sub(r"_\d{4}$", "", name) for name in images}
    cases = []
    for name in sorted(names | labels.keys()):
        stems = [name] if name in images else [f"{name}_{index:04}" for index in range(channels)]
        paths = tuple(images.get(stem, root / "imagesTr" / f"{stem}.nii.gz") for stem in stems)
        cases.append(Case(name, paths, labels.get(name)))
    return cases


def _labels(
    description: _Description, path: Path
) -> tuple[dict[int, str], tuple[Target, ...], int | None]:
    """The Decathlon maps values to names; nnU-Net maps names to values or lists of them."""
    labels = description.labels
    try:
        if all(key.lstrip("-").isdigit() for key in labels):
            names = {int(value): str(name) for value, name in labels.items() if int(value) != 0}
            is_brain = names == _DECATHLON_BRAIN_LABELS
            return names, _DECATHLON_BRAIN_TARGETS if is_brain else targets_of_labels(names), None
        regions = {
            name: tuple(values) if isinstance(values, list) else (int(values),)
            for name, values in labels.items()
        }
    except ValueError as error:
        raise InputError(f"{path}: labels must pair names with integers ({error}).") from error
    (ignore_label, *_) = regions.pop("ignore", (None,))
    targets = tuple(Target(name, values) for name, values in regions.items() if values != (0,))
    widest_first = sorted(targets, key=lambda target: -len(target.values))
    names = {value: target.name for target in widest_first for value in target.values}
    return names, targets, ignore_label
