"""From a dataset to a model: preparation, the loop, and the run's folder."""
