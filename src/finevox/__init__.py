"""Small, fast 3D segmentation models for CT and MR scans."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

# Names load on first use, so that `finevox --help` and `finevox.read` never wait for torch.
_HOMES = {
    "FinevoxError": "errors",
    "Target": "targets",
    "Volume": "volume",
    "open_dataset": "datasets",
    "read": "io",
    "write": "io",
}
__all__ = list(_HOMES)

if TYPE_CHECKING:
    from finevox.datasets import open_dataset as open_dataset
    from finevox.errors import FinevoxError as FinevoxError
    from finevox.io import read as read
    from finevox.io import write as write
    from finevox.targets import Target as Target
    from finevox.volume import Volume as Volume
else:

    def __getattr__(name: str) -> Any:
        if name not in _HOMES:
            raise AttributeError(f"module 'finevox' has no attribute '{name}'")
        return getattr(import_module(f"finevox.{_HOMES[name]}"), name)

    def __dir__() -> list[str]:
        return __all__
