"""`Model`: from a scan to its mask."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import torch
from torch import Tensor, nn

from finevox.devices import choose_device, keep_freed_memory
from finevox.errors import InputError
from finevox.files import PathLike
from finevox.geometry import Array, Reorientation
from finevox.inference.info import ModelInfo, Refinement
from finevox.inference.member import Member
from finevox.inference.model_file import model_path, read_model_file, write_tensors
from finevox.inference.pieces import clean_up
from finevox.inference.prediction import Prediction
from finevox.inference.tta import average_views, standard_views
from finevox.io.channels import channel_key
from finevox.preprocess.coding import Coding
from finevox.preprocess.frame import Frame
from finevox.volume import Volume


class Model:
    """A trained model. `load_model` and `train` give one."""

    def __init__(self, info: ModelInfo, members: Sequence[Member]) -> None:
        self.info, self.members = info, list(members)
        self.coding = Coding(info.targets)
        for member in self.members:
            member.eval()

    def __repr__(self) -> str:
        return f"Model({', '.join(map(str, self.info.targets))}; {self.info.plan})"

    def segment(self, scan: Volume, *, tta: bool = False) -> Volume:
        """The scan's mask, on the scan's own grid. `tta` averages over test-time augmentations."""
        return self.mask(self.predict(scan, tta=tta), scan)

    def probabilities(self, scan: Volume, *, tta: bool = False) -> Volume:
        """One channel for each target, after one for the background unless targets nest."""
        return self.probabilities_of(self.predict(scan, tta=tta), scan)

    def save(self, path: PathLike) -> None:
        write_tensors(Path(path), nn.ModuleList(self.members).state_dict(), self.info)

    @torch.no_grad()
    def predict(self, scan: Volume, *, tta: bool = False) -> Prediction:
        """The networks' answer, from which both `mask` and `probabilities_of` follow."""
        plan = self.info.plan
        if scan.modality and self.info.modality and scan.modality != self.info.modality:
            raise InputError(
                f"{scan.name}: is {scan.modality}, and the model is for {self.info.modality}."
            )
        scan = with_channels(scan, self.info.channel_names).require_finite().in_memory_order()
        frame = Frame.of(scan, plan)
        image = frame.image(scan, plan)
        if tta:
            views = standard_views(image.shape[1:], plan.spacing_mm, self.info.mirror_axes)
            coarse = average_views(self._ensemble, image, views)
        else:
            coarse = self._ensemble(image)
        coarse = frame.turned_back(coarse).contiguous()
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
        names = ("background", *(target.name for target in self.info.targets))
        return replace(
            volume,
            channel_names=names[self.coding.nested :],
            label_names=self.info.label_names,
            targets=self.info.targets,
        )

    def _ensemble(self, image: Tensor) -> Tensor:
        total = self.members[0].probabilities(image)
        for member in self.members[1:]:
            total += member.probabilities(image)
        return total.div_(len(self.members))


def with_channels(scan: Volume, wanted: tuple[str, ...]) -> Volume:
    """Channels are matched by name where the scan has names, and else taken in order."""
    if len(wanted) > 1 and scan.channel_names and scan.channel_names != wanted:
        keys = [channel_key(name) for name in scan.channel_names]
        if missing := [name for name in wanted if channel_key(name) not in keys]:
            raise InputError(f"{scan.name}: lacks channel {', '.join(missing)}.")
        order = [keys.index(channel_key(name)) for name in wanted]
        return replace(scan, array=scan.array[..., order], channel_names=wanted)
    if scan.channels != len(wanted):
        raise InputError(
            f"{scan.name}: has {scan.channels} channel(s), and the model needs "
            f"{len(wanted)}: {', '.join(wanted)}."
        )
    return scan


def on_grid_of(scan: Volume, array: Array, prediction: Prediction) -> Volume:
    """An array of the prediction's, in the axis order in which the scan was given."""
    back = Reorientation.between(prediction.scan.affine, scan.affine)
    return Volume(back.apply(array), scan.affine, source=scan.source)


def load_model(path: PathLike, *, device: str = "auto") -> Model:
    """Load a model file, or the model of a finished run."""
    file = model_path(Path(path))
    tensors, info = read_model_file(file)
    members = [Member(info.plan, Coding(info.targets)) for _ in range(info.members)]
    try:
        nn.ModuleList(members).load_state_dict(tensors)
    except RuntimeError as error:
        raise InputError(f"{file}: is damaged; its weights do not fit its plan.") from error
    chosen = choose_device(device)
    keep_freed_memory()
    return Model(info, [member.to(chosen) for member in members])
