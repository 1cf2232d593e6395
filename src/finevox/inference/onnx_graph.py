"""An ensemble's networks as one ONNX graph, from windows to their mean probabilities."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from onnx import ModelProto, NodeProto, TensorProto, helper, numpy_helper
from torch import nn

from finevox.geometry import Array
from finevox.inference.graph import SPACE, Node, rebuild
from finevox.inference.model import Model

_OPSET = 18


def onnx_graph(model: Model) -> ModelProto:
    ops, layout = _Operations(), model.info.plan.layout
    logits = [rebuild(member.network, ops, "image") for member in model.members]
    activation = ops.sigmoid if model.coding.nested else partial(ops.node, "Softmax", axis=1)
    ops.node("Mean", *map(activation, logits))
    ops.nodes[-1].output[0] = "probabilities"
    image, probabilities = (
        helper.make_tensor_value_info(name, TensorProto.FLOAT, ["batch", channels, *"XYZ"])
        for name, channels in (("image", layout.inputs), ("probabilities", layout.outputs))
    )
    graph = helper.make_graph(ops.nodes, "finevox", [image], [probabilities], ops.constants)
    return helper.make_model_gen_version(
        graph, opset_imports=[helper.make_opsetid("", _OPSET)], producer_name="finevox"
    )


class _Operations:
    """A node is the name of its value."""

    def __init__(self) -> None:
        self.nodes, self.constants = list[NodeProto](), list[TensorProto]()
        self.relu, self.sigmoid, self.add, self.multiply, self.matmul = (
            partial(self.node, kind) for kind in ("Relu", "Sigmoid", "Add", "Mul", "MatMul")
        )

    def node(self, kind: str, *inputs: Node, **attributes: Any) -> str:
        names = [each if isinstance(each, str) else self._constant(each) for each in inputs]
        name = f"{kind}_{len(self.nodes)}"
        self.nodes.append(helper.make_node(kind, names, [name], name, **attributes))
        return name

    def mean_over_space(self, features: Node) -> Node:
        return self.node("ReduceMean", features, SPACE, keepdims=0)

    def spread_over_space(self, features: Node) -> Node:
        return self.node("Unsqueeze", features, SPACE)

    def convolve(self, features: Node, kernel: Array, layer: nn.Conv3d) -> Node:
        sizes = {"strides": layer.stride, "pads": 2 * layer.padding, "dilations": layer.dilation}
        return self.node("Conv", features, kernel, **sizes)

    def convolve_up(self, features: Node, kernel: Array, stride: Sequence[int]) -> Node:
        return self.node("ConvTranspose", features, kernel, strides=stride)

    def average_pool(self, features: Node, size: Sequence[int]) -> Node:
        return self.node("AveragePool", features, kernel_shape=size, strides=size)

    def interpolate(self, features: Node, factors: Sequence[int]) -> Node:
        return self.node("Resize", features, "", np.array([1, 1, *factors], "f4"), mode="linear")

    def _constant(self, array: Array) -> str:
        self.constants.append(numpy_helper.from_array(array, f"constant_{len(self.constants)}"))
        return self.constants[-1].name
