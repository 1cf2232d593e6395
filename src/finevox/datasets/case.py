"""What every layout gives: a list of cases, and what their channels and labels mean."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from finevox.datasets.sparse import mark_unlabelled_slices
from finevox.errors import InputError, exhausted_memory, listed
from finevox.io import Reader, ReadOptions
from finevox.io.channels import stack_channels
from finevox.io.tree import Node
from finevox.targets import Target
from finevox.volume import Volume

SPLITS_NAME = "splits_final.json"


@dataclass(frozen=True)
class Case:
    """One scan, with its labels if it has any. Nothing is read until it is asked for.

    Attributes:
        images: One path for each channel, or one path that holds all channels.
        patient: Cases of one patient stay on one side of a split.
        stratum: A kind of case, such as a tumour grade, that splits spread evenly.
        sparse: Slices without any label count as unlabelled, and get `ignore_label`.
        relabel: Stored label values that stand for others in this dataset.
    """

    name: str
    images: tuple[Path, ...]
    label: Path | None = None
    channel_names: tuple[str, ...] = ()
    modality: str | None = None
    label_names: Mapping[int, str] = field(default_factory=dict)
    targets: tuple[Target, ...] = ()
    ignore_label: int | None = None
    sparse: bool = False
    patient: str | None = None
    stratum: str = ""
    relabel: Mapping[int, int] = field(default_factory=dict)
    options: ReadOptions = field(default_factory=ReadOptions)

    @property
    def paths(self) -> tuple[Path, ...]:
        return (*self.images, self.label) if self.label else self.images

    @contextmanager
    def memory_named(self) -> Iterator[None]:
        """Blames this case if memory runs out."""
        try:
            yield
        except (MemoryError, RuntimeError) as error:
            if not (where := exhausted_memory(error)):
                raise
            advice = " Use --device cpu." if where == "GPU" else ""
            raise InputError(f"{self.name}: the {where} ran out of memory.{advice}") from error

    def read_image(self) -> Volume:
        """All channels, on the grid of the first."""
        for name, path in zip(self.channel_names or ("image",), self.images, strict=False):
            if not Node.find(path):
                raise InputError(f"{self.name}: channel {name} is missing (expected {path}).")
        reader = Reader(replace(self.options, structures=()))
        scan = stack_channels([reader.read(path) for path in self.images])
        if scan.source and scan.source.format in ("dicom-seg", "rtstruct", "seg-nrrd"):
            raise InputError(f"{scan.name}: holds labels ({scan.source.format}), expected a scan.")
        is_named = len(self.images) == 1 and scan.channels > 1 and scan.channel_names
        if self.channel_names and not is_named and scan.channels != len(self.channel_names):
            raise InputError(
                f"{scan.name}: has {scan.channels} channel(s), expected "
                f"{len(self.channel_names)}: {', '.join(self.channel_names)}."
            )
        return replace(
            scan,
            channel_names=scan.channel_names if is_named else self.channel_names,
            modality=scan.modality or self.modality,
        )

    def read_label(self, image: Volume | None = None) -> Volume:
        """The label map, on the grid of `image` if that is given."""
        if self.label is None:
            raise InputError(f"{self.name}: has no label file.")
        mask = Reader(self.options, image, is_mask=True).read(self.label).as_mask()
        for stored, meant in self.relabel.items():
            mask = replace(mask, array=np.where(mask.array == stored, meant, mask.array))
        if self.sparse and self.ignore_label is not None:
            mask = replace(mask, array=mark_unlabelled_slices(mask.array, self.ignore_label))
        if self.targets:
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
            raise InputError(f"{self.root}: holds no cases ({self.layout} layout).")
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
                ignore_label=self.ignore_label,
            )
            for case in self.cases
        )
        object.__setattr__(self, "cases", described)

    def __repr__(self) -> str:
        targets = f"; {listed(self.targets)}" if self.targets else ""
        return f"Dataset({self.root}: {len(self)} cases, {self.layout} layout{targets})"

    def __len__(self) -> int:
        return len(self.cases)

    def __getitem__(self, index: int) -> Case:
        return self.cases[index]

    @property
    def folder(self) -> Path:
        """Where its own folds and label names would be."""
        return self.root if self.root.is_dir() else self.root.parent

    @property
    def splits_path(self) -> Path:
        return self.folder / SPLITS_NAME
