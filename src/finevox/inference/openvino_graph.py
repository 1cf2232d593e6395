"""Running a network in OpenVINO, the fastest back end on a CPU.

OpenVINO's own converter takes seconds and reports its use over the network. Our networks have a
dozen kinds of operation, and rebuilding those takes milliseconds, so no graph needs storing.
"""

import operator
import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, fx, nn
from torch.nn import functional

from finevox.devices import has_bfloat16
from finevox.nets.blocks import InterleavedGroupConv


def compile_network(network: nn.Module, shape: Sequence[int]) -> Callable[[Tensor], Tensor]:
    """`network` in evaluation mode, for batches of windows of `shape` (channels, X, Y, Z)."""
    openvino = _import_without_telemetry()
    window = openvino.opset13.parameter([1, *shape], np.float32)
    logits = _Rebuilder(network, openvino.opset13).run(window)
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if has_bfloat16(torch.device("cpu")) else "f32",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_CPU_PINNING": False,
    }
    compiled = _core().compile_model(openvino.Model([logits], [window]), "CPU", settings)
    outputs = compiled.output().shape[1]
    # A request holds one window's buffers, so each calling thread needs its own.
    idle: list[Any] = []

    def run(images: Tensor) -> Tensor:
        request = idle.pop() if idle else compiled.create_infer_request()
        result = torch.empty(len(images), outputs, *shape[1:])
        for image, own in zip(images.contiguous().split(1), result.split(1), strict=True):
            request.set_output_tensor(openvino.Tensor(own.numpy(), shared_memory=True))
            request.infer(image.numpy(), share_inputs=True, share_outputs=True)
        idle.append(request)
        return result

    return run


@cache
def _core() -> Any:
    """One for the process. Each core swaps the stack on which signals are handled, and two that
    end out of order leave a freed one in place, so that the next Ctrl-C crashes.
    """
    return _import_without_telemetry().Core()


@cache
def _import_without_telemetry() -> Any:
    """Importing the converter sends a usage event. OpenVINO does without it if it is missing."""
    converter = "openvino.tools.ovc"
    sys.modules.setdefault(converter, None)  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if sys.modules[converter] is None:
            del sys.modules[converter]
    return openvino


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        return isinstance(m, nn.Conv3d) or super().is_leaf_module(m, module_qualified_name)


class _Rebuilder(fx.Interpreter):
    """Walks a network's operations with OpenVINO's nodes in place of tensors."""

    def __init__(self, network: nn.Module, ops: Any) -> None:
        super().__init__(network, graph=_Tracer().trace(network))
        self.ops = ops

    def call_module(self, target: Any, args: Any, kwargs: Any) -> Any:
        ops, layer, (features,) = self.ops, self.fetch_attr(target), args
        if isinstance(layer, nn.ReLU | nn.Sigmoid):
            return (ops.relu if isinstance(layer, nn.ReLU) else ops.sigmoid)(features)
        weight, bias = layer.weight, layer.bias
        if isinstance(layer, nn.BatchNorm3d):
            weight = weight * torch.rsqrt(layer.get_buffer("running_var") + layer.eps)
            bias = bias - weight * layer.running_mean
            result = ops.multiply(features, _array(weight.view(1, -1, 1, 1, 1)))
        elif isinstance(layer, nn.Linear):
            return ops.add(ops.matmul(features, _array(weight), False, True), _array(bias))
        elif isinstance(layer, nn.ConvTranspose3d):
            result = ops.convolution_backprop_data(features, _array(weight), list(layer.stride))
        else:
            weight = layer.dense_weight() if isinstance(layer, InterleavedGroupConv) else weight
            sizes = (layer.stride, layer.padding, layer.padding, layer.dilation)
            result = ops.convolution(features, _array(weight), *map(list, sizes))
        return result if bias is None else ops.add(result, _array(bias.view(1, -1, 1, 1, 1)))

    def call_method(self, target: Any, args: Any, kwargs: Any) -> Any:
        return {"mean": self.ops.reduce_mean}[target](*args, np.array(kwargs["dim"]))

    def call_function(self, target: Any, args: Any, kwargs: Any) -> Any:
        ops = self.ops
        functions: dict[Any, Callable[..., Any]] = {
            operator.add: ops.add,
            operator.mul: ops.multiply,
            operator.truediv: lambda features, by: ops.multiply(features, np.float32(1 / by)),
            torch.relu_: ops.relu,
            getattr: lambda features, name: tuple(getattr(features, name)),
            operator.getitem: lambda value, index: (
                value[index] if isinstance(value, tuple) else ops.unsqueeze(value, [2, 3, 4])
            ),
            functional.avg_pool3d: lambda features, size: ops.avg_pool(
                features, list(size), [0] * 3, [0] * 3, list(size), True
            ),
            functional.interpolate: lambda features, *_: ops.interpolate(
                features, np.array(kwargs["size"]), "linear_onnx", "sizes", axes=[2, 3, 4]
            ),
        }
        return functions[target](*args)


def _array(tensor: Tensor) -> Any:
    return tensor.detach().contiguous().numpy()
