"""Reading every case of a dataset once, and listing all that is wrong with them."""

import hashlib
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Literal

import numpy as np

from finevox.datasets.case import Case, Dataset
from finevox.errors import InputError
from finevox.geometry import Reorientation
from finevox.io.probing import needs_reference
from finevox.parallel import map_ahead
from finevox.targets import Target, name_key, targets_of_labels
from finevox.volume import Volume, label_values

_SPACING_RATIO = 3.0
_INTENSITY_RATIO = 10.0
_CT_SHIFT_HU = 500.0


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
        digest: Equal for equal voxels, whatever their format and axis order.
    """

    spacing_mm: tuple[float, ...]
    modality: str | None
    channel_names: tuple[str, ...]
    levels: tuple[tuple[float, float], ...]
    label_values: tuple[int, ...]
    label_names: dict[int, str]
    targets: tuple[Target, ...]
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
    def channels(self) -> int:
        return Counter(len(each.levels) for each in self.facts.values()).most_common(1)[0][0]

    @property
    def modality(self) -> str | None:
        stated = Counter(each.modality for each in self.facts.values() if each.modality)
        return stated.most_common(1)[0][0] if stated else None


def survey(
    dataset: Dataset,
    *,
    visit: Callable[[Case, Volume, Volume], None] | None = None,
    on_progress: Callable[[int, int], None] | None = None,
) -> Survey:
    """Check each case, and hand each readable scan and mask to `visit`, on a worker thread."""

    def examine(case: Case) -> CaseFacts | list[str]:
        try:
            scan = case.read_image()
        except MemoryError:
            return ["there is not enough memory to read it."]
        except InputError as error:
            return [str(error), *_label_fault(case)]
        try:
            mask = case.read_label(scan)
        except InputError as error:
            return [str(error)]
        if visit:
            visit(case, scan, mask)
        return _facts(case, scan, mask)

    facts, problems = {}, []
    for done, result in enumerate(map_ahead(examine, dataset.cases)):
        name = dataset.cases[done].name
        if isinstance(result, CaseFacts):
            facts[name] = result
        else:
            problems += [Problem("error", name, message) for message in result]
        if on_progress:
            on_progress(done + 1, len(dataset.cases))
    found = Survey(dataset, facts, problems)
    for check in (_label_problems, _duplicates, _odd_cases, _odd_intensities) if facts else ():
        problems.extend(check(found))
    return found


def _label_fault(case: Case) -> list[str]:
    if case.label and needs_reference(case.label):
        return []
    try:
        case.read_label()
    except InputError as error:
        return [str(error)]
    return []


def _facts(case: Case, scan: Volume, mask: Volume) -> CaseFacts:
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
        digest=hashlib.sha256(samples.tobytes() + total.encode()).hexdigest(),
    )


def _label_problems(found: Survey) -> Iterator[Problem]:
    dataset, names = found.dataset, found.label_names
    known = {*names, *(value for target in dataset.targets for value in target.values)}
    cases_with = Counter(value for each in found.facts.values() for value in each.label_values)
    for name, facts in found.facts.items():
        if not facts.label_values:
            yield Problem("warning", name, "its label map is empty.")
        if stray := [value for value in facts.label_values if value not in known]:
            message = (
                f"has label values {_listed(stray)}; the dataset names {_listed(sorted(known))}."
            )
            yield Problem("error", name, f"{message} Fix the file, or name them with --target.")
        lone = [value for value in facts.label_values if cases_with[value] == 1]
        if lone and not dataset.label_names and len(found.facts) >= 4:
            yield Problem("warning", name, f"no other case has label values {_listed(lone)}.")
        for value, own in facts.label_names.items():
            if name_key(own) != name_key(names.get(value, own)):
                message = f"calls label {value} '{own}', and other cases call it '{names[value]}'."
                yield Problem("error", name, message)


def _duplicates(found: Survey) -> Iterator[Problem]:
    first: dict[str, str] = {}
    for name, facts in found.facts.items():
        if first.setdefault(facts.digest, name) != name:
            yield Problem("warning", name, f"is the same scan as {first[facts.digest]}.")


def _odd_cases(found: Survey) -> Iterator[Problem]:
    spacing = np.median([each.spacing_mm for each in found.facts.values()], axis=0)
    modality, channels = found.modality, found.channels
    for name, facts in found.facts.items():
        if facts.modality and facts.modality != modality:
            yield Problem("error", name, f"is {facts.modality}, and most cases are {modality}.")
        if len(facts.levels) != channels:
            yield Problem("error", name, f"has {len(facts.levels)} channels, and most {channels}.")
        if np.abs(np.log(facts.spacing_mm / spacing)).max() > np.log(_SPACING_RATIO):
            own, usual = (" x ".join(f"{s:.3g}" for s in x) for x in (facts.spacing_mm, spacing))
            yield Problem("warning", name, f"has voxels of {own} mm, and most of {usual} mm.")


def _odd_intensities(found: Survey) -> Iterator[Problem]:
    channels, is_ct = found.channels, found.modality == "CT"
    cases = {name: f.levels for name, f in found.facts.items() if len(f.levels) == channels}
    for channel, levels in enumerate(np.swapaxes(list(cases.values()), 0, 1)):
        usual, spans = np.median(levels, axis=0), np.log(np.ptp(levels, axis=1) + 1e-9)
        odd = np.abs(spans - np.median(spans)) > np.log(_INTENSITY_RATIO)
        if is_ct:
            odd |= (levels - usual).min(axis=1) > _CT_SHIFT_HU
        else:
            # MR has no unit, so a scale that several cases share is just another scanner's.
            odd &= [np.mean(np.abs(spans - span) < np.log(3)) < 0.1 for span in spans]
        for name, (low, high) in compress(zip(cases, levels, strict=True), odd):
            own, others = f"{low:.4g} to {high:.4g}", f"{usual[0]:.4g} to {usual[1]:.4g}"
            yield Problem(
                "warning", name, f"channel {channel} runs from {own}, and most from {others}."
            )


def _listed(values: Sequence[int]) -> str:
    return ", ".join(map(str, values[:20])) + (", ..." if len(values) > 20 else "")
