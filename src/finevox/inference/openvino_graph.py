"""Running a network in OpenVINO, the fastest back end on a CPU."""

import sys
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from finevox.devices import has_bfloat16
from finevox.geometry import Array
from finevox.inference.graph import SPACE, Node, rebuild


def compile_network(network: nn.Module, channels: int) -> Callable[[Tensor], Tensor]:
    """`network` in evaluation mode, for batches of windows of any size."""
    openvino = _import_without_telemetry()
    window = openvino.opset13.parameter([1, channels, -1, -1, -1], np.float32)
    logits = rebuild(network, _Operations(openvino.opset13), window)
    settings = {
        "INFERENCE_PRECISION_HINT": "bf16" if has_bfloat16(torch.device("cpu")) else "f32",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
        "ENABLE_CPU_PINNING": False,
    }
    compiled = _core().compile_model(openvino.Model([logits], [window]), "CPU", settings)
    outputs = compiled.output().partial_shape[1].get_length()
    # A request holds one window's buffers, so each calling thread needs its own.
    idle: list[Any] = []

    def run(images: Tensor) -> Tensor:
        request = idle.pop() if idle else compiled.create_infer_request()
        result = torch.empty(len(images), outputs, *images.shape[2:])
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


class _Operations:
    def __init__(self, opset: Any) -> None:
        self.opset, self.relu, self.sigmoid = opset, opset.relu, opset.sigmoid
        self.add, self.multiply = opset.add, opset.multiply

    def matmul(self, features: Node, matrix: Array) -> Node:
        return self.opset.matmul(features, matrix, False, False)

    def mean_over_space(self, features: Node) -> Node:
        return self.opset.reduce_mean(features, SPACE)

    def spread_over_space(self, features: Node) -> Node:
        return self.opset.unsqueeze(features, SPACE)

    def convolve(self, features: Node, kernel: Array, layer: nn.Conv3d) -> Node:
        sizes = (layer.stride, layer.padding, layer.padding, layer.dilation)
        return self.opset.convolution(features, kernel, *map(list, sizes))

    def convolve_up(self, features: Node, kernel: Array, stride: Sequence[int]) -> Node:
        return self.opset.convolution_backprop_data(features, kernel, list(stride))

    def average_pool(self, features: Node, size: Sequence[int]) -> Node:
        return self.opset.avg_pool(features, list(size), [0] * 3, [0] * 3, list(size), True)

    def interpolate(self, features: Node, factors: Sequence[int]) -> Node:
        scales = np.array(factors, np.float32)
        return self.opset.interpolate(features, scales, "linear_onnx", "scales", axes=SPACE)
