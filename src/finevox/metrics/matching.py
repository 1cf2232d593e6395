"""Deciding which labels of a predicted mask stand for which of the truth's."""

import logging
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import count, permutations

from finevox.errors import InputError, listed, unknown_name
from finevox.labels import label_values
from finevox.targets import Target, name_key, parse_targets
from finevox.volume import Volume

log = logging.getLogger(__name__)
_HINT = "Say what to compare, as in --target liver=1,2 or, where values differ, --target liver=1:6."


@dataclass(frozen=True)
class Match:
    name: str
    predicted: frozenset[int]
    truth: frozenset[int]

    @classmethod
    def of(cls, target: Target) -> "Match":
        """With the same values on both sides."""
        return Match(target.name, frozenset(target.values), frozenset(target.values))


def match_targets(
    predicted: Volume,
    truth: Volume,
    requested: Sequence[Target | str] = (),
    ignore_label: int | None = None,
) -> list[Match]:
    """Match as requested, else by name, else by value. Raise where that would be a guess."""
    if requested:
        matches = [_requested(str(each), predicted, truth) for each in requested]
        parse_targets(Target(match.name, tuple(match.truth)) for match in matches)
        return matches
    found = {side: set(label_values(side.array)) - {ignore_label} for side in (predicted, truth)}
    named = predicted if _is_named(predicted) else truth
    if not _is_named(named):
        in_either = sorted(found[predicted] | found[truth])
        return [Match.of(Target(str(value), (value,))) for value in in_either]
    for side, values in found.items():
        namer = side if _is_named(side) else named
        if stray := values - _named_values(namer):
            raise InputError(
                f"{side.name}: holds values ({listed(sorted(stray))}) that are not among the named "
                f"labels ({listed(sorted(_named_values(namer)))}), so its numbering is unclear. "
                f"{_HINT}"
            )
    if _is_named(predicted) and _is_named(truth):
        return _by_name(predicted, truth, found)
    return [Match.of(target) for target in named.targets]


def _requested(text: str, predicted: Volume, truth: Volume) -> Match:
    """Read `NAME`, `NAME=LABELS` or `NAME=PREDICTED:TRUTH`. A label is a value or a name."""
    name, _, labels = (part.strip() for part in text.partition("="))
    ours, colon, theirs = (labels or name).partition(":")
    theirs = theirs if colon else ours
    return Match(name, _values(ours, predicted, truth), _values(theirs, truth, predicted))


def _values(labels: str, mask: Volume, other: Volume) -> frozenset[int]:
    named = mask if _is_named(mask) else other
    known: dict[str, tuple[int, ...]] = {
        name: (value,) for value, name in named.label_names.items()
    }
    known |= {target.name: target.values for target in named.targets}
    by_key = {name_key(name): values for name, values in known.items()}
    values: set[int] = set()
    for label in map(str.strip, labels.split(",")):
        if label.removeprefix("-").isdecimal():
            values.add(int(label))
        elif name_key(label) in by_key:
            values.update(by_key[name_key(label)])
        elif known:
            raise unknown_name(f"label of {named.name},", label, known)
        else:
            raise InputError(f"Neither mask names its labels, so '{label}' is unknown. {_HINT}")
    return frozenset(Target(labels, tuple(values)).values)


def _by_name(predicted: Volume, truth: Volume, found: dict[Volume, set[int]]) -> list[Match]:
    ours, theirs = (
        {name_key(target.name): target for target in parse_targets(side.targets)}
        for side in (predicted, truth)
    )
    matches = [
        Match(target.name, frozenset(ours[key].values), frozenset(target.values))
        for key, target in theirs.items()
        if key in ours
    ]
    both = (
        f"{predicted.name} has {' '.join(map(str, ours.values()))}, and "
        f"{truth.name} has {' '.join(map(str, theirs.values()))}"
    )
    if not matches:
        raise InputError(f"No target has the same name on both sides: {both}. {_HINT}")
    joins_more = any(
        narrow < wide and (wide - narrow) & found[side]
        for match in matches
        for narrow, wide, side in (
            (match.truth, match.predicted, truth),
            (match.predicted, match.truth, predicted),
        )
    )
    nests_otherwise = any(
        (a.predicted < b.predicted and (a.truth - b.truth) & found[truth])
        or (a.truth < b.truth and (a.predicted - b.predicted) & found[predicted])
        for a, b in permutations(matches, 2)
    )
    if joins_more or nests_otherwise:
        raise InputError(f"Targets of one name join different labels: {both}. {_HINT}")
    if unmatched := [
        t.name for key, t in (ours | theirs).items() if (key in ours) != (key in theirs)
    ]:
        log.warning("Not scored, as only one side has them: %s.", ", ".join(unmatched))
    return matches


def _is_named(mask: Volume) -> bool:
    """A label that is only called by its number has no name."""
    return any(target.name != str(target.values[0]) for target in mask.targets)


def _named_values(mask: Volume) -> set[int]:
    return {value for target in mask.targets for value in target.values} | set(mask.label_names)


def with_empty_targets(mask: Volume, names: Iterable[str]) -> Volume:
    """`mask`, with a target that has no voxels for each of `names` that it lacks."""
    own = {name_key(target.name) for target in mask.targets}
    lacking = {name_key(name): name for name in names if name_key(name) not in own}
    if not lacking or not mask.targets:
        return mask
    unused = count(max(_named_values(mask) | {int(mask.array.max())}) + 1)
    empty = (Target(name, (next(unused),)) for name in lacking.values())
    return replace(mask, targets=(*mask.targets, *empty))
