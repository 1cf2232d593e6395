"""What one pass over a dataset finds in its cases."""

import hashlib
from collections import Counter
from dataclasses import dataclass
from typing import Literal

import numpy as np

from finevox.datasets.case import Case, Dataset
from finevox.datasets.sparse import looks_sparse
from finevox.geometry import Reorientation
from finevox.labels import label_values
from finevox.targets import Target, targets_of_labels
from finevox.volume import Volume


@dataclass(frozen=True)
class Problem:
    """An error stops training, and a warning does not."""

    severity: Literal["error", "warning"]
    case: str
    message: str

    def __str__(self) -> str:
        return (
            self.message if self.message.startswith(self.case) else f"{self.case}: {self.message}"
        )


@dataclass(frozen=True)
class CaseFacts:
    """
    Attributes:
        spacing_mm: Along RAS axes.
        levels: Each channel's 1st and 99th percentile.
        is_sparse: Only lone slices are drawn, and nothing marks the others as unlabelled.
        digest: Equal for equal voxels, whatever their format and axis order.
    """

    spacing_mm: tuple[float, ...]
    modality: str | None
    channel_names: tuple[str, ...]
    levels: tuple[tuple[float, float], ...]
    label_values: tuple[int, ...]
    label_names: dict[int, str]
    targets: tuple[Target, ...]
    is_sparse: bool
    digest: str


@dataclass(frozen=True)
class Survey:
    dataset: Dataset
    facts: dict[str, CaseFacts]
    problems: list[Problem]

    @property
    def errors(self) -> list[Problem]:
        return [problem for problem in self.problems if problem.severity == "error"]

    @property
    def label_values(self) -> list[int]:
        return sorted({value for each in self.facts.values() for value in each.label_values})

    @property
    def label_names(self) -> dict[int, str]:
        """The dataset's names, else those in its files, else the values themselves."""
        names = {value: str(value) for value in self.label_values}
        for each in self.facts.values():
            names |= each.label_names
        return dict(self.dataset.label_names) or names

    @property
    def targets(self) -> tuple[Target, ...]:
        """The dataset's own, else one for each label, with what lies inside it in every case."""
        own = targets_of_labels(self.label_names)
        return self.dataset.targets or tuple(
            Target(t.name, (*t.values, *self._inside(t))) for t in own
        )

    def _inside(self, target: Target) -> set[int]:
        inside, outside = set[int](), set[int]()
        for facts in self.facts.values():
            values = {v for t in facts.targets if t.name == target.name for v in t.values}
            inside |= values
            outside |= set(facts.label_values) - values
        return inside - outside

    @property
    def sparse_cases(self) -> list[str]:
        return [name for name, each in self.facts.items() if each.is_sparse]

    @property
    def channels(self) -> int:
        return Counter(len(each.levels) for each in self.facts.values()).most_common(1)[0][0]

    @property
    def modality(self) -> str | None:
        stated = Counter(each.modality for each in self.facts.values() if each.modality)
        return stated.most_common(1)[0][0] if stated else None


def facts_of(case: Case, scan: Volume, mask: Volume) -> CaseFacts:
    upright = scan.reoriented(Reorientation.to_ras(scan.affine))
    step = max(round((np.prod(scan.grid.shape) / 4000) ** (1 / 3)), 1)
    samples = np.array([each[::step, ::step, ::step] for each in upright.channel_arrays], "f4")
    levels = np.percentile(samples.reshape(len(samples), -1), [1, 99], axis=1).T
    total = f"{scan.array.sum(dtype=np.float64):.9g}"
    return CaseFacts(
        spacing_mm=upright.spacing_mm,
        modality=scan.modality,
        channel_names=scan.channel_names,
        levels=tuple((low, high) for low, high in levels.tolist()),
        label_values=tuple(v for v in label_values(mask.array) if v != case.ignore_label),
        label_names=dict(mask.label_names),
        targets=mask.targets,
        is_sparse=case.ignore_label is None and looks_sparse(mask.array),
        digest=hashlib.sha256(samples.tobytes() + total.encode()).hexdigest(),
    )
