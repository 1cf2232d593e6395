"""`export`: a model's networks as ONNX, with all that must be done around them described."""

import json
import logging
import os
from pathlib import Path
from typing import Any

import torch

from finevox.errors import InputError, OutputError
from finevox.files import PathLike, as_path, atomic_path, refuse_overwriting
from finevox.inference.model import Model
from finevox.inference.model_file import ModelFile
from finevox.inference.onnx_graph import onnx_graph
from finevox.inference.windows import OVERLAP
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
    "Average them with Gaussian weights whose sigma is a sixth of the window. Larger windows, in "
    "multiples of `stride`, are faster; finevox lets small patches grow to twice their length.",
    "Resize the probabilities back linearly. If `nested`, a voxel gets the innermost output above "
    "0.5, and else the likeliest. `values` has the label to write for each output.",
)


def export(model: Model | PathLike, output: PathLike) -> float:
    """Write ONNX from "image" (batch, channels, X, Y, Z) to its "probabilities".

    Its metadata key "finevox" describes the steps before and after. Returns the largest
    difference between the probabilities of ONNX Runtime and of PyTorch, on random windows.
    """
    output = as_path(output)
    if output.suffix.lower() != ".onnx":
        raise OutputError(f"{output}: an ONNX file's name must end in .onnx.")
    file = model.file if isinstance(model, Model) else ModelFile.named(model)
    refuse_overwriting([output], [Path(file.name)])
    model = Model.of(file, "cpu", "torch")
    if not ARCHITECTURES[arch := model.info.plan.arch].portable:
        raise InputError(f"A {arch} unpools by index, which cannot be exported to ONNX.")
    graph, description = onnx_graph(model), _description(model)
    graph.metadata_props.add(key="finevox", value=json.dumps(description, indent=1))
    content = graph.SerializeToString()
    if not (difference := _difference(content, model)) < _TOLERANCE:
        raise OutputError(f"{output}: not written, as ONNX Runtime is off by {difference:.2g}.")
    with atomic_path(output) as partial:
        partial.write_bytes(content)
    if description["left_out"]:
        log.warning("Not part of the graph: %s.", "; ".join(description["left_out"]))
    return difference


@torch.no_grad()
def _difference(content: bytes, model: Model) -> float:
    # Unless told so before it loads, ONNX Runtime reports its use over the network.
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    onnxruntime.disable_telemetry_events()
    plan, generator = model.info.plan, torch.Generator().manual_seed(0)
    windows = torch.randn(2, plan.layout.inputs, *plan.patch, generator=generator)
    session = onnxruntime.InferenceSession(content, providers=["CPUExecutionProvider"])
    (theirs,) = session.run(None, {"image": windows.numpy()})
    ours = [model.coding.probabilities(each.network(windows), dim=1) for each in model.members]
    return float((torch.stack(ours).mean(dim=0) - torch.from_numpy(theirs)).abs().max())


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
        "stride": info.plan.layout.total_stride,
        "outputs": coding.output_names,
        "nested": coding.nested,
        "values": coding.value_of_class[coding.nested :].tolist(),
        "left_out": [name for name, part in left_out.items() if part],
    }
