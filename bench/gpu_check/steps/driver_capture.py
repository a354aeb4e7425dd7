"""Which memory calls are legal during a capture, in each capture mode?"""

from collections.abc import Callable
from ctypes import byref, c_int, c_uint64
from functools import partial

from bench.gpu_check import driver, kernels
from bench.gpu_check.driver import PAGE_BYTES
from bench.gpu_check.step import note, require

LIMIT_S = 20

_MODES = {"global": 0, "thread_local": 1, "relaxed": 2}
_CALLS_REQUIRED_FOR_GROWTH = ("cuMemAddressReserve", "cuMemCreate", "cuMemMap", "cuMemSetAccess")

Action = Callable[[], object]


def _prepare_calls(context: int) -> dict[str, Action]:
    """Creates the calls' handles, addresses and events now, before any capture starts."""
    handle, unmapped_handle = driver.create_handle(PAGE_BYTES), driver.create_handle(PAGE_BYTES)
    unmapped_address, inaccessible_address, unused_address = (
        driver.reserve_address(PAGE_BYTES) for _ in range(3)
    )
    driver.map_handle(inaccessible_address, PAGE_BYTES, handle)
    accessible_address = driver.map_contiguous([handle])
    recorded_event, fence = driver.create_event(), driver.create_event()
    driver.call("cuEventRecord", recorded_event, 0)
    driver.synchronize()
    return {
        "cuMemAddressReserve": lambda: driver.reserve_address(PAGE_BYTES),
        "cuMemCreate": lambda: driver.create_handle(PAGE_BYTES),
        "cuMemMap": lambda: driver.map_handle(unmapped_address, PAGE_BYTES, handle),
        "cuMemSetAccess": lambda: driver.set_access(inaccessible_address, PAGE_BYTES),
        "cuMemUnmap": lambda: driver.unmap_range(accessible_address, PAGE_BYTES),
        "cuMemRelease": lambda: driver.release_handle(unmapped_handle),
        "cuMemAddressFree": lambda: driver.call("cuMemAddressFree", unused_address, PAGE_BYTES),
        "cuMemAlloc": lambda: driver.call_for_result("cuMemAlloc_v2", PAGE_BYTES),
        "cuEventQuery": lambda: driver.call("cuEventQuery", recorded_event),
        "cuCtxRecordEvent": lambda: driver.call("cuCtxRecordEvent", context, fence),
    }


def _call_in_relaxed_mode(action: Action) -> None:
    mode = c_int(_MODES["relaxed"])
    driver.call("cuThreadExchangeStreamCaptureMode", byref(mode))
    try:
        action()
    finally:
        driver.call("cuThreadExchangeStreamCaptureMode", byref(mode))


def _call_during_capture(mode: int, action: Action) -> str:
    stream = driver.create_stream()
    driver.call("cuStreamBeginCapture_v2", stream, mode)
    kernels.launch_spin(stream, 0)
    result = driver.capture_error(action).rpartition(" ")[2]
    is_capture_valid = driver.try_call("cuStreamEndCapture", stream, byref(c_uint64())) == "ok"
    return result if is_capture_valid else f"{result}, capture invalidated"


def main() -> None:
    context = driver.initialize_context()
    kernels.launch_spin(0, 0)
    callers: dict[str, Callable[[Action], object]] = {
        "the capturing thread": lambda action: action(),
        "the capturing thread, made relaxed": _call_in_relaxed_mode,
        "another thread": driver.run_on_new_thread,
    }
    can_grow = True
    for mode_name, mode in _MODES.items():
        for caller_name, caller in callers.items():
            results = {
                name: _call_during_capture(mode, partial(caller, action))
                for name, action in _prepare_calls(context).items()
            }
            note(f"{mode_name} capture, from {caller_name}", results)
            if caller is _call_in_relaxed_mode:
                can_grow &= all(results[name] == "ok" for name in _CALLS_REQUIRED_FOR_GROWTH)
    require(can_grow, "a thread in relaxed capture mode can map new pages during a capture")
