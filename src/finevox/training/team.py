"""The processes that train one model together under `torchrun`. Alone, a team does nothing."""

import atexit
import gc
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from functools import partial
from typing import Any

import torch
from torch import Tensor, distributed, nn

from finevox.devices import choose_device
from finevox.errors import FinevoxError, InputError, TrainingError

# The others wait while the leader prepares or validates, which may take hours.
_PATIENCE = timedelta(days=1)


@dataclass(frozen=True)
class Team:
    """Rank 0 leads: it prepares, keeps the time, and writes every file."""

    device: torch.device
    rank: int = 0
    size: int = 1

    @classmethod
    def joined(cls, device: str) -> "Team":
        chosen = choose_device(device)
        if int(os.environ.get("WORLD_SIZE", 1)) < 2 or "MASTER_ADDR" not in os.environ:
            return cls(chosen)
        if chosen.type == "cuda":
            if chosen.index is not None and int(os.environ.get("LOCAL_WORLD_SIZE", 1)) > 1:
                raise InputError(f"--device {device} would put all ranks on one GPU. Give cuda.")
            own = os.environ.get("LOCAL_RANK", 0) if chosen.index is None else chosen.index
            torch.cuda.set_device(chosen := choose_device(f"cuda:{own}"))
        if not distributed.is_initialized():
            backend = "cpu:gloo,cuda:nccl" if chosen.type == "cuda" else "gloo"
            distributed.init_process_group(backend, timeout=_PATIENCE)
            atexit.register(_leave)
        return cls(chosen, distributed.get_rank(), distributed.get_world_size())

    def __str__(self) -> str:
        kind = "GPU" if self.device.type == "cuda" else "CPU"
        return f"{self.size} {kind} ranks" if self.size > 1 else f"the {kind}"

    @property
    def leads(self) -> bool:
        return self.rank == 0

    def from_leader(self, work: Callable[[], str | None]) -> str:
        """The leader alone does `work`. All get its text, or its error."""
        if self.size == 1:
            return work() or ""
        try:
            text = self._broadcast(f"+{work() or ''}" if self.leads else "")
        except FinevoxError as error:
            self._broadcast(f"-{error}")
            raise
        if text[0] == "-":
            raise TrainingError(f"Rank 0 has stopped: {text[1:]}")
        return text[1:]

    def largest(self, *values: float) -> list[float]:
        """Each value's maximum over the ranks."""
        shared = torch.tensor(values, dtype=torch.float64)
        if self.size > 1:
            distributed.all_reduce(shared, distributed.ReduceOp.MAX)
        return shared.tolist()

    def total(self, values: Tensor) -> Tensor:
        """The sum over the ranks, with a gradient."""
        return _Total.apply(values) if self.size > 1 else values

    def together(self, learner: nn.Module) -> nn.Module:
        """`learner`, made to act on the ranks' patches as one process would on them all."""
        if self.size == 1:
            return learner
        for norm in learner.modules():
            if isinstance(norm, nn.BatchNorm3d):
                # torch's SyncBatchNorm runs on GPUs alone.
                norm.forward = partial(self._joint_norm, norm)  # type: ignore[method-assign]
        return nn.parallel.DistributedDataParallel(learner, broadcast_buffers=False)

    @contextmanager
    def faults_named(self) -> Iterator[None]:
        """Turns the error of a broken connection into one that a user can act on."""
        try:
            yield
        except BaseException as error:
            if self.size == 1:
                raise
            # An orderly shutdown would wait for ranks that are waiting for this one.
            atexit.unregister(_leave)
            is_gloos = isinstance(error, RuntimeError) and "gloo" in str(error)
            if is_gloos or isinstance(error, distributed.DistError):
                raise TrainingError(
                    f"Rank {self.rank} cannot reach the others: {error}\n"
                    "Once that is mended, the same command resumes the run."
                ) from error
            raise

    def _joint_norm(self, norm: Any, features: Tensor) -> Tensor:
        if not norm.training:
            return nn.BatchNorm3d.forward(norm, features)
        voxels = features.float().movedim(1, -1).flatten(0, 3)
        own = [voxels.sum(dim=0), voxels.square().sum(dim=0), norm.bias.new_ones(1) * len(voxels)]
        sums, squares, count = self.total(torch.cat(own)).split(norm.num_features)
        mean = sums / count
        variance = (squares / count - mean.square()).clamp(min=0)
        with torch.no_grad():
            norm.running_mean.lerp_(mean, norm.momentum)
            norm.running_var.lerp_(variance * count / (count - 1), norm.momentum)
        scale = norm.weight * (variance + norm.eps).rsqrt()
        scale, shift = (e.view(-1, 1, 1, 1) for e in (scale, norm.bias - mean * scale))
        return torch.addcmul(shift, features, scale).to(features.dtype)

    def _broadcast(self, text: str) -> str:
        content = torch.tensor(list(text.encode()), dtype=torch.uint8)
        (length,) = self.largest(len(content))
        content = content if self.leads else content.new_empty(int(length))
        distributed.broadcast(content, 0)
        return content.numpy().tobytes().decode()


def _leave() -> None:
    # An uncollected DDP wrapper would keep the group's threads alive while Python shuts down.
    gc.collect()
    distributed.destroy_process_group()


class _Total(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, values: Tensor) -> Tensor:
        distributed.all_reduce(result := values.clone(memory_format=torch.contiguous_format))
        return result

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> Tensor:
        return _Total.forward(context, gradient)
