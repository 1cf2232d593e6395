"""Counting a network's arithmetic."""

from collections.abc import Sequence
from math import prod

import torch
from torch import Tensor, nn


@torch.no_grad()
def multiply_adds(network: nn.Module, channels: int, shape: Sequence[int]) -> int:
    """Those of the convolutions and linear layers, for one input. Groups count as groups."""
    counts = []

    def count(layer: nn.Module, inputs: tuple[Tensor], output: Tensor) -> None:
        places = inputs[0] if isinstance(layer, nn.ConvTranspose3d) else output
        counts.append(layer.get_parameter("weight").numel() * prod(places.shape[2:]))

    kinds = nn.Conv3d | nn.ConvTranspose3d | nn.Linear
    hooks = [
        each.register_forward_hook(count) for each in network.modules() if isinstance(each, kinds)
    ]
    network(next(network.parameters()).new_zeros(1, channels, *shape))
    for hook in hooks:
        hook.remove()
    return sum(counts)
