"""Setting values that PyTorch accepts."""

import torch

from compatibility.registry import register_case
from compatibility.support import MIB, allocate_mib


@register_case()
def accept_size_max_setting():
    """vLLM sets max_split_size_mb around every model load, and restores it to SIZE_MAX in MiB."""
    allocate_mib(1)
    for size_mib in 20, (2**64 - 1) // MIB:
        torch._C._accelerator_setAllocatorSettings(f"max_split_size_mb:{size_mib}")
        allocate_mib(64)


@register_case(PYTORCH_CUDA_ALLOC_CONF="per_process_memory_fraction:0.0")
def accept_zero_memory_fraction():
    torch.cuda.init()
    assert torch.cuda.get_per_process_memory_fraction() == 0
