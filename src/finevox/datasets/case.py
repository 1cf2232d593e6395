"""What every layout gives: a list of cases, and what their channels and labels mean."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from finevox import io
from finevox.errors import InputError
from finevox.resampling import resample
from finevox.targets import Target
from finevox.volume import Volume


@dataclass(frozen=True)
class Case:
    """One scan, with its labels if it has any. Nothing is read until it is asked for.

    Attributes:
        images: One path for each channel, or one path that holds all channels.
        patient: Cases of one patient stay on one side of a split.
        relabel: Stored label values that stand for others in this dataset.
    """

    name: str
    images: tuple[Path, ...]
    label: Path | None = None
    channel_names: tuple[str, ...] = ()
    modality: str | None = None
    label_names: Mapping[int, str] = field(default_factory=dict)
    targets: tuple[Target, ...] = ()
    patient: str | None = None
    relabel: Mapping[int, int] = field(default_factory=dict)

    @property
    def paths(self) -> tuple[Path, ...]:
        return (*self.images, self.label) if self.label else self.images

    def read_image(self) -> Volume:
        """All channels, on the grid of the first."""
        for name, path in zip(self.channel_names, self.images, strict=False):
            if not path.exists():
                raise InputError(f"{self.name}: channel {name} is missing (expected {path}).")
        first, *others = (io.read(path).require_finite() for path in self.images)
        if others:
            parts = [first, *(resample(other, first.grid) for other in others)]
            channels = [channel.T for part in parts for channel in part.channel_arrays]
            first = replace(first, array=np.stack(channels).T, channel_names=())
        if self.channel_names and first.channels != len(self.channel_names):
            raise InputError(
                f"{first.name}: has {first.channels} channel(s), expected "
                f"{len(self.channel_names)}: {', '.join(self.channel_names)}."
            )
        return replace(
            first,
            channel_names=first.channel_names or self.channel_names,
            modality=first.modality or self.modality,
        )

    def read_label(self, image: Volume | None = None) -> Volume:
        """The label map, in the axis order of `image` if that is given."""
        if self.label is None:
            raise InputError(f"{self.name}: has no label file.")
        mask = io.read(self.label).as_mask()
        for stored, meant in self.relabel.items():
            mask = replace(mask, array=np.where(mask.array == stored, meant, mask.array))
        if self.label_names or self.targets:
            mask = replace(mask, label_names=self.label_names, targets=self.targets)
        return mask if image is None else mask.aligned_to(image)


@dataclass(frozen=True)
class Dataset:
    """Labelled cases that share their channels and labels.

    Attributes:
        label_names: Empty where the layout names no labels.
        targets: What to segment unless the user chooses; empty means each label found.
        ignore_label: The value of voxels that nobody labelled.
    """

    root: Path
    layout: str
    cases: tuple[Case, ...]
    channel_names: tuple[str, ...]
    modality: str | None = None
    label_names: Mapping[int, str] = field(default_factory=dict)
    targets: tuple[Target, ...] = ()
    ignore_label: int | None = None

    def __post_init__(self) -> None:
        if not self.cases:
            raise InputError(f"{self.root}: holds no labelled cases ({self.layout} layout).")
        seen: dict[str, Case] = {}
        for case in self.cases:
            if seen.setdefault(case.name, case) is not case:
                raise InputError(
                    f"{self.root}: two cases are named {case.name} ({seen[case.name].images[0]} "
                    f"and {case.images[0]}). Rename or remove one."
                )
        described = tuple(
            replace(
                case,
                channel_names=self.channel_names,
                modality=self.modality,
                label_names=self.label_names,
                targets=self.targets,
            )
            for case in self.cases
        )
        object.__setattr__(self, "cases", described)
