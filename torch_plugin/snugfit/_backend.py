"""Checks whether snugfit is PyTorch's CUDA allocator.

`torch.cuda.get_allocator_backend()` cannot: it returns "native" under `backend:native`.
"""

import ctypes
import os


def is_snugfit_active() -> bool:
    """Neither imports PyTorch, initializes CUDA, nor loads or builds the plugin."""
    try:
        adapter = ctypes.CDLL("libsnugfit_torch.so", mode=os.RTLD_NOLOAD)
    except OSError:
        return False
    return bool(adapter.snugfit_torch_is_active())
