"""The networks: plain torch modules from (batch, inputs, X, Y, Z) to logits of the same size.

Each ends in a convolution named `head`. Its `half_scale_layer` names the last layer on the way up
that has the second level's width, which training may supervise too.
"""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal

from finevox.nets.layout import Layout, Triple

if TYPE_CHECKING:
    from torch import nn

__all__ = ["ARCHITECTURES", "Architecture", "Layout", "Triple"]


@dataclass(frozen=True)
class Architecture:
    """How to build a network, and what a planner must know of it.

    Attributes:
        width: The finest level's channels in the smallest model; larger ones use multiples.
        levels: A fixed number of levels, or None if the planner may choose.
        planar: Kernels and poolings stay within a slice, so the network is 2D.
    """

    family: Literal["secdc", "unet", "gfcn", "segnet"]
    width: int
    levels: int | None = None
    groups: int = 1
    skips: bool = True
    planar: bool = False
    has_crf: bool = False

    @property
    def portable(self) -> bool:
        """Whether other back ends have all its operations."""
        return self.family != "segnet"

    def build(self, layout: Layout) -> "nn.Module":
        # A plan can be read and checked without waiting for torch.
        from finevox.nets import blocks, gfcn, segnet, unet

        if self.family == "gfcn":
            return gfcn.GFCN(layout, grouped=self.groups > 1)
        if self.family == "segnet":
            return segnet.SegNet(layout)
        block = blocks.SECDCBlock if self.family == "secdc" else blocks.double_conv
        return unet.UNet(layout, block=block, skips=self.skips)


_GFCN = Architecture("gfcn", width=12, levels=4, groups=3, has_crf=True)
_UNET = Architecture("unet", width=16)
ARCHITECTURES = {
    "secdc": Architecture("secdc", width=16),
    "3d-unet": _UNET,
    "2d-unet": replace(_UNET, planar=True),
    "cnn": replace(_UNET, skips=False, planar=True),
    "gfcn": _GFCN,
    "3d-fcn": replace(_GFCN, groups=1),
    "3dfcn-wc": replace(_GFCN, has_crf=False),
    "2d-fcn": replace(_GFCN, planar=True),
    "segnet": Architecture("segnet", width=12, levels=6, planar=True),
}
