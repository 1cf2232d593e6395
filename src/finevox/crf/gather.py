"""Weighted look-ups in a table, with a backward pass that needs no sort."""

from typing import Any

import torch
from torch import Tensor
from torch.nn import functional


class _WeightedRows(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
        context.save_for_backward(rows, weights)
        context.shape = table.shape
        return functional.embedding_bag(
            rows, table.detach(), per_sample_weights=weights, mode="sum"
        )

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        rows, weights = context.saved_tensors
        table = gradient.new_zeros(context.shape)
        if gradient.shape[1] == 1:
            table[:, 0].index_add_(0, rows.flatten(), (weights * gradient).flatten())
        else:
            for corner in range(rows.shape[1]):
                table.index_add_(0, rows[:, corner].long(), weights[:, corner, None] * gradient)
        return table, None, None


def weighted_rows(table: Tensor, rows: Tensor, weights: Tensor) -> Tensor:
    """For each i, the sum over k of `weights[i, k] * table[rows[i, k]]`."""
    return _WeightedRows.apply(table, rows, weights)
