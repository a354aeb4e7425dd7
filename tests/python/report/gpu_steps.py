"""Helpers for the functions passed to `run_on_gpu`. Only the child process imports PyTorch."""

import ctypes
import math
import time

import snugfit

MIB = 1 << 20
CUDA_OUT_OF_MEMORY = 2


def allocate_mib(size_mib, device="cuda"):
    import torch

    return torch.empty(int(size_mib * MIB), dtype=torch.uint8, device=device)


def try_allocate(size_mib):
    """Returns None if the allocation succeeds. Otherwise validates and returns its OOM report."""
    import torch

    try:
        allocate_mib(size_mib)
    except torch.OutOfMemoryError as error:
        report = snugfit.last_oom()
        assert str(error) == report["text"], str(error)
        assert str(error).startswith("CUDA out of memory. Tried to allocate ")
        assert sum(report["ledger"].values()) == report["card_bytes"]
        assert report["allocated_bytes"] == torch.cuda.memory_allocated()
        assert report["reserved_bytes"] == torch.cuda.memory_reserved()
        assert report["request_bytes"] == int(size_mib * MIB)
        return report
    return None


def fragment_then_allocate(live_mib, cached_mib, request_mib):
    """Splits `cached_mib` into equal free blocks of at most half `request_mib`, then allocates."""
    free_block_count = max(2, math.ceil(2 * cached_mib / request_mib))
    # In multiples of 512 bytes, with the remainder in the last block.
    live_block_mib, free_block_mib = (
        math.floor(size * 2048) / 2048
        for size in (live_mib / (free_block_count + 1), cached_mib / free_block_count)
    )
    retained, freed_tensors = [], []
    for _ in range(free_block_count):
        retained.append(allocate_mib(live_block_mib))
        freed_tensors.append(allocate_mib(free_block_mib))
    retained.append(allocate_mib(live_mib - free_block_count * live_block_mib))
    freed_tensors.clear()
    return try_allocate(request_mib)


def load_simulator():
    library = ctypes.CDLL("libcuda.so.1")
    library.snugfit_sim_calls.restype = library.snugfit_sim_held_bytes.restype = ctypes.c_uint64
    return library


def inject_driver_error(call, error=CUDA_OUT_OF_MEMORY):
    """Makes every later call of the driver function `call` return `error`."""
    load_simulator().snugfit_sim_fail(call.encode(), ctypes.c_uint64(1), error, 1)


def wait_until(condition, between_polls=lambda: time.sleep(0.01)):
    """Has no timeout: the fork server terminates a function that never returns."""
    while not condition():
        between_polls()
