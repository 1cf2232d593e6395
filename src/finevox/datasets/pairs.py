"""Pairing predicted masks with their truth, by case name."""

import logging
import re
from dataclasses import replace

from finevox.datasets.case import Case
from finevox.datasets.masks import find_masks, with_label_names
from finevox.errors import InputError, listed
from finevox.files import PathLike, as_path
from finevox.io import ReadOptions
from finevox.io.probing import needs_reference
from finevox.volume import Volume

log = logging.getLogger(__name__)

Pair = tuple[str, Volume | Case, Volume | Case]


def _is_one_mask(given: Volume | PathLike, found: dict[str, Volume | Case]) -> bool:
    """Whether the user named a mask itself, not a folder in which one was found."""
    return all(
        isinstance(each, Volume) or each.label == as_path(str(given)) for each in found.values()
    )


def read_pair(scan: Volume | None, pair: Pair) -> tuple[Volume, Volume]:
    """A mask that has a grid of its own is read first, and lends it to the other."""

    def mask(side: Volume | Case, grid: Volume | None) -> Volume:
        return side.read_label(grid) if isinstance(side, Case) else with_label_names(side.as_mask())

    _, ours, theirs = pair
    if scan is None and isinstance(theirs, Case) and theirs.label and needs_reference(theirs.label):
        if theirs.images:
            scan = theirs.read_image()
        elif isinstance(ours, Volume) or (ours.label and not needs_reference(ours.label)):
            found = mask(ours, None)
            return found, mask(theirs, found)
    true = mask(theirs, scan)
    return mask(ours, true), true


def find_pairs(
    predicted: Volume | PathLike, truth: Volume | PathLike, options: ReadOptions
) -> list[Pair]:
    ours, theirs = _by_name(predicted, replace(options, structures=())), _by_name(truth, options)
    # Beside one mask, a folder of masks that lacks its name holds one file for each structure.
    if len(ours) == 1 < len(theirs) and not ours.keys() & theirs.keys():
        theirs = _as_structures(truth, theirs)
    elif len(theirs) == 1 < len(ours) and not ours.keys() & theirs.keys():
        ours = _as_structures(predicted, ours)
    elif len(theirs) == 1 < len(ours):
        ours = {name: ours[name] for name in theirs}
    is_named = _is_one_mask(predicted, ours) or _is_one_mask(truth, theirs)
    if len(ours) == len(theirs) == 1 and is_named:
        (name, true), (own_name, found) = *theirs.items(), *ours.items()
        return [(name or own_name or "case", found, true)]
    if unknown := [name or "the mask" for name in ours if name not in theirs]:
        raise InputError(
            f"{truth}: has no case named {listed(unknown)}. Folders are matched by case "
            f"name, and its own are like {next(iter(theirs))}."
        )
    if skipped := len(theirs) - len(ours):
        log.warning("%d of the truth's %d cases have no prediction.", skipped, len(theirs))
    return [(name, found, theirs[name]) for name, found in ours.items()]


def _by_name(masks: Volume | PathLike, options: ReadOptions) -> dict[str, Volume | Case]:
    if isinstance(masks, Volume):
        return {"": masks}
    cases: dict[str, Volume | Case] = {}
    for case in find_masks(as_path(masks), options):
        if cases.setdefault(case.name, case) is not case:
            raise InputError(f"{masks}: has two masks named {case.name}. Remove one.")
    return cases


def _as_structures(
    folder: Volume | PathLike, cases: dict[str, Volume | Case]
) -> dict[str, Volume | Case]:
    first = next(iter(cases.values()))
    # Files that are named with numbers, or that a dataset describes, are cases.
    if isinstance(folder, Volume) or isinstance(first, Volume) or first.targets or first.images:
        return cases
    if all(re.search(r"\d", name) for name in cases):
        return cases
    path = as_path(folder)
    return {path.name: Case(path.name, (), path, options=first.options)}
