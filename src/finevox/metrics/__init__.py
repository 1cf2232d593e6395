"""Overlap and surface measures."""

from finevox.metrics.scores import Score, Scores

__all__ = ["Score", "Scores"]
