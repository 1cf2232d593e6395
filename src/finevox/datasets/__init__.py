"""Folders of scans as lists of cases, one module for each layout."""

from finevox.datasets.case import Case, Dataset
from finevox.datasets.layouts import open_dataset
from finevox.datasets.masks import find_masks
from finevox.datasets.scans import find_scans

__all__ = ["Case", "Dataset", "find_masks", "find_scans", "open_dataset"]
