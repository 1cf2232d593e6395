"""`export`: a model's networks as ONNX, with all that must be done around them described."""

import json
import logging
import os
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from finevox.errors import InputError, OutputError
from finevox.files import PathLike, atomic_path, refuse_overwriting
from finevox.inference.locating import model_path
from finevox.inference.model import Model, load_model
from finevox.inference.sliding import OVERLAP
from finevox.nets import ARCHITECTURES

log = logging.getLogger(__name__)
_TOLERANCE = 1e-3
_STEPS = (
    "If `crop`, cut the scan to the box around what is not air (above -500 HU) or, for other "
    "scans, not empty background (0 or the lowest value), with 2 voxels to spare.",
    "Normalise each channel. 'fixed': clip to `window`, subtract `mean`, divide by `std`. "
    "'standardise': use the mean and deviation of the channel without its empty background. "
    "'equalise': map `window` to 0-1 and equalise the histogram.",
    "Resize to `spacing_mm`, by averaging down and linearly up, and turn the axes X, Y and Z to "
    "point right, anterior and superior.",
    "Run windows of `patch` that overlap by `overlap`, padded with each channel's lowest value. "
    "Average them with Gaussian weights whose sigma is a sixth of the window.",
    "Resize the probabilities back linearly. If `nested`, a voxel gets the innermost output above "
    "0.5, and else the likeliest. `values` has the label to write for each output.",
)


class _Ensemble(nn.Module):
    def __init__(self, model: Model) -> None:
        super().__init__()
        self.coding = model.coding
        self.networks = nn.ModuleList(member.network for member in model.members)

    def forward(self, image: Tensor) -> Tensor:
        each = [self.coding.probabilities(network(image), dim=1) for network in self.networks]
        return torch.stack(each).mean(dim=0)


def export(model: Model | PathLike, output: PathLike) -> float:
    """Write ONNX from "image" (batch, channels, X, Y, Z) to "probabilities" for one window.

    Its metadata key "finevox" describes the steps before and after. Returns the largest
    difference between the probabilities of ONNX Runtime and of PyTorch, on random windows.
    """
    output = Path(output)
    if output.suffix.lower() != ".onnx":
        raise OutputError(f"{output}: an ONNX file's name must end in .onnx.")
    if isinstance(model, Model):
        model = Model.of_weights(model.info, model.weights, "cpu", "torch")
    else:
        refuse_overwriting([output], [model_path(model)])
        model = load_model(model, device="cpu")
    plan, ensemble = model.info.plan, _Ensemble(model).eval()
    if not ARCHITECTURES[plan.arch].portable:
        raise InputError(f"A {plan.arch} unpools by index, which cannot be exported to ONNX.")
    generator = torch.Generator().manual_seed(0)
    windows = torch.randn(3, plan.layout.inputs, *plan.patch, generator=generator)
    description = _description(model)
    # Unless told so before it loads, ONNX Runtime reports its use over the network.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    graph = _converted(ensemble, windows[:2])
    graph.metadata_props.add(key="finevox", value=json.dumps(description, indent=1))
    content = graph.SerializeToString()
    if not (difference := _difference(content, ensemble, windows)) < _TOLERANCE:
        raise OutputError(f"{output}: not written, as ONNX Runtime is off by {difference:.2g}.")
    with atomic_path(output) as partial:
        partial.write_bytes(content)
    if description["left_out"]:
        log.warning("Not part of the graph: %s.", "; ".join(description["left_out"]))
    return difference


def _converted(ensemble: nn.Module, windows: Tensor) -> Any:
    # The exporter's notices are about torch's insides, and the result is checked anyway.
    chatter = logging.getLogger("torch.onnx")
    level = chatter.level
    chatter.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            program: Any = torch.onnx.export(
                ensemble,
                (windows,),
                input_names=["image"],
                output_names=["probabilities"],
                dynamic_shapes=({0: "batch"},),
                verbose=False,
            )
    finally:
        chatter.setLevel(level)
    graph = program.model_proto
    for node in graph.graph.node:
        del node.metadata_props[:]  # Stack traces, with this machine's paths.
    return graph


@torch.no_grad()
def _difference(content: bytes, ensemble: nn.Module, windows: Tensor) -> float:
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    (theirs,) = session.run(None, {"image": windows.numpy()})
    return float((ensemble(windows) - torch.from_numpy(theirs)).abs().max())


def _description(model: Model) -> dict[str, Any]:
    info, coding = model.info, model.coding
    left_out = {"the network's CRF layer": info.plan.crf, str(info.refinement): info.refinement}
    return {
        "steps": _STEPS,
        **info.model_dump(mode="json", include={"channel_names", "modality", "requires", "card"}),
        **info.plan.model_dump(
            mode="json", include={"crop", "normalisation", "spacing_mm", "patch"}
        ),
        "overlap": OVERLAP,
        "outputs": coding.output_names,
        "nested": coding.nested,
        "values": coding.value_of_class[coding.nested :].tolist(),
        "left_out": [name for name, part in left_out.items() if part],
    }
