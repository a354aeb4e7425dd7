"""Opens the legacy IPC handle on standard input without PyTorch, and prints what it finds.

Usage: ipc_importer.py runtime|driver OFFSET
"""

import ctypes
import json
import sys

LAZY_ENABLE_PEER_ACCESS = 1
RANGE_START_ADDR, RANGE_SIZE, IS_LEGACY_IPC_CAPABLE = 11, 12, 10
cuda = ctypes.CDLL(None)


class IpcHandle(ctypes.Structure):
    _fields_ = [("reserved", ctypes.c_ubyte * 64)]


def get_attribute(attribute, address):
    value = ctypes.c_uint64()
    assert cuda.cuPointerGetAttribute(ctypes.byref(value), attribute, address) == 0
    return value.value


def inspect_handle(open_handle, close_handle, handle, offset):
    base, second_base = ctypes.c_void_p(), ctypes.c_void_p()
    if status := open_handle(ctypes.byref(base), handle, LAZY_ENABLE_PEER_ACCESS):
        return {"open_status": status, "last_error": cuda.cudaGetLastError()}
    assert open_handle(ctypes.byref(second_base), handle, LAZY_ENABLE_PEER_ACCESS) == 0
    assert second_base.value == base.value
    assert close_handle(second_base) == 0

    address = ctypes.c_void_p(base.value + offset)
    range_base, range_bytes, page = ctypes.c_uint64(), ctypes.c_uint64(), ctypes.c_uint64()
    assert (
        cuda.cuMemGetAddressRange_v2(ctypes.byref(range_base), ctypes.byref(range_bytes), address)
        == 0
    )
    assert range_base.value == get_attribute(RANGE_START_ADDR, address) == base.value
    assert range_bytes.value == get_attribute(RANGE_SIZE, address)
    assert get_attribute(IS_LEGACY_IPC_CAPABLE, address) == 1
    assert cuda.cuMemRetainAllocationHandle(ctypes.byref(page), address) != 0

    value = ctypes.c_int32()
    assert cuda.cuMemcpyDtoH_v2(ctypes.byref(value), address, ctypes.c_size_t(4)) == 0
    negated = ctypes.c_int32(-value.value)
    assert cuda.cuMemcpyHtoD_v2(address, ctypes.byref(negated), ctypes.c_size_t(4)) == 0
    assert close_handle(base) == 0
    assert cuda.cuMemGetAddressRange_v2(None, None, address) != 0, "the block is still mapped"
    return {"value": value.value, "bytes": range_bytes.value}


if __name__ == "__main__":
    functions = {
        "runtime": (cuda.cudaIpcOpenMemHandle, cuda.cudaIpcCloseMemHandle),
        "driver": (cuda.cuIpcOpenMemHandle_v2, cuda.cuIpcCloseMemHandle),
    }[sys.argv[1]]
    if sys.argv[1] == "driver":
        assert cuda.cudaSetDevice(0) == 0
    received = IpcHandle.from_buffer_copy(sys.stdin.buffer.read())
    print(json.dumps(inspect_handle(*functions, received, int(sys.argv[2]))))
