"""The networks: plain torch modules from (batch, inputs, X, Y, Z) to logits of the same size.

Each ends in a convolution named `head`. Its `half_scale_layer` names the last layer on the way up
that has the second level's width, which training may supervise too.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

from torch import nn

from finevox.nets import gfcn, segnet
from finevox.nets.blocks import double_conv
from finevox.nets.layout import Layout, Triple
from finevox.nets.unet import UNet

__all__ = ["ARCHITECTURES", "Architecture", "Layout", "Triple"]


@dataclass(frozen=True)
class Architecture:
    """How to build a network, and what a planner must know of it.

    Attributes:
        width: The finest level's channels in the smallest model; larger ones use multiples.
        levels: A fixed number of levels, or None if the planner may choose.
        planar: Kernels and poolings stay within a slice, so the network is 2D.
        portable: Other back ends have all its operations.
    """

    build: Callable[[Layout], nn.Module]
    width: int
    levels: int | None = None
    groups: int = 1
    planar: bool = False
    has_crf: bool = False
    portable: bool = True


_GFCN = Architecture(gfcn.GFCN, width=12, levels=gfcn.LEVELS, groups=3, has_crf=True)
_UNET = Architecture(partial(UNet, block=double_conv), width=16)

ARCHITECTURES = {
    "secdc": Architecture(UNet, width=16),
    "3d-unet": _UNET,
    "2d-unet": replace(_UNET, planar=True),
    "cnn": replace(_UNET, build=partial(UNet, block=double_conv, skips=False), planar=True),
    "gfcn": _GFCN,
    "3d-fcn": replace(_GFCN, build=partial(gfcn.GFCN, grouped=False), groups=1),
    "3dfcn-wc": replace(_GFCN, has_crf=False),
    "2d-fcn": replace(_GFCN, planar=True),
    "segnet": Architecture(
        segnet.SegNet, width=12, levels=segnet.LEVELS, planar=True, portable=False
    ),
}
