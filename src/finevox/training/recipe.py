"""Recipes: how to train, as data."""

import tomllib
from importlib import resources
from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from finevox.datasets.splits import SplitRule
from finevox.errors import InputError, unknown_name
from finevox.files import PathLike, as_path, read_text, write_text
from finevox.preprocess.choices import Choices
from finevox.records import Record, validated

Share = Annotated[float, Field(ge=0, le=1)]
Decay = Annotated[float, Field(ge=0, lt=1)]


class Optimiser(Record):
    """
    Attributes:
        method: "muon" trains the hidden convolutions with Muon and all else with AdamW.
        warmup: The share of the run over which the rate rises from 0.
        decay: The share of the run over which it then falls to 0, at the end.
        freeze_norms: The last share of the run, in which batch norms act as in prediction.
        fine_tuning: The factor on the rate when training starts from a model; tripled for
            new targets.
    """

    method: Literal["muon", "adamw", "sgd"] = "muon"
    learning_rate: PositiveFloat = 0.012
    betas: tuple[Decay, Decay] = (0.9, 0.99)
    weight_decay: NonNegativeFloat = 0.05
    warmup: Share = 0.03
    decay: Share = 0.8
    freeze_norms: Decay = 0.1
    fine_tuning: PositiveFloat = 0.3


class Loss(Record):
    """(1 - alpha) Dice + alpha cross-entropy, as in Eq. 14 of the first paper.

    Attributes:
        alpha: "ramp" lets it rise from 0 to 1 over the run.
        beta: The weight of the background in the cross-entropy.
        balance: At first, classes weigh their rarity to this power in the cross-entropy.
        deep_supervision: The weight of the same loss on the features at half the resolution.
    """

    alpha: Share | Literal["ramp"] = 0.5
    beta: NonNegativeFloat = 1.0
    balance: Share = 0.3
    deep_supervision: NonNegativeFloat = 0.5


class Augmentation(Record):
    """
    Attributes:
        foreground: The share of patches that hold a voxel of a class drawn with equal odds.
        mirror: RAS axes to flip at random. One that the plan calls sided is never flipped.
        warp: The share of patches that are rotated and scaled.
        elastic_mm: The spread of the smooth displacement that warped patches also get.
        intensity: The spread of each channel's random gain and offset, in standard deviations.
        less_contrast: The share of CT patches whose enhancement is faded.
        thick_slices: The share that are blurred as by slices of up to 8 mm.
        cut_off: The share in which the scan ends early, at the head's or the feet's side.
        decoys: The share that are replaced by an unlabelled synthetic shape.
    """

    foreground: Share = 0.67
    mirror: tuple[Literal[0, 1, 2], ...] = (0,)
    warp: Share = 0.4
    rotation_degrees: Annotated[float, Field(ge=0, le=180)] = 15.0
    scale: Decay = 0.15
    elastic_mm: NonNegativeFloat = 0.0
    intensity: NonNegativeFloat = 0.1
    noise: NonNegativeFloat = 0.0
    less_contrast: Share = 0.0
    thick_slices: Share = 0.0
    cut_off: Share = 0.0
    decoys: Share = 0.0


class Recipe(Record):
    """
    Attributes:
        steps: How long to train when neither a time nor a number of steps is asked for.
        coarse_start: The first share of the run, in which patches are shrunk to save time.
        refine: Whether to fit a CRF and clean-up on the validation cases.
        tta: Whether validation and test cases are scored with test-time augmentation.
    """

    arch: str = "secdc"
    steps: PositiveInt | None = None
    initialisation: Literal["uniform", "gaussian"] = "uniform"
    coarse_start: Decay = 0.3
    refine: bool = True
    tta: bool = False
    plan: Choices = Choices()
    split: SplitRule = SplitRule()
    optimiser: Optimiser = Optimiser()
    loss: Loss = Loss()
    augmentation: Augmentation = Augmentation()

    def to_toml(self) -> str:
        import tomli_w

        return tomli_w.dumps(self.model_dump(mode="json", exclude_none=True))

    def save(self, path: PathLike) -> None:
        write_text(as_path(path), self.to_toml())


BUILT_IN = ("default", "gfcn-paper", "secdc-paper")


def load_recipe(name: Recipe | PathLike) -> Recipe:
    """A built-in recipe by its name, or a TOML file. What a file leaves out is the default's."""
    if isinstance(name, Recipe):
        return name
    if name == "default":
        return Recipe()
    if name in BUILT_IN:
        text = (resources.files(__package__) / "recipes" / f"{name}.toml").read_text()
    elif as_path(name).suffix or as_path(name).is_file():
        text = read_text(as_path(name))
    else:
        raise unknown_name("recipe", str(name), [*BUILT_IN, "a .toml file"])
    try:
        return validated(Recipe, tomllib.loads(text), name)
    except tomllib.TOMLDecodeError as error:
        raise InputError(f"{name}: is not valid TOML. {error}.") from error
