"""The dense conditional random field: plain torch, for any network."""

from finevox.crf.dense import DenseCRF
from finevox.crf.undecided import tiles
from finevox.crf.whole_scan import Contenders, refine_undecided

__all__ = ["Contenders", "DenseCRF", "refine_undecided", "tiles"]
