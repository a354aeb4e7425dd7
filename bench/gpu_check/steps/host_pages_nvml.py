"""How does NVML count device pages, their aliases and host pages? Changes in MiB."""

import ctypes
from collections.abc import Callable
from ctypes import byref, c_uint, c_uint64, c_void_p
from functools import partial

from bench.gpu_check import driver
from bench.gpu_check.driver import MIB
from bench.gpu_check.step import note, require

LIMIT_S = 15

_HANDLE_BYTES = 512 * MIB
_MAX_PROCESSES = 256
_VALUE_NOT_AVAILABLE = 2**64 - 1


class _ProcessInfo(ctypes.Structure):
    _fields_ = (("pid", c_uint), ("used", c_uint64), ("instances", c_uint * 2))


class _Nvml:
    def __init__(self) -> None:
        self._library = ctypes.CDLL("libnvidia-ml.so.1")
        self._device = c_void_p()
        bus_id = ctypes.create_string_buffer(32)
        driver.call("cuDeviceGetPCIBusId", bus_id, len(bus_id), 0)
        require(self._library.nvmlInit_v2() == 0, "nvmlInit succeeds")
        status = self._library.nvmlDeviceGetHandleByPciBusId_v2(bus_id, byref(self._device))
        require(status == 0, "NVML finds the device by its PCI bus ID")

    def get_used_bytes(self) -> dict[str, int]:
        """Bytes in use on the device, and by each process that NVML lists."""
        memory = (c_uint64 * 3)()  # Total, free and used.
        status = self._library.nvmlDeviceGetMemoryInfo(self._device, memory)
        require(status == 0, "NVML reports the device's memory")
        count, processes = c_uint(_MAX_PROCESSES), (_ProcessInfo * _MAX_PROCESSES)()
        status = self._library.nvmlDeviceGetComputeRunningProcesses_v3(
            self._device, byref(count), processes
        )
        valid_entries = processes[: count.value] if status == 0 else []
        return {"card": memory[2]} | {
            f"pid {p.pid}": p.used for p in valid_entries if p.used != _VALUE_NOT_AVAILABLE
        }


def _map_host_pages(location: int) -> None:
    driver.map_contiguous([driver.create_handle(_HANDLE_BYTES, location)], _HANDLE_BYTES)


def main() -> None:
    driver.initialize_context()
    nvml = _Nvml()
    handles: list[int] = []
    operations: dict[str, Callable[[], object]] = {
        "512 MiB of device pages created": lambda: handles.append(
            driver.create_handle(_HANDLE_BYTES)
        ),
        "mapped": lambda: driver.map_contiguous(handles, _HANDLE_BYTES),
        "mapped again, as an alias": lambda: driver.map_contiguous(handles, _HANDLE_BYTES),
        "512 MiB of HOST_NUMA pages mapped": partial(_map_host_pages, driver.HOST_NUMA),
        "512 MiB of HOST pages mapped": partial(_map_host_pages, driver.HOST),
    }
    for name, operation in operations.items():
        previous_bytes = nvml.get_used_bytes()
        result = driver.capture_error(operation)
        delta_mib = {
            owner: (used - previous_bytes.get(owner, 0)) // MIB
            for owner, used in nvml.get_used_bytes().items()
        }
        note(name, delta_mib if result == "ok" else result)
