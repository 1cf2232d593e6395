"""Overlap and surface measures."""

from finevox.metrics.evaluation import evaluate
from finevox.metrics.scores import Score, Scores

__all__ = ["Score", "Scores", "evaluate"]
