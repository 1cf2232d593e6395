"""Dice and cross-entropy (Eq. 12-14 of the first paper), over the labelled voxels of a batch."""

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from finevox.geometry import Array
from finevox.preprocess.coding import IGNORED, Coding
from finevox.training.recipe import Loss
from finevox.training.team import Team

_BALANCED_SHARE = 0.8
# Adding more values than this one by one loses precision, and stalls a GPU.
_MAX_SCATTERED = 1 << 20


class Objective:
    def __init__(self, settings: Loss, coding: Coding, class_voxels: Array, team: Team) -> None:
        self.settings, self.coding, self.team, device = settings, coding, team, team.device
        counts = np.maximum(class_voxels[: len(coding.membership)], 1)
        self.rarity = torch.tensor(counts.max() / counts, dtype=torch.float32, device=device)
        self.membership = torch.tensor(coding.membership, dtype=torch.float32, device=device)
        self.has_ignored = bool(class_voxels[IGNORED])
        shares = (counts @ coding.membership if coding.nested else counts) / counts.sum()
        self.prior_logits = torch.tensor(np.log(shares / (1 - shares) if coding.nested else shares))

    def __call__(self, logits: Tensor, classes: Tensor, progress: float) -> Tensor:
        """The loss of logits (batch, outputs, X, Y, Z), at `progress` from 0 to 1 of the run."""
        logits, classes = logits.movedim(1, -1).flatten(0, 3).float(), classes.flatten().long()
        if self.has_ignored:
            labelled = (classes != IGNORED).nonzero()[:, 0]
            logits, classes = logits.index_select(0, labelled), classes[labelled]
        # Outputs go first: sums and softmax over a short last axis do not vectorise.
        terms = self._nested if self.coding.nested else self._exclusive
        # Weights make rare classes appear early, but kept to the end they would inflate them.
        weights = self.rarity ** (self.settings.balance * max(1 - progress / _BALANCED_SHARE, 0))
        weights[0] *= self.settings.beta
        overlap, total, cross_entropy = terms(logits.T.contiguous(), classes, weights)
        own = overlap, total, cross_entropy[None], logits.new_full((1,), len(classes))
        overlap, total, cross_entropy, voxels = self.team.total(torch.cat(own)).split(
            [len(each) for each in own]
        )
        dice_loss = 1 - ((2 * overlap + 1) / (total + 1)).mean()
        alpha = progress if self.settings.alpha == "ramp" else self.settings.alpha
        return (1 - alpha) * dice_loss + alpha * cross_entropy[0] / voxels[0].clamp(min=1)

    def _exclusive(
        self, logits: Tensor, classes: Tensor, weights: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        log_probabilities = logits.log_softmax(dim=0)
        log_true = log_probabilities.gather(0, classes[None])[0]
        if len(classes) < _MAX_SCATTERED:
            zeros = logits.new_zeros(len(logits))
            overlap = zeros.index_add(0, classes, log_true.exp())
            counts = zeros.index_add(0, classes, torch.ones_like(log_true))
        else:
            is_own = classes == torch.arange(len(logits), device=classes.device)[:, None]
            overlap, counts = (is_own * log_true.exp()).sum(dim=1), is_own.sum(dim=1)
        total = log_probabilities.exp().sum(dim=1) + counts
        return overlap[1:], total[1:], -(log_true @ weights.index_select(0, classes))

    def _nested(
        self, logits: Tensor, classes: Tensor, weights: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        truth = self.membership.T.index_select(1, classes)
        probabilities = logits.sigmoid()
        weights = torch.lerp(weights[0], weights[1:, None], truth)
        cross_entropy = functional.binary_cross_entropy_with_logits(
            logits, truth, weights, reduction="sum"
        )
        overlap, total = (probabilities * truth).sum(dim=1), (probabilities + truth).sum(dim=1)
        return overlap, total, cross_entropy / len(truth)
