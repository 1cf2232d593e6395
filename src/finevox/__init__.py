"""Small, fast 3D segmentation models for CT and MR scans."""

import lazy_loader

__version__ = "0.2.0"
# The names in `__init__.pyi` load on first use, so that little has to wait for torch.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
