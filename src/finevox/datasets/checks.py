"""Reading every case of a dataset once, and listing all that is wrong with them."""

import logging
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import compress

import numpy as np

from finevox.datasets import label_names
from finevox.datasets.case import Case, Dataset
from finevox.datasets.facts import CaseFacts, Problem, Survey, facts_of
from finevox.errors import InputError, listed
from finevox.io.probing import needs_reference
from finevox.parallel import map_ahead
from finevox.progress import OnCount
from finevox.targets import name_key
from finevox.volume import Volume

log = logging.getLogger(__name__)

_SPACING_RATIO = 3.0
_INTENSITY_RATIO = 10.0
_CT_SHIFT_HU = 500.0


def survey(
    dataset: Dataset,
    *,
    visit: Callable[[Case, Volume, Volume], None] | None = None,
    on_progress: OnCount | None = None,
) -> Survey:
    """Check each case, and hand each readable scan and mask to `visit`, on a worker thread."""

    def examine(case: Case) -> CaseFacts | list[str]:
        scan = None
        try:
            with case.memory_named():
                scan = case.read_image()
                mask = case.read_label(scan)
                if visit:
                    visit(case, scan, mask)
                return facts_of(case, scan, mask)
        except InputError as error:
            return [str(error), *(() if scan else _label_fault(case))]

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
    if (
        not dataset.targets
        and len(found.label_names) > 1
        and all(name == str(v) for v, name in found.label_names.items())
    ):
        log.info(
            "The labels have no names. %s can give them.", dataset.folder / label_names.FILE_NAME
        )
    return found


def _label_fault(case: Case) -> list[str]:
    if case.label and needs_reference(case.label):
        return []
    try:
        case.read_label()
    except InputError as error:
        return [str(error)]
    return []


def _label_problems(found: Survey) -> Iterator[Problem]:
    dataset, names = found.dataset, found.label_names
    known = {*names, *(value for target in dataset.targets for value in target.values)}
    cases_with = Counter(value for each in found.facts.values() for value in each.label_values)
    for name, facts in found.facts.items():
        if not facts.label_values:
            yield Problem("warning", name, "its label map is empty.")
        if facts.is_sparse:
            yield Problem("warning", name, "only lone slices have labels; train with --sparse.")
        if stray := [value for value in facts.label_values if value not in known]:
            message = (
                f"has label values {listed(stray)}; the dataset names {listed(sorted(known))}."
            )
            yield Problem("error", name, f"{message} Fix the file, or name them with --target.")
        lone = [value for value in facts.label_values if cases_with[value] == 1]
        if lone and not dataset.label_names and len(found.facts) >= 4:
            yield Problem("warning", name, f"no other case has label values {listed(lone)}.")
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
