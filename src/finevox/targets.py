"""Targets: named sets of label values, which may join labels or nest in each other."""

import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from finevox.errors import InputError, unknown_name


@dataclass(frozen=True)
class Target:
    """A structure to segment or score: all voxels that hold one of `values`."""

    name: str
    values: tuple[int, ...]

    def __post_init__(self) -> None:
        object.__setattr__(self, "values", tuple(sorted({int(value) for value in self.values})))
        if not self.name or not self.values or 0 in self.values:
            raise InputError(
                f"Target '{self}' needs a name and label values other than 0, the background."
            )
        if max(map(abs, self.values)) >= 1 << 63:
            raise InputError(f"Target '{self.name}' has a label value that no file can hold.")

    def __str__(self) -> str:
        return f"{self.name}={','.join(map(str, self.values))}"

    @classmethod
    def parse(cls, text: str) -> "Target":
        """Read `liver=1,2`."""
        name, _, values = text.rpartition("=")
        if not name.strip() or not re.fullmatch(r"\s*-?\d+(\s*,\s*-?\d+)*\s*", values):
            raise InputError(f"Target '{text}': expected a name and label values, as in liver=1,2.")
        return cls(name.strip(), tuple(int(value) for value in values.split(",")))


def one_or_more(given: Any) -> tuple[Any, ...]:
    """A lone name or target counts as a list of one, not as its letters."""
    is_list = isinstance(given, Iterable) and not isinstance(given, str)
    return tuple(given) if is_list else (given,)


def parse_targets(
    targets: Iterable[Target | str], known: Iterable[Target] = ()
) -> tuple[Target, ...]:
    """Targets from a user's list, whose names must differ. A bare name picks a `known` one."""
    by_key = {name_key(target.name): target for target in known}

    def parse(text: str) -> Target:
        if "=" in text or not by_key:
            return Target.parse(text)
        if name_key(text) not in by_key:
            raise unknown_name("target", text, (target.name for target in by_key.values()))
        return by_key[name_key(text)]

    parsed = tuple(parse(each) if isinstance(each, str) else each for each in one_or_more(targets))
    names = [name_key(target.name) for target in parsed]
    for target in parsed:
        if names.count(name_key(target.name)) > 1:
            raise InputError(f"Two targets are named '{target.name}'. Give each its own name.")
    return parsed


def targets_of_labels(label_names: Mapping[int, str]) -> tuple[Target, ...]:
    """One target for each label name."""
    values: dict[str, list[int]] = {}
    for value, name in sorted(label_names.items()):
        if value != 0:
            values.setdefault(name, []).append(value)
    return tuple(Target(name, tuple(each)) for name, each in values.items())


def with_unnamed(targets: Iterable[Target], values: Iterable[int]) -> list[Target]:
    """`targets`, then one for each of `values` that none of them covers."""
    named = list(targets)
    covered = {0, *(value for target in named for value in target.values)}
    return named + [Target(str(value), (value,)) for value in sorted(set(values) - covered)]


def name_key(name: str) -> str:
    """What two spellings of a name share: `Left_Kidney` and `left kidney` have one key."""
    return re.sub(r"[\s_.-]+", "", name.casefold()).replace("tumor", "tumour")
