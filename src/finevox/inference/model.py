"""`Model`: from a scan to its mask."""

import hashlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

import torch
from torch import Tensor, nn

from finevox.devices import choose_device, keep_freed_memory, memory_bytes
from finevox.errors import InputError
from finevox.files import PathLike
from finevox.geometry import Array, Reorientation
from finevox.inference.chunks import Likeliest, in_chunks
from finevox.inference.info import ModelInfo, Refinement
from finevox.inference.locating import model_path
from finevox.inference.member import Member
from finevox.inference.model_file import read_model_file, tensors_digest, write_tensors
from finevox.inference.openvino_graph import compile_network
from finevox.inference.pieces import clean_up
from finevox.inference.prediction import Prediction
from finevox.inference.screening import screened
from finevox.inference.tta import average_views, standard_views
from finevox.nets import ARCHITECTURES
from finevox.preprocess.coding import Coding
from finevox.preprocess.frame import Frame
from finevox.volume import Volume

log = logging.getLogger(__name__)
Backend = Literal["auto", "torch"]
# Of the memory that a plan may count on. Probabilities are copied a few times on their way.
_PROBABILITIES_SHARE = 1 / 8


class Model:
    """A trained model. `load_model` and `train` give one."""

    def __init__(
        self, info: ModelInfo, members: Sequence[Member], backend: Backend = "auto"
    ) -> None:
        self.info, self.members, self.backend = info, list(members), backend
        self.coding = Coding(info.targets)
        for member in self.members:
            member.eval()

    @classmethod
    def of_weights(
        cls, info: ModelInfo, weights: dict[str, Tensor], device: str, backend: Backend
    ) -> "Model":
        chosen = choose_device(device)
        members = [Member(info.plan, Coding(info.targets)) for _ in range(info.members)]
        nn.ModuleList(members).load_state_dict(weights)
        keep_freed_memory()
        return cls(info, [member.to(chosen) for member in members], backend)

    def __repr__(self) -> str:
        return f"Model({', '.join(map(str, self.info.targets))}; {self.info.plan})"

    @property
    def device(self) -> torch.device:
        return next(self.members[0].parameters()).device

    @property
    def weights(self) -> dict[str, Tensor]:
        return nn.ModuleList(self.members).state_dict()

    @property
    def digest(self) -> str:
        """Equal for models that give the same masks."""
        described = self.info.model_dump_json(exclude={"card", "provenance"})
        return hashlib.sha256((described + tensors_digest(self.weights)).encode()).hexdigest()

    def segment(self, scan: Volume, *, tta: bool = False) -> Volume:
        """The scan's mask, on the scan's own grid. `tta` averages over test-time augmentations."""
        return self.mask(self.predict(scan, tta=tta), scan)

    def probabilities(self, scan: Volume, *, tta: bool = False) -> Volume:
        """One channel for each target, after one for the background unless targets nest."""
        return self.probabilities_of(self.predict(scan, tta=tta), scan)

    def save(self, path: PathLike) -> None:
        write_tensors(Path(path), self.weights, self.info)

    @torch.no_grad()
    def predict(self, scan: Volume, *, tta: bool = False) -> Prediction:
        """The networks' answer, from which both `mask` and `probabilities_of` follow."""
        plan = self.info.plan
        scan = screened(scan, self.info).in_memory_order()
        frame = Frame.of(scan, plan)
        image, answer = frame.image(scan, plan), partial(self._answer, tta=tta)
        if any(8 * length < size for length, size in zip(image.shape[1:], plan.patch, strict=True)):
            log.warning(
                "%s: is far thinner than the model's view, which may miss things.", scan.name
            )
        limit = int(_PROBABILITIES_SHARE * memory_bytes(self.device)) // (4 * self.coding.outputs)
        coarse: Tensor | Likeliest
        if image[0].numel() <= limit:
            coarse = frame.turned_back(answer(image))
        else:
            coarse = in_chunks(
                answer, image, self.coding, patch=plan.patch, max_voxels=limit, device=self.device
            ).changed(frame.turned_back)
        return Prediction(scan, frame, coarse, self.coding, plan.normalisation)

    def mask(
        self, prediction: Prediction, scan: Volume, refinement: Refinement | None = None
    ) -> Volume:
        refinement = self.info.refinement if refinement is None else refinement
        classes = prediction.classes(refinement.crf)
        clean_up(classes, refinement.clean_up, self.coding, scan.grid.voxel_mm3)
        mask = on_grid_of(scan, self.coding.decode(classes), prediction)
        return replace(mask, label_names=self.info.label_names, targets=self.info.targets)

    def probabilities_of(self, prediction: Prediction, scan: Volume) -> Volume:
        volume = on_grid_of(scan, prediction.probabilities(self.info.refinement.crf), prediction)
        return replace(
            volume,
            channel_names=self.coding.output_names,
            label_names=self.info.label_names,
            targets=self.info.targets,
        )

    def _answer(self, image: Tensor, tta: bool) -> Tensor:
        if not tta:
            return self._ensemble(image)
        views = standard_views(image.shape[1:], self.info.plan.spacing_mm, self.info.mirror_axes)
        return average_views(self._ensemble, image, views)

    def _ensemble(self, image: Tensor) -> Tensor:
        answers = (
            member.probabilities(image, unary)
            for member, unary in zip(self.members, self._networks, strict=True)
        )
        total = next(answers)
        for answer in answers:
            total += answer
        return total.div_(len(self.members))

    @cached_property
    def _networks(self) -> list[Callable[[Tensor], Tensor]]:
        plan = self.info.plan
        is_wanted = self.backend == "auto" and self.device.type == "cpu"
        if is_wanted and ARCHITECTURES[plan.arch].portable and find_spec("openvino"):
            window = (plan.layout.inputs, *plan.patch)
            return [compile_network(member.network, window) for member in self.members]
        return [member.unary for member in self.members]


def on_grid_of(scan: Volume, array: Array, prediction: Prediction) -> Volume:
    """An array of the prediction's, in the axis order in which the scan was given."""
    back = Reorientation.between(prediction.scan.affine, scan.affine)
    return Volume(back.apply(array), scan.affine, source=scan.source)


def load_model(model: PathLike, *, device: str = "auto", backend: Backend = "auto") -> Model:
    """Load a model file, the model of a run, "liver" or "brain-tumour".

    Args:
        backend: "auto" runs the network in OpenVINO on a CPU, where that is installed.
    """
    file = model_path(model)
    weights, info = read_model_file(file)
    if info.provenance.interrupted:
        log.warning("%s: its training was interrupted. Repeat the command to finish it.", file)
    try:
        return Model.of_weights(info, weights, device, backend)
    except torch.OutOfMemoryError as error:
        raise InputError("The GPU's memory is full. Free it, or use --device cpu.") from error
    except (RuntimeError, ValueError, IndexError) as error:
        raise InputError(f"{file}: is damaged; its weights do not fit its plan.") from error
