"""Folders of scans as lists of cases, one module for each layout."""

from finevox.datasets.case import Case, Dataset
from finevox.datasets.layouts import open_dataset
from finevox.datasets.masks import find_masks
from finevox.datasets.scans import find_scans
from finevox.datasets.splits import Split, choose_split

__all__ = ["Case", "Dataset", "Split", "choose_split", "find_masks", "find_scans", "open_dataset"]
