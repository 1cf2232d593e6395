"""The U-Net of the second paper, and its three comparison models."""

from collections.abc import Callable

from torch import Tensor, nn

from finevox.nets.blocks import SECDCBlock, conv, normed
from finevox.nets.layout import Layout, Triple


class UNet(nn.Module):
    """Strided convolutions down, transposed ones up, and blocks at each level on both ways.

    Skips are added, not concatenated, which halves the memory traffic on the way up.
    """

    half_scale_layer = "decoder.1"

    def __init__(
        self,
        layout: Layout,
        *,
        block: Callable[[int, Triple], nn.Module] = SECDCBlock,
        skips: bool = True,
    ) -> None:
        super().__init__()
        self.has_skips = skips
        widths, strides = layout.widths, layout.strides

        def blocks(level: int) -> list[nn.Module]:
            count, kernel = layout.depths[level], layout.kernels[level]
            return [block(widths[level], kernel) for _ in range(count)]

        stem = normed(conv(layout.inputs, widths[0], layout.kernels[0]), widths[0])
        self.encoder = nn.ModuleList([nn.Sequential(stem, *blocks(0))])
        self.up, self.decoder = nn.ModuleList(), nn.ModuleList()
        for level, stride in enumerate(strides):
            fine, coarse = widths[level : level + 2]
            down = normed(nn.Conv3d(fine, coarse, stride, stride, bias=False), coarse)
            self.encoder.append(nn.Sequential(down, *blocks(level + 1)))
            self.up.append(nn.ConvTranspose3d(coarse, fine, stride, stride, bias=False))
            self.decoder.append(
                nn.Sequential(nn.BatchNorm3d(fine), nn.ReLU(inplace=True), *blocks(level))
            )
        self.head = nn.Conv3d(widths[0], layout.outputs, 1)

    def forward(self, image: Tensor) -> Tensor:
        features, skips = image, []
        for stage in self.encoder:
            features = stage(features)
            skips.append(features)
        for level in reversed(range(len(self.up))):
            features = self.up[level](features)
            if self.has_skips:
                features += skips[level]
            features = self.decoder[level](features)
        return self.head(features)
