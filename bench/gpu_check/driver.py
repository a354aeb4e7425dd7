"""ctypes bindings to the CUDA driver API, for the steps that call it directly. Uses device 0."""

import ctypes
import functools
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_int, c_uint8, c_uint16, c_uint64, c_void_p
from typing import TypeVar

MIB = 1 << 20
PAGE_BYTES = 2 * MIB

DEVICE, HOST, HOST_NUMA = 1, 2, 3  # CUmemLocationType
_PINNED = 1
_READ_WRITE = 3
_NON_BLOCKING = 1
_DISABLE_TIMING = 2
_COMPUTE_CAPABILITY = (75, 76)

Result = TypeVar("Result")


class DriverError(RuntimeError):
    pass


class _AllocationProperties(ctypes.Structure):
    _fields_ = (
        ("type", c_int),
        ("handle_types", c_int),
        ("location_type", c_int),
        ("location_id", c_int),
        ("win32_metadata", c_void_p),
        ("compression", c_uint8),
        ("rdma", c_uint8),
        ("usage", c_uint16),
        ("reserved", c_uint8 * 4),
    )


@functools.cache
def _load_library() -> ctypes.CDLL:
    return ctypes.CDLL("libcuda.so.1")


def try_call(name: str, *arguments: object) -> str:
    """Returns "ok" or the error's name. Integers are passed as 64 bits, even narrower ones."""
    c_arguments = [
        c_uint64(argument) if isinstance(argument, int) else argument for argument in arguments
    ]
    if (status := getattr(_load_library(), name)(*c_arguments)) == 0:
        return "ok"
    error_name = ctypes.c_char_p()
    _load_library().cuGetErrorName(status, byref(error_name))
    return error_name.value.decode() if error_name.value else f"error {status}"


def call(name: str, *arguments: object) -> None:
    if (status := try_call(name, *arguments)) != "ok":
        raise DriverError(f"{name}: {status}")


def call_for_result(name: str, *arguments: object) -> int:
    """Calls a function whose first parameter receives its result."""
    result = c_uint64()
    call(name, byref(result), *arguments)
    return result.value


def capture_error(action: Callable[[], object]) -> str:
    """Returns "ok", or the message of the DriverError that `action` raised."""
    try:
        action()
    except DriverError as error:
        return str(error)
    return "ok"


def measure_us(action: Callable[..., object], *arguments: object) -> float:
    start_ns = time.perf_counter_ns()
    action(*arguments)
    return round((time.perf_counter_ns() - start_ns) / 1000, 1)


def initialize_context() -> int:
    """Makes the primary context current on this thread, and returns it."""
    call("cuInit", 0)
    context = call_for_result("cuDevicePrimaryCtxRetain", 0)
    call("cuCtxSetCurrent", context)
    return context


def run_on_new_thread(action: Callable[[], Result]) -> Result:
    with ThreadPoolExecutor(1, initializer=initialize_context) as executor:
        return executor.submit(action).result()


def get_compute_capability() -> int:
    """Returns the compute capability, such as 90 for sm_90."""
    major, minor = (call_for_result("cuDeviceGetAttribute", key, 0) for key in _COMPUTE_CAPABILITY)
    return major * 10 + minor


def synchronize() -> None:
    call("cuCtxSynchronize")


def create_stream() -> int:
    return call_for_result("cuStreamCreate", _NON_BLOCKING)


def create_event() -> int:
    return call_for_result("cuEventCreate", _DISABLE_TIMING)


def reserve_address(size: int) -> int:
    return call_for_result("cuMemAddressReserve", size, 0, 0, 0)


def create_handle(
    size: int, location: int = DEVICE, *, export: bool = False, rdma: bool = False
) -> int:
    properties = _AllocationProperties(_PINNED, int(export), location, rdma=int(rdma))
    return call_for_result("cuMemCreate", size, byref(properties), 0)


def map_handle(address: int, size: int, handle: int) -> None:
    call("cuMemMap", address, size, 0, handle, 0)


def set_access(address: int, size: int) -> None:
    call("cuMemSetAccess", address, size, (c_int * 3)(DEVICE, 0, _READ_WRITE), 1)


def unmap_range(address: int, size: int) -> None:
    call("cuMemUnmap", address, size)


def retain_handle(address: int) -> int:
    return call_for_result("cuMemRetainAllocationHandle", address)


def release_handle(handle: int) -> None:
    call("cuMemRelease", handle)


def map_contiguous(handles: Sequence[int], size: int = PAGE_BYTES) -> int:
    """Maps `handles` of `size` bytes each contiguously at a new address, with read-write access."""
    address = reserve_address(size * len(handles))
    for index, handle in enumerate(handles):
        map_handle(address + index * size, size, handle)
    set_access(address, size * len(handles))
    return address


def read_bytes(address: int, size: int) -> bytes:
    synchronize()
    buffer = ctypes.create_string_buffer(size)
    call("cuMemcpyDtoH_v2", buffer, address, size)
    return buffer.raw


def write_bytes(address: int, data: bytes) -> None:
    call("cuMemcpyHtoD_v2", address, data, len(data))
    synchronize()
