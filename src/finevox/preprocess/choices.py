"""The parts of a plan that a recipe may fix."""

from typing import Annotated

from pydantic import Field, NonNegativeInt, PositiveFloat, PositiveInt

from finevox.preprocess.plan import Window
from finevox.records import Record

MAX_WIDTH = 320


class Choices(Record):
    """What a recipe may fix. The planner derives whatever is left out.

    Attributes:
        patch: In voxels; 0 spans the typical scan along that axis.
        coarsen: Whether voxels may be coarser than the scans' own.
        width: The channels of the network's finest level.
        cubic: Convolve and pool along all axes alike, however thick the slices.
        full_depth: Blocks on a U-Net's finest level even in short runs.
        window_hu: The range to which CT is clipped.
        equalise: Equalise each CT's histogram within the window (the first paper).
        crf_voxels: The CRF layer's theta alpha and theta gamma, in voxels of the finest axis.
        crf_grey_levels: Its theta beta.
    """

    spacing_mm: tuple[PositiveFloat, PositiveFloat, PositiveFloat] | None = None
    coarsen: bool = True
    patch: tuple[NonNegativeInt, NonNegativeInt, NonNegativeInt] | None = None
    batch: PositiveInt | None = None
    width: Annotated[int, Field(ge=2, le=MAX_WIDTH)] | None = None
    cubic: bool = False
    full_depth: bool = False
    window_hu: Window | None = None
    equalise: bool = False
    crf_voxels: tuple[PositiveFloat, PositiveFloat] = (8.0, 2.0)
    crf_grey_levels: PositiveFloat = 20.0
