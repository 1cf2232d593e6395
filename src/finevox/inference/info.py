"""Everything in a model file apart from its weights."""

from typing import Annotated, Any, Literal

from pydantic import Field, NonNegativeFloat, model_validator

from finevox.preprocess.coding import Coding
from finevox.preprocess.plan import CRFWidths, Plan
from finevox.records import Record
from finevox.targets import Target

# Version 1 differs only in that its k2 is never negative.
FORMAT_VERSION = 2
Backend = Literal["auto", "torch"]


class CRFSettings(CRFWidths):
    """A CRF on the scan's own grid, with the weights of its bilateral and spatial kernels.

    A negative `k2` on a kernel as wide as the bilateral one cancels what mere nearness says. That
    leaves the votes of like intensities, and a small structure is not outvoted by its surroundings.
    """

    k1: NonNegativeFloat
    k2: float

    @classmethod
    def by_contrast(cls, theta_alpha_mm: float, theta_beta: float, k1: float) -> "CRFSettings":
        widths = {"theta_alpha_mm": theta_alpha_mm, "theta_gamma_mm": theta_alpha_mm}
        return cls(**widths, theta_beta=theta_beta, k1=k1, k2=round(-0.9 * k1, 3))

    def __str__(self) -> str:
        return (
            f"CRF with k1 {self.k1:g} ({self.theta_alpha_mm:.3g} mm, {self.theta_beta:g} grey "
            f"levels) and k2 {self.k2:g} ({self.theta_gamma_mm:.3g} mm)"
        )


class CleanUp(Record):
    """Which connected pieces of a target to remove."""

    keep_largest: bool = False
    min_ml: NonNegativeFloat = 0.0

    def __str__(self) -> str:
        rules = {
            "keep the largest piece": self.keep_largest,
            f"drop pieces under {self.min_ml:g} ml": self.min_ml,
        }
        return ", and ".join(rule for rule, applies in rules.items() if applies)


class Refinement(Record):
    """What is done to the network's answer."""

    crf: CRFSettings | None = None
    clean_up: dict[str, CleanUp] = {}

    def __bool__(self) -> bool:
        return bool(self.crf or self.clean_up)

    def __str__(self) -> str:
        rules = (f"{name}: {rule}" for name, rule in self.clean_up.items())
        return "; ".join([*([str(self.crf)] if self.crf else []), *rules]) or "none"


Summary = dict[str, dict[str, float | None]]


class Provenance(Record):
    """How the model came about. It names no case and no path.

    Attributes:
        interrupted: Whether training was stopped before the end of its schedule.
        validation: Mean scores for each target.
        unrefined: The same before the refinement, if there is one.
        test: The same on cases that nothing was tuned on, if any were kept back.
    """

    finevox_version: str = ""
    torch_version: str = ""
    recipe: dict[str, Any] = {}
    seed: int = 0
    device: str = ""
    training_cases: int = 0
    steps: int = 0
    training_seconds: float = 0.0
    interrupted: bool = False
    validation: Summary = {}
    unrefined: Summary = {}
    test: Summary = {}


class ModelInfo(Record):
    """
    Attributes:
        label_names: The name of each value that the model writes.
        mirror_axes: RAS axes that training flipped, and that prediction may flip.
        requires: What a scan must be, beyond its modality and channels.
        card: What its users should know, by topic.
        members: The networks whose probabilities are averaged: one for each fold.
    """

    format_version: int = FORMAT_VERSION
    plan: Plan
    channel_names: tuple[str, ...]
    modality: str | None
    targets: tuple[Target, ...]
    label_names: dict[int, str]
    mirror_axes: tuple[Literal[0, 1, 2], ...] = ()
    members: Annotated[int, Field(ge=1, le=100)] = 1
    requires: tuple[Literal["hounsfield", "no skull"], ...] = ()
    card: dict[str, str] = {}
    refinement: Refinement = Refinement()
    provenance: Provenance = Provenance()

    @model_validator(mode="after")
    def _fits_its_plan(self) -> "ModelInfo":
        layout = self.plan.layout
        if (len(self.channel_names), Coding(self.targets).outputs) != (
            layout.inputs,
            layout.outputs,
        ):
            raise ValueError("the channels and targets do not fit the network")
        return self
