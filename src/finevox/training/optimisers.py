"""Optimisers and their schedule."""

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn

from finevox.training.recipe import Optimiser


class Muon(torch.optim.Optimizer):
    """Momentum whose update is orthogonalised (Jordan et al. 2024), scaled to suit AdamW's rate.

    torch's own takes no convolution kernels, and works in bfloat16, which many CPUs emulate.
    """

    def __init__(self, kernels: Iterable[Tensor], momentum: float, weight_decay: float) -> None:
        super().__init__(kernels, {"lr": 0.0, "momentum": momentum, "weight_decay": weight_decay})

    @torch.no_grad()
    def step(self, closure: Any = None) -> Any:
        (group,) = self.param_groups
        alike = defaultdict(list)
        for kernel in group["params"]:
            if not self.state[kernel]:
                self.state[kernel]["velocity"] = torch.zeros_like(kernel)
            velocity = self.state[kernel]["velocity"].lerp_(kernel.grad, 1 - group["momentum"])
            update = kernel.grad.lerp(velocity, group["momentum"]).movedim(1, -1).flatten(1)
            alike[update.shape].append((kernel, update))
        for shape, pairs in alike.items():
            updates = orthogonalised(torch.stack([update for _, update in pairs]))
            for (kernel, _), update in zip(pairs, updates, strict=True):
                stored = kernel.mul_(1 - group["lr"] * group["weight_decay"]).movedim(1, -1)
                stored.sub_(
                    update.reshape(stored.shape), alpha=group["lr"] * 0.2 * max(shape) ** 0.5
                )


def orthogonalised(matrices: Tensor) -> Tensor:
    """Matrices (batch, rows, columns) with their singular values moved near 1 (Newton-Schulz)."""
    if matrices.shape[1] > matrices.shape[2]:
        return orthogonalised(matrices.mT).mT
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-12)
    for _ in range(5):
        gram = matrices @ matrices.mT
        factor = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, factor, matrices, beta=3.4445)
    return matrices


def make_optimisers(learner: nn.Module, settings: Optimiser) -> list[torch.optim.Optimizer]:
    parameters = list(learner.parameters())
    head = learner.get_parameter("member.network.head.weight")
    kernels = [each for each in parameters if each.ndim == 5]
    optimisers: list[torch.optim.Optimizer] = []
    if settings.method == "muon":
        hidden = [each for each in kernels if each is not head]
        optimisers.append(Muon(hidden, settings.betas[0], settings.weight_decay))
        kernels = [head]
    groups: list[dict[str, Any]] = [
        {"params": kernels, "weight_decay": settings.weight_decay},
        {"params": [each for each in parameters if each.ndim != 5], "weight_decay": 0.0},
    ]
    if settings.method == "sgd":
        return [torch.optim.SGD(groups, momentum=settings.betas[0])]
    return [*optimisers, torch.optim.AdamW(groups, betas=settings.betas, fused=True)]


def learning_rate(settings: Optimiser, progress: float) -> float:
    """The rate at `progress` from 0 to 1 of the run."""
    rising = (progress + 1e-3) / settings.warmup if settings.warmup else 1
    falling = (1 - progress) / settings.decay if settings.decay else 1
    return settings.learning_rate * max(min(rising, falling, 1), 0)
