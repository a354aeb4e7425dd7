"""Compiles kernels.cu with nvcc, once per GPU check, and launches its kernels."""

import ctypes
import functools
import os
import shutil
import subprocess
from ctypes import byref, c_uint, c_uint64, c_void_p
from pathlib import Path

from bench.gpu_check import driver, step

_PROGRAMMATIC_STREAM_SERIALIZATION = 6


class _LaunchConfig(ctypes.Structure):
    _fields_ = (
        ("grid", c_uint * 3),
        ("block", c_uint * 3),
        ("shared_bytes", c_uint),
        ("stream", c_void_p),
        ("attributes", c_void_p),
        ("attribute_count", c_uint),
    )


def compile_with_nvcc(source: str, output: Path, *options: str) -> None:
    """Compiles `source`, a file in this directory, for the architecture of device 0."""
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
    nvcc = shutil.which("nvcc") or shutil.which("nvcc", path=toolkit)
    if nvcc is None:
        raise SystemExit(f"nvcc is neither on PATH nor in {toolkit}")
    files = ["-o", str(output), str(Path(__file__).with_name(source))]
    subprocess.run(
        [nvcc, f"-arch=sm_{driver.get_compute_capability()}", *options, *files], check=True
    )


def _get_cubin() -> bytes:
    cubin = step.scratch() / "kernels.cubin"
    if not cubin.exists():
        compile_with_nvcc("kernels.cu", cubin, "-cubin")
    return cubin.read_bytes()


@functools.cache
def load_kernels() -> dict[str, int]:
    """Call this before timing or capturing, because loading may synchronize the device."""
    module = driver.call_for_result("cuModuleLoadData", _get_cubin())
    names = ("spin", "fill", "count_mismatches", "add_to_stripes")
    return {
        name: driver.call_for_result("cuModuleGetFunction", module, name.encode()) for name in names
    }


def launch_kernel(
    name: str, stream: int, *arguments: int, block_count: int = 128, overlap: bool = False
) -> None:
    """`overlap` selects a programmatic dependent launch, which requires sm_90."""
    values = [c_uint64(argument) for argument in arguments]
    parameters = (c_void_p * len(values))(*map(ctypes.addressof, values))
    attribute = (c_uint64 * 9)(_PROGRAMMATIC_STREAM_SERIALIZATION, 1)  # A CUlaunchAttribute.
    shape = (block_count, 1, 1), (256, 1, 1)
    config = _LaunchConfig(*shape, 0, stream, ctypes.addressof(attribute), int(overlap))
    driver.call("cuLaunchKernelEx", byref(config), load_kernels()[name], parameters, None)


def launch_spin(stream: int, milliseconds: int) -> None:
    launch_kernel("spin", stream, milliseconds * 1_000_000, block_count=1)
