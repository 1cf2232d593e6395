"""Whole jobs that are built from training and prediction: the demo, and comparisons."""
