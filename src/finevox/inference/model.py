"""`Model`: from a scan to its mask."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from importlib.util import find_spec
from typing import Any, get_args

import numpy as np
import torch
from torch import Tensor, nn

from finevox import io
from finevox.devices import choose_device, keep_freed_memory, memory_bytes
from finevox.errors import InputError, exhausted_memory, unknown_name
from finevox.files import PathLike, as_path
from finevox.geometry import Array, Reorientation
from finevox.inference.chunks import in_chunks
from finevox.inference.info import Backend, CleanUp, ModelInfo
from finevox.inference.member import Member
from finevox.inference.model_file import ModelFile
from finevox.inference.openvino_graph import compile_network
from finevox.inference.pieces import clean_up
from finevox.inference.prediction import Prediction, Probabilities
from finevox.inference.screening import screened
from finevox.inference.tta import average_views, standard_views
from finevox.nets import ARCHITECTURES
from finevox.preprocess.coding import Coding
from finevox.preprocess.frame import Frame
from finevox.volume import Volume

# Of the memory that a plan may count on. Probabilities are copied a few times on their way.
_PROBABILITIES_SHARE = 1 / 8
# Smaller probabilities become 0, so that most of a scan needs no interpolating, and packs well.
_NEGLIGIBLE = 1e-4


class Model:
    """A trained model. `load_model` and `train` give one."""

    def __init__(
        self, info: ModelInfo, members: Sequence[Member], backend: Backend = "auto"
    ) -> None:
        if backend not in get_args(Backend):
            raise unknown_name("back end", backend, get_args(Backend))
        self.info, self.members, self.backend = info, list(members), backend
        self.coding = Coding(info.targets)
        for member in self.members:
            member.eval()

    @classmethod
    def of(cls, file: ModelFile, device: str, backend: Backend) -> "Model":
        info, chosen = file.info, choose_device(device)
        try:
            members = [Member(info.plan, Coding(info.targets)) for _ in range(info.members)]
            weights = {name: torch.from_numpy(array) for name, array in file.weights.items()}
            nn.ModuleList(members).to(chosen).load_state_dict(weights)
        except (RuntimeError, ValueError, IndexError) as error:
            if exhausted_memory(error) == "GPU":
                raise InputError(
                    "The GPU's memory is full. Free it, or use --device cpu."
                ) from error
            raise InputError(
                f"{file.name}: is damaged; its weights do not fit its plan."
            ) from error
        keep_freed_memory()
        return cls(info, members, backend)

    def __repr__(self) -> str:
        return f"Model({', '.join(map(str, self.info.targets))}; {self.info.plan})"

    def __getstate__(self) -> dict[str, Any]:
        """A copy, as for another process, compiles its own networks."""
        return {name: value for name, value in vars(self).items() if name != "_networks"}

    @property
    def device(self) -> torch.device:
        return next(self.members[0].parameters()).device

    @property
    def weights(self) -> dict[str, Tensor]:
        return nn.ModuleList(self.members).state_dict()

    @property
    def file(self) -> ModelFile:
        return ModelFile(self.info, {k: v.numpy(force=True) for k, v in self.weights.items()})

    def save(self, path: PathLike) -> None:
        self.file.write(as_path(path))

    def segment(self, scan: Volume | PathLike, *, tta: bool = False) -> Volume:
        """The scan's mask, on the scan's own grid. `tta` averages over test-time augmentations."""
        return self.mask(self.predict(io.as_volume(scan), tta=tta))

    def probabilities(self, scan: Volume | PathLike, *, tta: bool = False) -> Volume:
        """One channel for each target, after one for the background unless targets nest."""
        blank, channels = self.channels(self.predict(io.as_volume(scan), tta=tta))
        array = np.empty(blank.array.shape, np.float32, order="F")
        for index, channel in enumerate(channels):
            array[..., index] = channel
        return replace(blank, array=array)

    @torch.no_grad()
    def predict(self, given: Volume, *, tta: bool = False) -> Prediction:
        """The networks' answer, from which both `mask` and `channels` follow."""
        plan = self.info.plan
        scan = screened(given, self.info).in_memory_order()
        frame = Frame.of(scan, plan)
        image, answer = frame.image(scan, plan), partial(self._answer, tta=tta)
        limit = int(_PROBABILITIES_SHARE * memory_bytes(self.device)) // (4 * self.coding.outputs)
        coarse: Probabilities
        if image[0].numel() <= limit:
            coarse = frame.turned_back(answer(image))
        else:
            coarse = in_chunks(
                answer, image, self.coding, patch=plan.patch, max_voxels=limit, device=self.device
            ).changed(frame.turned_back)
        return Prediction(given, scan, frame, coarse, self.coding, plan.normalisation)

    def mask(self, prediction: Prediction) -> Volume:
        classes = prediction.as_given(prediction.classes(self.info.refinement.crf))
        return self.cleaned(classes, self.info.refinement.clean_up)

    def cleaned(self, classes: Volume, rules: Mapping[str, CleanUp]) -> Volume:
        """The mask for a map of classes, which loses its stray pieces in place."""
        turn = Reorientation.to_memory_order(classes.array)
        clean_up(stored := turn.apply(classes.array), rules, self.coding, classes.grid.voxel_mm3)
        return self._named(replace(classes, array=turn.inverse().apply(self.coding.decode(stored))))

    def channels(self, prediction: Prediction) -> tuple[Volume, Iterator[Array]]:
        """The probabilities as a volume without voxels of its own, and its channels in turn."""
        shape = (*prediction.scan.grid.shape, self.coding.outputs)
        blank = self._named(prediction.as_given(np.broadcast_to(np.float32(0), shape)))
        channels = prediction.channels(self.info.refinement.crf)
        return (
            replace(blank, channel_names=self.coding.output_names),
            (prediction.as_given(channel).array for channel in channels),
        )

    def _named(self, volume: Volume) -> Volume:
        return replace(volume, label_names=self.info.label_names, targets=self.info.targets)

    def _answer(self, image: Tensor, tta: bool) -> Tensor:
        info = self.info
        if tta:
            views = standard_views(image.shape[1:], info.plan.spacing_mm, info.mirror_axes)
            answer = average_views(self._ensemble, image, views)
        else:
            answer = self._ensemble(image)
        answer = torch.threshold_(answer, _NEGLIGIBLE, 0)
        return answer if self.coding.nested else answer.div_(answer.sum(dim=0))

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
            return [compile_network(member.network, plan.layout.inputs) for member in self.members]
        return [member.unary for member in self.members]


def load_model(model: PathLike, *, device: str = "auto", backend: Backend = "auto") -> Model:
    """Load a model file, the model of a run, "liver" or "brain-tumour".

    Args:
        backend: "auto" runs the network in OpenVINO on a CPU, where that is installed.
    """
    return Model.of(ModelFile.named(model), device, backend)
