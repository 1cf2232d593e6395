"""A fold's weights, optimiser state and progress, as safetensors."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.optim import Optimizer

from finevox.errors import InputError, TrainingError
from finevox.inference.tensor_file import read_tensors, write_tensors
from finevox.records import parse_record


class LogRow(BaseModel):
    step: int
    seconds: float
    loss: float
    validation_dice: float | None


class FoldState(BaseModel):
    """
    Attributes:
        progress: From 0 to 1 of the schedule.
        elapsed: The seconds that the whole run has used.
        training_seconds: Those spent on this fold's steps alone.
    """

    step: int = 0
    progress: float = 0.0
    elapsed: float = 0.0
    training_seconds: float = 0.0
    log: list[LogRow] = []

    @property
    def validation_dice(self) -> list[float]:
        return [row.validation_dice for row in self.log if row.validation_dice is not None]


def save_checkpoint(
    path: Path, learner: nn.Module, optimisers: Sequence[Optimizer], state: FoldState
) -> None:
    tensors = {f"weights/{name}": tensor for name, tensor in learner.state_dict().items()}
    for number, optimiser in enumerate(optimisers):
        for index, values in optimiser.state_dict()["state"].items():
            tensors |= {f"{number}/{index}/{k}": v for k, v in values.items() if v is not None}
    write_tensors(path, {name: each.numpy(force=True) for name, each in tensors.items()}, state)


def load_checkpoint(path: Path, learner: nn.Module, optimisers: Sequence[Optimizer]) -> FoldState:
    try:
        tensors, text = read_tensors(path, "checkpoint")
        progress = parse_record(text, FoldState, str(path))
    except InputError as error:
        raise TrainingError(f"{error} Delete it to train its fold from the start.") from error
    parts: dict[str, dict[str, Tensor]] = defaultdict(dict)
    for name, tensor in tensors.items():
        owner, _, key = name.rpartition("/")
        parts[owner][key] = torch.from_numpy(tensor)
    learner.load_state_dict(parts["weights"])
    for number, optimiser in enumerate(optimisers):
        parameters = [each for group in optimiser.param_groups for each in group["params"]]
        state = {
            index: {
                key: _laid_out(value, each) for key, value in parts[f"{number}/{index}"].items()
            }
            for index, each in enumerate(parameters)
        }
        optimiser.load_state_dict(optimiser.state_dict() | {"state": state})
    return progress


def _laid_out(value: Tensor, parameter: Tensor) -> Tensor:
    """Fused optimisers walk memory in step, so a moment needs its parameter's strides back."""
    return parameter.detach().clone().copy_(value) if value.shape == parameter.shape else value
