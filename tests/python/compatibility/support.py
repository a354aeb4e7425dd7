"""What the cases share. On the simulator kernels compute nothing, but copies move real bytes."""

import ctypes

import torch

from snugfit._backend import is_snugfit_active  # noqa: F401 (re-exported)

MIB = 1 << 20
_PROGRESS_MANUAL = 1
# Resolves symbols as a linked library would, so a preloaded library intercepts these calls.
_PROCESS_SYMBOLS = ctypes.CDLL(None)


def call_function(name, *arguments, result_type=ctypes.c_int):
    """Passes integers as 64 bits, which also suits narrower parameters."""
    function = _PROCESS_SYMBOLS[name]
    function.restype = result_type
    return function(*(ctypes.c_uint64(a) if isinstance(a, int) else a for a in arguments))


def call_cuda(name, *arguments):
    status = call_function(name, *arguments)
    assert status == 0, f"{name} returned {status}, expected 0"


def create_handle(name, *arguments):
    """Calls a CUDA function whose first parameter receives its result."""
    handle = ctypes.c_uint64()
    call_cuda(name, ctypes.byref(handle), *arguments)
    return handle.value


def allocate_mib(size_mib, device="cuda"):
    return torch.empty(int(size_mib * MIB), dtype=torch.uint8, device=device)


def write_marker(tensor, value):
    """Stores `value` in the first and last 16 bytes."""
    for end in tensor[:16], tensor[-16:]:
        end.copy_(torch.full((16,), value, dtype=torch.uint8))
    return tensor


def check_marker(tensor, expected):
    values = {*tensor[:16].tolist(), *tensor[-16:].tolist()}
    assert values == {expected}, f"the tensor holds {values}, expected {expected}"


def submit_write(tensor, stream_handle):
    """Submits work over the whole tensor. The simulator aborts on a race or an early unmap."""
    call_function("snugfit_sim_touch", stream_handle, tensor.data_ptr(), tensor.nbytes)


def stall_device():
    """From now on, work finishes only when the host waits for it."""
    call_function("snugfit_sim_set_progress", _PROGRESS_MANUAL)


def get_process_memory_mib():
    """The physical memory that this process has on device 0."""
    return call_function("snugfit_sim_held_bytes", 0, result_type=ctypes.c_uint64) // MIB


def get_call_count(name):
    return call_function("snugfit_sim_calls", name.encode(), result_type=ctypes.c_uint64)
