"""Between a label map and a list of named structures, which may overlap."""

import colorsys
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial

import numpy as np

from finevox.errors import InputError, unknown_name
from finevox.geometry import Array, Grid, bounding_box
from finevox.io.options import ReadOptions
from finevox.labels import holds, label_dtype, label_values
from finevox.targets import Target, name_key, with_unnamed
from finevox.volume import Colour, Source, Volume

# A structure that lies this much inside another is part of it, as a tumour is of its organ.
_INSIDE = 0.95
_VALUES_TEXT = re.compile(r"Label values (-?\d+(?:,-?\d+)*)")


@dataclass(frozen=True)
class Structure:
    """
    Attributes:
        value: Its number in the file.
        inside: Reads its boolean mask.
        description: May hold the text that `describe_values` wrote.
    """

    name: str
    value: int
    inside: Callable[[], Array]
    colour: Colour | None = None
    description: str = ""

    @property
    def stated_values(self) -> tuple[int, ...]:
        match = _VALUES_TEXT.fullmatch(self.description)
        return tuple(map(int, match[1].split(","))) if match else ()


# The parts of each structure, by its name.
Groups = dict[str, list[Structure]]


def describe_values(target: Target) -> str:
    """DICOM numbers structures from 1, so their label values travel in their description."""
    return f"Label values {','.join(map(str, target.values))}"


def structures_of(mask: Volume) -> list[tuple[Target, Colour]]:
    """The mask's targets, then any value that none of them covers. DICOM needs at least one."""
    targets = with_unnamed(mask.targets, label_values(mask.array)) or [Target("1", (1,))]
    return [(target, colour_of(mask, _own_value(target, targets))) for target in targets]


def colour_of(mask: Volume, value: int) -> Colour:
    """The mask's own colour, or a hue a golden angle on from that of the value before."""
    red, green, blue = colorsys.hsv_to_rgb((value - 1) * 0.381966 % 1, 0.65, 0.9)
    return mask.label_colours.get(value, (round(red * 255), round(green * 255), round(blue * 255)))


def flatten(
    structures: Sequence[Structure], grid: Grid, source: Source, options: ReadOptions
) -> Volume:
    """One label map. A structure inside another stays part of that one's target.

    Chosen structures are numbered from 1, and a later one wins where they overlap in part.
    Without a choice, such an overlap is refused.
    """
    if options.structures:
        groups = _chosen(structures, source, options)
        values = list(range(1, len(groups) + 1))
    else:
        groups = {}
        for structure in structures:
            groups.setdefault(structure.name, []).append(structure)
        stated = [
            Target(name, parts[0].stated_values or (parts[0].value,))
            for name, parts in groups.items()
        ]
        values = [_own_value(target, stated) for target in stated]
        if all(each.stated_values for each in structures):
            return _volume(
                _painted(groups, stated, values, grid), groups, stated, values, grid, source
            )
        if len(set(values)) < len(values):
            values = list(range(1, len(groups) + 1))
    return _nested(
        groups, values, grid, source, later_wins=bool(options.structures) and options.later_wins
    )


def matching_names(choice: str, names: Sequence[str]) -> tuple[str, list[str]]:
    """What `NAME` or `NAME=PATTERN,...` is called, and which of `names` it stands for."""
    if exact := [name for name in names if name_key(name) == name_key(choice)]:
        return choice.strip(), exact
    called, _, patterns = choice.partition("=")
    keys = [name_key(pattern) for pattern in (patterns.split(",") if patterns else [called])]
    return called.strip(), [n for n in names if any(fnmatchcase(name_key(n), key) for key in keys)]


def _chosen(structures: Sequence[Structure], source: Source, options: ReadOptions) -> Groups:
    groups, names = {}, [structure.name for structure in structures]
    for choice in options.structures:
        called, matching = matching_names(choice, names)
        if not matching and not options.allow_absent:
            raise unknown_name(f"structure of {source.path},", choice, names)
        groups[called] = [structure for structure in structures if structure.name in matching]
    if names and all(name.isdecimal() for name in names) and not any(groups.values()):
        raise InputError(f"{source.path}: has no label names to match with {', '.join(groups)}.")
    return groups


def _own_value(target: Target, targets: Sequence[Target]) -> int:
    inner = (each.values for each in targets if set(each.values) < set(target.values))
    return min(set(target.values).difference(*inner) or target.values)


def _blank(grid: Grid, values: list[int]) -> Array:
    return np.zeros(grid.shape, label_dtype(min(values, default=0), max(values, default=0)), "F")


def _painted(groups: Groups, targets: list[Target], values: list[int], grid: Grid) -> Array:
    labels = _blank(grid, values)
    for target, value in _outermost_first(targets, values):
        for part in groups[target.name]:
            np.copyto(labels, value, where=part.inside(), casting="unsafe")
    return labels


def _outermost_first(targets: list[Target], values: list[int]) -> list[tuple[Target, int]]:
    return sorted(zip(targets, values, strict=True), key=lambda row: -len(row[0].values))


def _nested(
    groups: Groups,
    values: list[int],
    grid: Grid,
    source: Source,
    *,
    later_wins: bool,
) -> Volume:
    """Paint the structures, and find from their overlaps which lie inside which."""
    found = {}
    for value, parts in zip(values, groups.values(), strict=True):
        inside = np.zeros(grid.shape, bool, "F")
        for part in parts:
            inside |= part.inside()
        if box := bounding_box(inside):
            found[value] = box, np.array(inside[box]), int(np.count_nonzero(inside[box]))
    order = list(found) if later_wins else sorted(found, key=lambda value: -found[value][2])
    names = dict(zip(values, groups, strict=True))
    members = {value: {value} for value in values}
    labels = _blank(grid, values)
    for value in order:
        box, inside, size = found[value]
        under = labels[box][inside]
        for other in label_values(under):
            around = [each for each in members if other in members[each]]
            outer = [each for each in around if holds(under, members[each]).sum() >= _INSIDE * size]
            if (
                other not in outer
                and not later_wins
                and not any(o in members[other] for o in outer)
            ):
                raise InputError(
                    f"{source.path}: '{names[value]}' and '{names[other]}' overlap in part, so "
                    "they do not fit one label map. Choose with --structure NAME, once for each; "
                    f"a later one wins. It has: {', '.join(groups)}."
                )
            for each in outer:
                members[each].add(value)
        np.copyto(labels[box], value, where=inside, casting="unsafe")
    targets = [Target(names[value], tuple(members[value])) for value in values]
    return _volume(labels, groups, targets, values, grid, source)


def _volume(
    labels: Array,
    groups: Groups,
    targets: list[Target],
    values: list[int],
    grid: Grid,
    source: Source,
) -> Volume:
    rows = _outermost_first(targets, values)
    colours = {value: groups[t.name][0].colour for t, value in rows if groups[t.name]}
    return Volume(
        labels,
        grid.affine,
        label_names={value: target.name for target, value in rows},
        label_colours={value: colour for value, colour in colours.items() if colour},
        targets=tuple(targets),
        source=source,
    )


def structures_in(mask: Volume) -> list[Structure]:
    """A label map's targets, and its labels, each by its name or else its value."""
    labels = {value: str(value) for value in label_values(mask.array)} | dict(mask.label_names)
    named = {name: (value,) for value, name in labels.items()} | {
        t.name: t.values for t in mask.targets
    }
    return [
        Structure(
            name, values[0], partial(holds, mask.array, values), mask.label_colours.get(values[0])
        )
        for name, values in named.items()
    ]
