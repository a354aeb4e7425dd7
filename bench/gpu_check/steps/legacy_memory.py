"""Do libraries that need cudaMalloc memory work: legacy IPC and torch_memory_saver?"""

import ctypes
from importlib.util import find_spec

import torch
from torch import Tensor

from bench.gpu_check import driver, legacy_ipc, step
from bench.gpu_check.modes import Check, Claims, run_checks
from bench.gpu_check.tensors import allocate_filled, allocate_mib, is_filled_with

LIMIT_S = 75


def _check_export(name: str, tensor: Tensor, value: int) -> Claims:
    torch.cuda.synchronize()
    address = tensor.data_ptr()
    base, size = legacy_ipc.get_address_range(address)
    distinct_bytes = legacy_ipc.read_in_other_process(address, tensor.nbytes)
    return {
        f"{name}: the range queries agree": legacy_ipc.get_attribute_range(address) == (base, size),
        f"{name}: the range contains it": base <= address <= base + size - tensor.nbytes,
        f"{name}: another process reads it": distinct_bytes == [value],
    }


def check_graph_buffer_export() -> Claims:
    source, graph = allocate_filled(6, 7), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        buffers = [allocate_mib(6) for _ in range(2)]  # The second has a nonzero offset.
        buffers[1].copy_(source)
    graph.replay()
    return _check_export("a graph's buffer", buffers[1], 7)


def check_tensor_export() -> Claims:
    claims: Claims = {}
    for size_mib in 0.01, 50:
        tensors = [allocate_filled(size_mib, value) for value in (3, 5, 9)]
        claims |= _check_export(f"{size_mib} MiB", tensors[1], 5)
    return claims


def _is_mapped(tensor: Tensor) -> bool:
    """Whether virtual memory backs `tensor`.

    This does not depend on the device's free memory, which concurrent checks change.
    """
    return (
        driver.capture_error(lambda: driver.release_handle(driver.retain_handle(tensor.data_ptr())))
        == "ok"
    )


def _check_region_pause(hook_mode: str) -> Claims:
    from torch_memory_saver import torch_memory_saver as saver  # type: ignore[import-untyped]

    saver.hook_mode = hook_mode
    allocate_mib(256)  # Cached memory, which the region must not use.
    with saver.region(enable_cpu_backup=True):
        weights = allocate_filled(64, 7)
    # Never freed: in its torch hook mode the library exits with status 1 if PyTorch releases a
    # segment outside a region, as it would when the interpreter shuts down.
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(weights))
    torch.cuda.synchronize()
    was_mapped = _is_mapped(weights)
    saver.pause()
    is_unmapped = not _is_mapped(weights)
    saver.resume()
    return {
        "pause unmaps a region": was_mapped and is_unmapped,
        "resume restores it": is_filled_with(weights, 7),
    }


def check_torch_hook_mode() -> Claims:
    return _check_region_pause("torch")


def check_preload_hook_mode() -> Claims:
    from torch_memory_saver import torch_memory_saver as saver

    claims = _check_region_pause("preload")
    source, graph = allocate_filled(32, 5), torch.cuda.CUDAGraph()
    with saver.cuda_graph(graph, tag="graph"):
        activations = source.clone()
    was_mapped = _is_mapped(activations)
    saver.pause("graph")
    claims["pause unmaps a graph's pool"] = was_mapped and not _is_mapped(activations)
    saver.resume("graph")
    graph.replay()
    return claims | {"the graph replays after resume": is_filled_with(activations, 5)}


def main() -> None:
    checks = {
        "graph buffer export": Check(check_graph_buffer_export),
        "tensor export": Check(check_tensor_export, ("torch", "preload")),
    }
    if find_spec("torch_memory_saver") is None:
        step.note("torch_memory_saver", "skipped: it cannot be imported")
    else:
        from torch_memory_saver import utils

        library = str(utils.get_binary_path_from_package("torch_memory_saver_hook_mode_preload"))
        checks["torch_memory_saver, torch hooks"] = Check(check_torch_hook_mode)
        checks["torch_memory_saver, preload hooks"] = Check(
            check_preload_hook_mode, first_library=library
        )
    run_checks(checks)
