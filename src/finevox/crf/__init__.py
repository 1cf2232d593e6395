"""The dense conditional random field: plain torch, for any network."""

from finevox.crf.dense import DenseCRF
from finevox.crf.undecided import tiles

__all__ = ["DenseCRF", "tiles"]
