"""Reading and writing scans and masks: one module for each format, imported when it is needed."""

from finevox.io.names import case_name, is_volume_file
from finevox.io.options import ReadOptions
from finevox.io.reading import Reader, read
from finevox.io.writing import convert, write

__all__ = ["ReadOptions", "Reader", "case_name", "convert", "is_volume_file", "read", "write"]
