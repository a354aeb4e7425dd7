"""Opens a cuIpcGetMemHandle handle in another process, which does not import PyTorch."""

import ctypes
from ctypes import byref, c_uint64

from bench.gpu_check import driver, step

_RANGE_START_ADDRESS, _RANGE_SIZE = 11, 12  # CUpointer_attribute
_LAZY_ENABLE_PEER_ACCESS = 1


class _IpcHandle(ctypes.Structure):
    _fields_ = (("reserved", ctypes.c_uint8 * 64),)


def get_address_range(address: int) -> tuple[int, int]:
    """Returns (base, size) from cuMemGetAddressRange."""
    size = c_uint64()
    return driver.call_for_result("cuMemGetAddressRange_v2", byref(size), address), size.value


def get_attribute_range(address: int) -> tuple[int, int]:
    """Returns (base, size) from cuPointerGetAttribute."""
    base = driver.call_for_result("cuPointerGetAttribute", _RANGE_START_ADDRESS, address)
    return base, driver.call_for_result("cuPointerGetAttribute", _RANGE_SIZE, address)


def read_distinct_bytes(handle_hex: str, offset: int, size: int) -> list[int]:
    driver.initialize_context()
    handle = _IpcHandle.from_buffer_copy(bytes.fromhex(handle_hex))
    base = driver.call_for_result("cuIpcOpenMemHandle_v2", handle, _LAZY_ENABLE_PEER_ACCESS)
    return sorted(set(driver.read_bytes(base + offset, size)))


def read_in_other_process(address: int, size: int) -> list[int]:
    """Returns the distinct bytes. Like vLLM, exports the base of the range and an offset."""
    base, handle = get_attribute_range(address)[0], _IpcHandle()
    driver.call("cuIpcGetMemHandle", byref(handle), base)
    return list(step.under("torch", read_distinct_bytes, bytes(handle).hex(), address - base, size))
