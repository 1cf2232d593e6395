"""The plan: every choice that was derived from the data, kept readable in the model file."""

from math import prod
from typing import Annotated, Literal

from pydantic import AfterValidator, PositiveFloat, PositiveInt, model_validator

from finevox.nets import ARCHITECTURES, Layout
from finevox.records import Record

MAX_PATCH_VOXELS = 1 << 27


def _ascending(window: tuple[float, float]) -> tuple[float, float]:
    if window[0] >= window[1]:
        raise ValueError("expected the lowest value, then the highest")
    return window


Window = Annotated[tuple[float, float], AfterValidator(_ascending)]


class Normalisation(Record):
    """How one channel's values are scaled.

    "fixed" clips to `window` and applies the dataset's `mean` and `std`, for units such as HU.
    "standardise" uses each scan's own mean and deviation, without its empty background.
    "equalise" maps `window` to 0-1 and then equalises each scan's histogram.
    """

    method: Literal["fixed", "standardise", "equalise"]
    window: Window | None = None
    mean: float = 0.0
    std: PositiveFloat = 1.0

    @property
    def span(self) -> tuple[float, float]:
        """The normalised values that stand for grey levels 0 and 255."""
        if self.method == "fixed" and self.window:
            return (self.window[0] - self.mean) / self.std, (self.window[1] - self.mean) / self.std
        return (0.0, 1.0) if self.method == "equalise" else (-3.0, 5.0)


class CRFWidths(Record):
    """The widths of Eq. 10. `theta_beta` is in grey levels from 0 to 255."""

    theta_alpha_mm: PositiveFloat
    theta_beta: PositiveFloat
    theta_gamma_mm: PositiveFloat


class Plan(Record):
    """Sizes run along the axes nearest to right, anterior and superior.

    Attributes:
        crop: Whether to cut away the empty border of a scan first.
        sided_axes: Axes along which a mirror would turn one label into another, or misplace it.
        crf: The CRF layer that trains with the network, if the architecture has one.
    """

    spacing_mm: tuple[PositiveFloat, PositiveFloat, PositiveFloat]
    normalisation: tuple[Normalisation, ...]
    crop: bool
    patch: tuple[PositiveInt, PositiveInt, PositiveInt]
    batch: PositiveInt
    sided_axes: tuple[Literal[0, 1, 2], ...]
    arch: str
    layout: Layout
    crf: CRFWidths | None = None

    @model_validator(mode="after")
    def _fits_its_network(self) -> "Plan":
        if self.arch not in ARCHITECTURES:
            raise ValueError(f"unknown architecture '{self.arch}'")
        if any(a % b for a, b in zip(self.patch, self.layout.total_stride, strict=True)):
            raise ValueError(f"the patch must be a multiple of {self.layout.total_stride}")
        if prod(self.patch) > MAX_PATCH_VOXELS:
            raise ValueError(f"the patch must have at most {MAX_PATCH_VOXELS:,} voxels")
        if len(self.normalisation) != self.layout.inputs:
            raise ValueError("each channel needs a normalisation")
        return self

    def __str__(self) -> str:
        return (
            f"{self.arch} of widths {'-'.join(map(str, self.layout.widths))}, voxels of "
            f"{' x '.join(f'{step:.3g}' for step in self.spacing_mm)} mm, "
            f"{self.batch} patches of {' x '.join(map(str, self.patch))}"
        )
