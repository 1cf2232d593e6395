"""A network with all that only training needs: from a batch to its loss."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from finevox.inference.member import Member
from finevox.preprocess.plan import Plan
from finevox.training.losses import Objective

_COARSE_SCALE = 0.7


class Learner(nn.Module):
    """
    Args:
        coarse_start: The first share of the run, in which patches are shrunk.
    """

    def __init__(self, member: Member, objective: Objective, coarse_start: float) -> None:
        super().__init__()
        self.member, self.objective, self.coarse_start = member, objective, coarse_start
        self.coarse_patch = _coarse_patch(member.plan)
        self.deep_head = None
        if objective.settings.deep_supervision and len(member.plan.layout.widths) > 2:
            self.deep_head = nn.Linear(member.plan.layout.widths[1], member.coding.outputs)
            with torch.no_grad():
                self.deep_head.weight.zero_()
                self.deep_head.bias.copy_(objective.prior_logits / 2)
            self.deep_head.to(objective.team.device)

    def forward(self, images: Tensor, classes: Tensor, progress: float) -> Tensor:
        if progress < self.coarse_start:
            images = functional.interpolate(images, self.coarse_patch, mode="trilinear")
            classes = _resized(classes, self.coarse_patch)
        if self.deep_head is None:
            return self.objective(self.member(images), classes, progress)
        network, seen = self.member.network, list[Tensor]()
        layer = network.get_submodule(str(network.half_scale_layer))
        with layer.register_forward_hook(lambda _, __, features: seen.append(features)):
            loss = self.objective(self.member(images), classes, progress)
        logits = self.deep_head(seen[0].movedim(1, -1).float()).movedim(-1, 1)
        deep_loss = self.objective(logits, _resized(classes, logits.shape[2:]), progress)
        weight = self.objective.settings.deep_supervision
        return (loss + weight * deep_loss) / (1 + weight)


def _coarse_patch(plan: Plan) -> tuple[int, ...]:
    """Axes whose slices are already thick, and those that a network does not pool, stay."""
    return tuple(
        min(max(round(_COARSE_SCALE * length / stride), 2) * stride, length)
        if stride > 1 and step_mm < 2 * min(plan.spacing_mm)
        else length
        for length, stride, step_mm in zip(
            plan.patch, plan.layout.total_stride, plan.spacing_mm, strict=True
        )
    )


def _resized(classes: Tensor, shape: tuple[int, ...]) -> Tensor:
    return functional.interpolate(classes[:, None], shape, mode="nearest-exact")[:, 0]
