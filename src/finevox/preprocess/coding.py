"""How label values become a network's outputs, and back."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from finevox.errors import InputError
from finevox.geometry import Array, bounding_box
from finevox.labels import holds, label_dtype
from finevox.targets import Target

if TYPE_CHECKING:
    from torch import Tensor

    from finevox.crf import Contenders

IGNORED = 255


@dataclass(frozen=True)
class Coding:
    """A voxel's class is 0 for the background, else 1 + the index of its innermost target.

    Disjoint targets share a softmax with the background. Nested ones have a sigmoid each.
    """

    targets: tuple[Target, ...]

    def __post_init__(self) -> None:
        if not 0 < len(self.targets) < IGNORED:
            raise InputError(f"Found {len(self.targets)} targets, expected 1 to {IGNORED - 1}.")
        for first, second in combinations(self.targets, 2):
            a, b = set(first.values), set(second.values)
            if a & b and not (a < b or b < a):
                raise InputError(
                    f"Targets {first} and {second} share labels, but neither lies strictly inside "
                    "the other. Make them disjoint or nested."
                )

    @cached_property
    def membership(self) -> Array:
        """(classes, targets): whether a class belongs to a target."""
        sets = [set(target.values) for target in self.targets]
        return np.array([[False] * len(sets), *([own <= each for each in sets] for own in sets)])

    @property
    def nested(self) -> bool:
        return bool(self.membership.sum() > len(self.targets))

    @property
    def outputs(self) -> int:
        return len(self.targets) + (not self.nested)

    @property
    def output_names(self) -> tuple[str, ...]:
        return ("background", *(target.name for target in self.targets))[self.nested :]

    @cached_property
    def outermost_first(self) -> list[int]:
        return sorted(range(len(self.targets)), key=lambda index: -len(self.targets[index].values))

    @cached_property
    def class_of_value(self) -> dict[int, int]:
        return {
            value: index + 1
            for index in self.outermost_first
            for value in self.targets[index].values
        }

    @cached_property
    def value_of_class(self) -> Array:
        """The label value to write: a class's lowest, or 0 where inner targets own them all."""
        lowest = {own: value for value, own in sorted(self.class_of_value.items(), reverse=True)}
        values = [lowest.get(own, 0) for own in range(len(self.targets) + 1)]
        return np.array(values, label_dtype(min(values), max(values)))

    def encode(self, labels: Array, ignore_label: int | None = None) -> Array:
        """The class of each voxel of a label map."""
        classes = np.zeros_like(labels, np.uint8)
        ignored = {} if ignore_label is None else {ignore_label: IGNORED}
        box = () if 0 in ignored else bounding_box(labels) or (slice(0),)
        for value, own in (self.class_of_value | ignored).items():
            np.copyto(classes[box], own, where=labels[box] == value)
        return classes

    def probabilities(self, logits: "Tensor", dim: int) -> "Tensor":
        return logits.sigmoid() if self.nested else logits.softmax(dim)

    def decide(self, probabilities: "Tensor | Contenders") -> "Tensor":
        """Classes from probabilities (outputs, ...)."""
        best = probabilities[0]
        classes = best.new_zeros(()).byte().expand(best.shape).clone()
        if self.nested:
            for index in self.outermost_first:
                classes.masked_fill_(probabilities[index] > 0.5, index + 1)
            return classes
        # A running maximum vectorises, and argmax over the first axis does not.
        for index in range(1, len(probabilities)):
            classes.masked_fill_((rival := probabilities[index]) > best, index)
            best = best.maximum(rival)
        return classes

    def decode(self, classes: Array) -> Array:
        """The label value of each class."""
        if np.array_equal(self.value_of_class, np.arange(len(self.value_of_class))):
            return classes
        return self.value_of_class[classes]

    def inside(self, classes: Array, index: int) -> Array:
        """Where a map of classes lies in target `index`."""
        return holds(classes, np.flatnonzero(self.membership[:, index]).tolist())

    def dice(self, confusion: Array) -> Array:
        """Each target's Dice from voxels counted by pair of classes; NaN where it has none."""
        both = ((confusion @ self.membership) * self.membership).sum(axis=0)
        return dice(both, (confusion.sum(axis=0) + confusion.sum(axis=1)) @ self.membership)

    def class_around(self, index: int) -> int:
        """The class of the target that encloses target `index` most tightly, or the background."""
        around = [each for each in self.outermost_first if self.membership[index + 1, each]]
        return around[-2] + 1 if len(around) > 1 else 0


def dice(both: Array, total: Array) -> Array:
    return np.where(total > 0, 2 * both / np.maximum(total, 1), np.nan)
