"""Helpers for the checks. Kernels compute nothing on the simulator, but copies move real bytes."""

import contextlib
import ctypes
import gc
import os
import unittest
from concurrent.futures import ThreadPoolExecutor

import torch
from torch import nn

import snugfit

MIB = 1 << 20
IS_SNUGFIT = torch.cuda.get_allocator_backend() == "snugfit"
_INITIAL_SETTINGS = torch._C._accelerator_getAllocatorSettings()
_MANUAL, _LAGGING = 1, 0

cuda = ctypes.CDLL("libcuda.so.1")
cuda.snugfit_sim_held_bytes.restype = ctypes.c_uint64
cuda.snugfit_sim_calls.restype = ctypes.c_uint64
cuda.snugfit_sim_touch.argtypes = ctypes.c_void_p, ctypes.c_uint64, ctypes.c_uint64


def reset_allocator_state():
    torch.cuda.init()
    gc.collect()
    gc.freeze()  # Otherwise each later collection scans the objects that the imports created.
    torch._C._cuda_clearCublasWorkspaces()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    if torch.cuda.get_allocator_backend() != "pluggable":  # It has no statistics.
        torch.cuda.reset_peak_memory_stats()
        torch.cuda.reset_accumulated_memory_stats()
    torch.manual_seed(0)


def skip_before_pytorch(version):
    if torch.__version__ < version:
        raise unittest.SkipTest(f"needs PyTorch {version}")


def get_driver_bytes(device=0):
    return cuda.snugfit_sim_held_bytes(device)


def get_call_count(name):
    return cuda.snugfit_sim_calls(name.encode())


def has_context(device):
    flags, active = ctypes.c_uint(), ctypes.c_int()
    assert cuda.cuDevicePrimaryCtxGetState(device, ctypes.byref(flags), ctypes.byref(active)) == 0
    return bool(active.value)


def allocate_mib(size_mib, device="cuda"):
    return torch.empty(int(size_mib * MIB), dtype=torch.uint8, device=device)


def touch_tensor(tensor):
    """Writes the whole tensor on the current stream, in a way that the simulator checks."""
    stream = torch.cuda.current_stream().cuda_stream
    cuda.snugfit_sim_touch(stream, tensor.data_ptr(), tensor.nbytes)
    return tensor


def write_marker(tensor, value):
    """Writes `value` to the first and last 8 bytes of a uint8 tensor."""
    for end in tensor[:8], tensor[-8:]:
        end.copy_(torch.full((8,), value, dtype=torch.uint8))
    return tensor


def read_marker(tensor):
    (value,) = {*tensor[:8].tolist(), *tensor[-8:].tolist()}
    return value


def get_address_range(tensor):
    return range(tensor.data_ptr(), tensor.data_ptr() + tensor.nbytes)


def ranges_overlap(first, second):
    return first.start < second.stop and second.start < first.stop


def get_stat(name, device=None):
    return torch.cuda.memory_stats(device)[name]


def get_pool_segments(pool):
    return [
        segment for segment in torch.cuda.memory_snapshot() if segment["segment_pool_id"] == pool
    ]


def find_segment(tensor):
    segments = torch.cuda.memory_snapshot()
    (segment,) = (s for s in segments if 0 <= tensor.data_ptr() - s["address"] < s["total_size"])
    return segment


def uses_pages():
    """The setting that libraries read if they do not support virtual memory."""
    return torch.cuda.memory._snapshot()["allocator_settings"]["expandable_segments"]


@contextlib.contextmanager
def override_settings(text):
    used_pages = uses_pages()
    torch._C._accelerator_setAllocatorSettings(text)
    try:
        yield
    finally:
        # Writing expandable_segments:True would move snugfit's private pools to pages.
        restored = _INITIAL_SETTINGS if used_pages and IS_SNUGFIT else ""
        if "expandable_segments:True" not in restored:
            restored = f"expandable_segments:{used_pages}"
        torch._C._accelerator_setAllocatorSettings(restored)


@contextlib.contextmanager
def limit_free_memory(size_mib):
    """Limits the allocator to its current reserved bytes plus `size_mib`."""
    total_bytes = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction(
        (torch.cuda.memory_reserved() + size_mib * MIB) / total_bytes
    )
    try:
        yield
    finally:
        torch.cuda.set_per_process_memory_fraction(1.0)


@contextlib.contextmanager
def stall_device():
    """Work finishes only when the host waits for it."""
    cuda.snugfit_sim_set_progress(_MANUAL)
    try:
        yield
    finally:
        cuda.snugfit_sim_set_progress(_LAGGING)


@contextlib.contextmanager
def record_history(*arguments, **options):
    torch.cuda.memory._record_memory_history(*arguments, **{"stacks": "python", **options})
    try:
        yield
    finally:
        torch.cuda.memory._record_memory_history(None)


def expect_error(exception_type, function, *arguments):
    """Asserts that the call raises `exception_type`, and returns the exception's message."""
    try:
        function(*arguments)
    except exception_type as error:
        return str(error)
    raise AssertionError(f"{function.__name__} did not raise {exception_type.__name__}")


def run_on_new_thread(function):
    with ThreadPoolExecutor(1) as executor:
        return executor.submit(function).result()


def fragment_memory(block_count=6, size_mib=40):
    """Allocates `block_count` tensors and frees every other one. Returns the remaining ones."""
    return [touch_tensor(allocate_mib(size_mib)) for _ in range(block_count)][1::2]


def load_probe_library():
    """Loads a library that exposes the C++-only parts of the allocator interface."""
    return ctypes.CDLL(os.environ["SNUGFIT_TEST_PROBE"])


def create_pluggable_allocator():
    functions = "snugfit_malloc", "snugfit_free"
    return torch.cuda.memory.CUDAPluggableAllocator(snugfit.library_path(), *functions)


def create_small_model():
    return nn.Sequential(nn.Linear(64, 256), nn.GELU(), nn.Linear(256, 8)).cuda()


def compute_output_sum(model):
    return model(torch.ones(4, 64, device="cuda")).sum()


def train_model(model, compute_loss=compute_output_sum, step_count=2):
    optimizer = torch.optim.AdamW(model.parameters())
    for _ in range(step_count):
        optimizer.zero_grad()
        compute_loss(model).backward()
        optimizer.step()
    assert len(optimizer.state) == len(list(model.parameters()))
