"""SegNet, a comparison model of the first paper."""

from torch import Tensor, nn
from torch.nn import functional

from finevox.nets.blocks import conv, normed
from finevox.nets.layout import Layout

# VGG16's 13 convolutions, by stage. Its fifth stage is as wide as its fourth.
_CONVOLUTIONS = (2, 2, 3, 3, 3)


class SegNet(nn.Module):
    """Max pooling after each stage, and a mirrored decoder that unpools by the stored indices."""

    half_scale_layer = "decoder.2"

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.strides = layout.strides
        widths = (*layout.widths[:4], layout.widths[3])
        self.encoder, self.decoder = nn.ModuleList(), nn.ModuleList()
        for level, count in enumerate(_CONVOLUTIONS):
            kernel, width = layout.kernels[level], widths[level]
            finer = widths[level - 1] if level else layout.inputs
            down = [finer, *[width] * (count - 1)]
            up = [*[width] * (count - 1), finer] if level else [width] * (count - 1)
            self.encoder.append(
                nn.Sequential(*(normed(conv(n, width, kernel), width) for n in down))
            )
            self.decoder.append(nn.Sequential(*(normed(conv(width, n, kernel), n) for n in up)))
        self.head = nn.Conv3d(widths[0], layout.outputs, layout.kernels[0], padding="same")

    def forward(self, image: Tensor) -> Tensor:
        features, indices = image, []
        for stage, stride in zip(self.encoder, self.strides, strict=True):
            features, where = functional.max_pool3d(stage(features), stride, return_indices=True)
            indices.append(where)
        for level in reversed(range(len(self.decoder))):
            features = functional.max_unpool3d(features, indices[level], self.strides[level])
            features = self.decoder[level](features)
        return self.head(features)
