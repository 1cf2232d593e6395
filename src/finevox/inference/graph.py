"""A network as a dozen plain operations, from which other back ends build their own graphs.

Their converters take seconds, and OpenVINO's reports its use over the network. This takes
milliseconds, so no graph needs storing.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from finevox.geometry import Array
from finevox.nets.blocks import InterleavedGroupConv

# A back end's own handle on a value (batch, channels, X, Y, Z), or an array for a constant.
Node = Any
SPACE = np.array([2, 3, 4])


class Operations(Protocol):
    def relu(self, features: Node) -> Node: ...
    def sigmoid(self, features: Node) -> Node: ...
    def add(self, first: Node, second: Node) -> Node: ...
    def multiply(self, first: Node, second: Node) -> Node: ...
    def matmul(self, features: Node, matrix: Array) -> Node: ...
    def mean_over_space(self, features: Node) -> Node: ...
    def spread_over_space(self, features: Node) -> Node: ...
    def convolve(self, features: Node, kernel: Array, layer: nn.Conv3d) -> Node: ...
    def convolve_up(self, features: Node, kernel: Array, stride: Sequence[int]) -> Node: ...
    def average_pool(self, features: Node, size: Sequence[int]) -> Node: ...
    def interpolate(self, features: Node, factors: Sequence[int]) -> Node: ...


def rebuild(network: nn.Module, ops: Operations, image: Node) -> Node:
    """The logits of `network`, in evaluation mode, as a node that follows from `image`."""
    return _Rebuilder(network, ops).run(image)


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return isinstance(m, nn.Conv3d) or super().is_leaf_module(m, module_qualified_name)


class _Rebuilder(fx.Interpreter):
    def __init__(self, network: nn.Module, ops: Operations) -> None:
        super().__init__(network, graph=_Tracer().trace(network))
        self.ops = ops

    def call_module(self, target: Any, args: Any, kwargs: Any) -> Node:
        ops, layer, (features,) = self.ops, self.fetch_attr(target), args
        if isinstance(layer, nn.ReLU | nn.Sigmoid):
            return (ops.relu if isinstance(layer, nn.ReLU) else ops.sigmoid)(features)
        weight, bias = layer.weight, layer.bias
        if isinstance(layer, nn.Linear):
            return ops.add(ops.matmul(features, _array(weight.T)), _array(bias))
        if isinstance(layer, nn.BatchNorm3d):
            weight = weight * torch.rsqrt(layer.get_buffer("running_var") + layer.eps)
            bias = bias - weight * layer.running_mean
            result = ops.multiply(features, _array(weight.view(1, -1, 1, 1, 1)))
        elif isinstance(layer, nn.ConvTranspose3d):
            result = ops.convolve_up(features, _array(weight), layer.stride)
        else:
            weight = layer.dense_weight() if isinstance(layer, InterleavedGroupConv) else weight
            result = ops.convolve(features, _array(weight), layer)
        return result if bias is None else ops.add(result, _array(bias.view(1, -1, 1, 1, 1)))

    def call_method(self, target: Any, args: Any, kwargs: Any) -> Node:
        return {"mean": self.ops.mean_over_space}[target](*args)

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Node:
        ops = self.ops
        functions: dict[Any, Callable[..., Node]] = {
            operator.add: ops.add,
            operator.mul: ops.multiply,
            operator.truediv: lambda node, by: ops.multiply(node, np.array(1 / by, np.float32)),
            operator.getitem: lambda node, _: ops.spread_over_space(node),
            torch.relu_: ops.relu,
            functional.avg_pool3d: ops.average_pool,
            functional.interpolate: lambda node: ops.interpolate(node, kwargs["scale_factor"]),
        }
        return functions[target](*args)


def _array(tensor: Tensor) -> Array:
    return tensor.detach().contiguous().numpy()
