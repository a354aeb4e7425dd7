"""Do graphs that reference freed blocks replay correctly, and is a failed capture's pool freed?"""

import contextlib
import gc
import time

import torch
from torch import Tensor, nn

from bench.gpu_check.driver import MIB
from bench.gpu_check.modes import Check, Claims, run_checks, skip_on_simulator
from bench.gpu_check.tensors import allocate_filled, allocate_mib, is_filled_with

LIMIT_S = 75
_IDLE_RELEASE_MS = 100
_NAN_BYTE = 255


def _replay_after_other_allocations(graph: torch.cuda.CUDAGraph) -> list[Tensor]:
    """Returns another stream's new tensors, filled with _NAN_BYTE before the replay."""
    torch.cuda.synchronize()
    time.sleep(5 * _IDLE_RELEASE_MS / 1000)
    with torch.cuda.stream(torch.cuda.Stream()):
        tensors = [allocate_filled(size_mib, _NAN_BYTE) for size_mib in [4] * 20 + [70]]
    torch.cuda.synchronize()
    graph.replay()
    torch.cuda.synchronize()
    return tensors


def _check_freed_table() -> bool:
    with torch.cuda.stream(torch.cuda.Stream()):
        table = allocate_filled(64, 7)
    output, graph = allocate_mib(64), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output.copy_(table)
    del table
    _replay_after_other_allocations(graph)
    return is_filled_with(output, 7)


def _check_autocast_cache() -> bool:
    model = nn.Sequential(*[nn.Linear(4096, 4096, bias=False, device="cuda") for _ in range(4)])
    static_input, graph = torch.randn(64, 4096, device="cuda"), torch.cuda.CUDAGraph()
    with torch.no_grad(), torch.autocast("cuda"):
        expected = model(static_input).cpu()
        with torch.cuda.graph(graph):
            output = model(static_input)
    _replay_after_other_allocations(graph)
    return torch.allclose(output.cpu(), expected, atol=1e-2)


def _check_cublas_workspace() -> bool:
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        # A long inner dimension makes cuBLAS split the sum, with partial results in its workspace.
        matrix = torch.ones(64, 1 << 16, device="cuda")
        matrix @ matrix.T
    with torch.cuda.graph(graph, stream=stream):
        product = matrix @ matrix.T
    torch._C._cuda_clearCublasWorkspaces()
    tensors = _replay_after_other_allocations(graph)
    is_product_correct = bool(product.cpu().eq(1 << 16).all())
    return is_product_correct and all(is_filled_with(tensor, _NAN_BYTE) for tensor in tensors)


def check_freed_blocks() -> Claims:
    return {
        "a graph reads a freed table": _check_freed_table(),
        "a graph reads autocast's freed weights": skip_on_simulator(_check_autocast_cache()),
        "a graph uses a freed cuBLAS workspace": skip_on_simulator(_check_cublas_workspace()),
    }


def check_failed_capture() -> Claims:
    graph = torch.cuda.CUDAGraph()
    with contextlib.suppress(RuntimeError), torch.cuda.graph(graph):
        allocate_mib(500).zero_()
        torch.cuda.synchronize()  # Invalidates the capture.
    reserved_bytes = torch.cuda.memory_reserved()
    del graph
    gc.collect()
    torch.cuda.empty_cache()
    return {"its pool is released": reserved_bytes - torch.cuda.memory_reserved() >= 500 * MIB}


def main() -> None:
    snugfit_modes = "plugin", "preload"
    # PyTorch 2.11 always caches cuBLAS workspaces; 2.16 does so only with this variable.
    workspace_cache = {"TORCH_CUBLAS_WORKSPACE_CACHE": "1"}
    idle_release = workspace_cache | {"SNUGFIT_CONF": f"idle_release:{_IDLE_RELEASE_MS}ms"}
    run_checks(
        {
            "defaults": Check(check_freed_blocks, variables=workspace_cache),
            "idle_release": Check(check_freed_blocks, snugfit_modes, idle_release),
            # No control: older releases of PyTorch leak this pool.
            "failed capture": Check(check_failed_capture, snugfit_modes),
        }
    )
