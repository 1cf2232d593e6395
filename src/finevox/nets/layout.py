"""The sizes from which every network is built."""

from dataclasses import dataclass
from math import prod

Triple = tuple[int, int, int]


@dataclass(frozen=True)
class Layout:
    """Sizes for each level of a network, from the finest to the coarsest.

    Attributes:
        widths: Feature channels.
        kernels: 3 along each axis, or 1 along one whose voxels are much thicker than the others'.
        strides: The pooling from each level to the next, so one fewer than the levels.
        depths: Blocks on the way down and again on the way up, where the network has a choice.
    """

    inputs: int
    outputs: int
    widths: tuple[int, ...]
    kernels: tuple[Triple, ...]
    strides: tuple[Triple, ...]
    depths: tuple[int, ...]

    def __post_init__(self) -> None:
        if not len(self.widths) == len(self.kernels) == len(self.depths) == len(self.strides) + 1:
            raise ValueError("each level needs a width, a kernel and a depth, and a stride between")
        sizes = (self.inputs, self.outputs, *self.widths)
        steps = [step for each in (*self.kernels, *self.strides) for step in each]
        if not (
            all(0 < size <= 1024 for size in sizes)
            and all(0 < step <= 3 for step in steps)
            and all(0 <= depth <= 8 for depth in self.depths)
            and 0 < len(self.widths) <= 8
        ):
            raise ValueError("the network's sizes are out of range")

    @property
    def total_stride(self) -> tuple[int, ...]:
        """What a window's size must be a multiple of."""
        return tuple(prod(stride[axis] for stride in self.strides) for axis in range(3))
