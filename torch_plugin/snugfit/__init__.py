"""A drop-in replacement for PyTorch's CUDA caching allocator.

Importing this package does not import PyTorch, and changes nothing until `install` is called.
"""

from snugfit import _native
from snugfit._errors import SnugfitError
from snugfit._install import install
from snugfit._reports import last_oom, read_report, report
from snugfit.recording import mark_step

__all__ = [
    "SnugfitError",
    "install",
    "last_oom",
    "library_path",
    "mark_step",
    "read_report",
    "report",
]


def library_path() -> str:
    """The library with `snugfit_malloc` and `snugfit_free`, for `CUDAPluggableAllocator`."""
    return str(_native.get_core_library())
