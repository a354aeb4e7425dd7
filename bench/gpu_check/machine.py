"""Records the GPU model and the software versions in the results."""

import ctypes
import importlib.metadata
import platform

from bench.gpu_check import driver
from bench.gpu_check.step import note


def main() -> None:
    driver.initialize_context()
    name = ctypes.create_string_buffer(256)
    driver.call("cuDeviceGetName", name, len(name), 0)
    note("name", name.value.decode())
    note("architecture", driver.get_compute_capability())
    note("memory_mib", driver.call_for_result("cuDeviceTotalMem_v2", 0) >> 20)
    note("gpus", driver.call_for_result("cuDeviceGetCount"))
    note("driver_cuda_version", driver.call_for_result("cuDriverGetVersion"))
    note("torch", importlib.metadata.version("torch"))
    note("python", platform.python_version())
    note("system", platform.platform())
