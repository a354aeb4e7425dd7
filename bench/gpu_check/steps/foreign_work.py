"""Do other libraries' captures, and work in their contexts, survive snugfit's fences?"""

from ctypes import byref, c_uint64
from importlib.util import find_spec

import torch

from bench.gpu_check import driver, kernels, step
from bench.gpu_check.modes import Check, Claims, run_checks
from bench.gpu_check.tensors import allocate_filled, allocate_mib, is_filled_with

LIMIT_S = 75
_CAPTURE_MODE_RELAXED = 2
_KERNEL_MS = 1000


def _cache_block_on_default_stream() -> torch.cuda.Stream:
    """Returns another stream, whose next large request the cached block would fit."""
    side_stream = torch.cuda.Stream()
    with torch.cuda.stream(side_stream):
        allocate_mib(0.01)
    torch.cuda.empty_cache()
    allocate_mib(64).zero_()
    torch.cuda.synchronize()
    return side_stream


def _allocate_on_stream(stream: torch.cuda.Stream) -> None:
    with torch.cuda.stream(stream):
        for size_mib in 0.01, 64:
            allocate_mib(size_mib)


def check_captures() -> Claims:
    side_stream, capture_stream = _cache_block_on_default_stream(), driver.create_stream()
    driver.call("cuStreamBeginCapture_v2", capture_stream, _CAPTURE_MODE_RELAXED)
    _allocate_on_stream(side_stream)
    status = driver.try_call("cuStreamEndCapture", capture_stream, byref(c_uint64()))
    claims: Claims = {"a capture through the driver stays valid": status == "ok"}
    if find_spec("cupy") is not None and not step.SIMULATED:
        import cupy

        side_stream, cupy_stream = (
            _cache_block_on_default_stream(),
            cupy.cuda.Stream(non_blocking=True),
        )
        cupy_stream.begin_capture(_CAPTURE_MODE_RELAXED)
        _allocate_on_stream(side_stream)
        claims["CuPy's capture stays valid"] = cupy_stream.end_capture() is not None
    return claims


def _push_new_context() -> int:
    return driver.call_for_result("cuCtxCreate_v4", None, 0, 0)


def _check_late_write(*, allocates_in_context: bool) -> Claims:
    """Another context writes to a tensor long after the host has freed it."""
    side_stream = torch.cuda.Stream()
    tensor = None if allocates_in_context else allocate_mib(64)
    context = _push_new_context()
    kernels.load_kernels()
    tensor = allocate_mib(64) if tensor is None else tensor
    kernels.launch_spin(0, _KERNEL_MS)
    driver.call("cuMemsetD8Async", tensor.data_ptr(), 0, tensor.nbytes, 0)
    driver.call_for_result("cuCtxPopCurrent_v2")
    del tensor
    with torch.cuda.stream(side_stream):
        new_tensors = [allocate_filled(64, 7) for _ in range(2)]
    torch.cuda.empty_cache()
    driver.call("cuCtxPushCurrent_v2", context)
    status = driver.try_call("cuCtxSynchronize")
    driver.call_for_result("cuCtxPopCurrent_v2")
    if status != "ok":
        return {f"the write finds its memory mapped ({status})": False}
    return {"the write misses new tensors": all(is_filled_with(t, 7) for t in new_tensors)}


def check_allocation_in_context() -> Claims:
    return _check_late_write(allocates_in_context=True)


def check_use_in_context() -> Claims:
    return _check_late_write(allocates_in_context=False)


def _record_primary_fence_coverage() -> None:
    """Also compiles the kernels, before the concurrent checks need them."""
    primary_context, fence = driver.initialize_context(), driver.create_event()
    context = _push_new_context()
    kernels.launch_spin(0, 200)
    driver.call_for_result("cuCtxPopCurrent_v2")
    driver.call("cuCtxRecordEvent", primary_context, fence)
    wait_us = driver.measure_us(driver.call, "cuEventSynchronize", fence)
    step.note("primary context's fence during a 200 ms kernel of another context, us", wait_us)
    driver.call("cuCtxDestroy_v2", context)


def main() -> None:
    _record_primary_fence_coverage()
    run_checks(
        {
            "captures": Check(check_captures),
            "allocation in a created context": Check(check_allocation_in_context),
            "use in a created context": Check(check_use_in_context, ("torch", "preload")),
        }
    )
