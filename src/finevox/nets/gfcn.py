"""The grouped fully convolutional network of the first paper."""

from torch import Tensor, nn
from torch.nn import functional

from finevox.nets.blocks import InterleavedGroupConv, conv, normed
from finevox.nets.layout import Layout

GROUPED = (5, 7, 10, 12, 15, 17)
# The level of convolutions 1 to 18. Number 19 is the head.
_LEVEL_OF = (0, 0, 0, 1, 1, 2, 2, 3, 3, 3, 2, 2, 2, 1, 1, 0, 0, 0)


class GFCN(nn.Module):
    """19 convolutions (Eq. 2), 3 average poolings (Eq. 3) and 3 upsamplings (Eq. 4)."""

    half_scale_layer = "convolutions.14"

    def __init__(self, layout: Layout, *, grouped: bool = True) -> None:
        super().__init__()
        self.strides = layout.strides
        self.convolutions = nn.ModuleList()
        inputs = layout.inputs
        for number, level in enumerate(_LEVEL_OF, start=1):
            width, kernel = layout.widths[level], layout.kernels[level]
            is_grouped = grouped and number in GROUPED
            layer = (
                InterleavedGroupConv(width, kernel) if is_grouped else conv(inputs, width, kernel)
            )
            self.convolutions.append(normed(layer, width))
            inputs = width
        self.head = nn.Conv3d(inputs, layout.outputs, 1)

    def forward(self, image: Tensor) -> Tensor:
        features, skips = image, list[Tensor]()
        for level, convolution in zip(_LEVEL_OF, self.convolutions, strict=True):
            if level > len(skips):
                skips.append(features)
                features = convolution(functional.avg_pool3d(features, self.strides[level - 1]))
            elif level < len(skips):
                # Windows are multiples of the strides, which leaves Eq. 5 nothing to crop.
                features = functional.interpolate(
                    features, scale_factor=self.strides[level], mode="trilinear"
                )
                features = (convolution(features) + skips.pop()) / 2  # Eq. 6
            else:
                features = convolution(features)
        return self.head(features)
