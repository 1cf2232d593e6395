"""Layers that the networks share. Tensors are (batch, channels, X, Y, Z)."""

import torch
from torch import Tensor, nn

from finevox.nets.layout import Triple


def conv(inputs: int, outputs: int, kernel: Triple, *, dilation: int = 1) -> nn.Conv3d:
    """A convolution that keeps the size. It has no bias, as the norm after it has one."""
    x, y, z = (dilation * (length // 2) for length in kernel)
    return nn.Conv3d(inputs, outputs, kernel, padding=(x, y, z), dilation=dilation, bias=False)


def normed(layer: nn.Module, channels: int) -> nn.Sequential:
    """`layer`, batch normalisation and ReLU."""
    return nn.Sequential(layer, nn.BatchNorm3d(channels), nn.ReLU(inplace=True))


class SqueezeExcitation(nn.Module):
    """Scales each channel by a gate that is computed from the means of all channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        hidden = max(channels // 4, 4)
        self.gate = nn.Sequential(
            nn.Linear(channels, hidden), nn.ReLU(), nn.Linear(hidden, channels), nn.Sigmoid()
        )

    def forward(self, features: Tensor) -> Tensor:
        return features * self.gate(features.mean(dim=(2, 3, 4)))[..., None, None, None]


class SECDCBlock(nn.Module):
    """Reduce; an ordinary and a dilated convolution side by side; squeeze and excite; expand.

    The paper's Figure 3. The sum of the branches, the norms and the residual are our choices.
    """

    def __init__(self, channels: int, kernel: Triple) -> None:
        super().__init__()
        narrow = channels // 2
        self.reduce = normed(conv(channels, narrow, (1, 1, 1)), narrow)
        self.ordinary = conv(narrow, narrow, kernel)
        self.dilated = conv(narrow, narrow, kernel, dilation=2)
        self.merge = nn.Sequential(nn.BatchNorm3d(narrow), nn.ReLU(inplace=True))
        self.excite = SqueezeExcitation(narrow)
        self.expand = nn.Sequential(conv(narrow, channels, (1, 1, 1)), nn.BatchNorm3d(channels))

    def forward(self, features: Tensor) -> Tensor:
        narrow = self.reduce(features)
        merged = self.merge(self.ordinary(narrow) + self.dilated(narrow))
        return torch.relu_(self.expand(self.excite(merged)) + features)


class InterleavedGroupConv(nn.Conv3d):
    """A grouped convolution in which channel j of group i goes to place `groups * j + i`."""

    def __init__(self, channels: int, kernel: Triple, groups: int = 3) -> None:
        x, y, z = (length // 2 for length in kernel)
        super().__init__(channels, channels, kernel, padding=(x, y, z), groups=groups, bias=False)

    def forward(self, features: Tensor) -> Tensor:
        if features.device.type == "cpu" and self.weight.shape[1] % 8 == 0:
            return nn.functional.channel_shuffle(super().forward(features), self.groups)
        # Native groups are slow on GPUs, and on CPUs unless each fills whole vector registers.
        return nn.functional.conv3d(features, self.dense_weight(), padding=self.padding)

    def dense_weight(self) -> Tensor:
        """The same layer as one block-diagonal kernel, with the interleaving folded in."""
        grouped = self.weight.unflatten(0, (self.groups, -1))
        same_group = torch.eye(self.groups, dtype=grouped.dtype, device=grouped.device)
        dense = torch.einsum("gh,gjixyz->jghixyz", same_group, grouped)
        return dense.reshape(self.out_channels, self.in_channels, *self.kernel_size)


def double_conv(channels: int, kernel: Triple) -> nn.Sequential:
    """The block of the plain U-Net."""
    return nn.Sequential(*(normed(conv(channels, channels, kernel), channels) for _ in range(2)))
