"""Memory that a program must keep, and memory that it must get back."""

import os
import time

import torch

from compatibility.registry import register_case
from compatibility.support import (
    allocate_mib,
    call_cuda,
    call_function,
    create_handle,
    get_process_memory_mib,
)

IDLE_SECONDS = 13  # Longer than a 10 s idle release, such as a default could plausibly have.


@register_case(capacity_mib=24576, sleeps=True)
def keep_memory_during_pause():
    """Another process takes most of the free memory during a checkpoint between two equal steps."""
    allocate_mib(16000).zero_()
    time.sleep(IDLE_SECONDS)
    call_function("snugfit_sim_set_others_bytes", 0, torch.cuda.mem_get_info()[0] * 9 // 10)
    allocate_mib(16000).zero_()


@register_case(capacity_mib=20480)
def release_pages_between_small_blocks():
    allocate_mib(15000)
    pairs = [(allocate_mib(4), allocate_mib(1)) for _ in range(3000)]
    small_blocks = [small_block for _, small_block in pairs]
    del pairs
    torch.cuda.empty_cache()
    allocate_mib(4 * len(small_blocks))


@register_case(capacity_mib=81920)
def return_library_memory_on_free():
    """After cudaFree, another process or a call such as cudaMallocAsync needs the memory."""
    torch.cuda.init()
    call_cuda("cudaFree", create_handle("cudaMalloc", 48 << 30))
    assert (used_mib := get_process_memory_mib()) <= 256, f"{used_mib} MiB is still reserved"


@register_case()
def take_snapshot_in_forked_child():
    allocate_mib(100)
    if (process_id := os.fork()) == 0:
        torch.cuda.memory_snapshot()  # The runner turns an exception into exit status 1.
        os._exit(0)
    assert os.waitpid(process_id, 0)[1] == 0, "memory_snapshot() failed in the forked child"
