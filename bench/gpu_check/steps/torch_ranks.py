"""Do DDP, FSDP and FSDP2 over NCCL, with a rank for each GPU, give PyTorch's results?"""

import ctypes
import gc
import json
import tempfile
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
import torch.multiprocessing as mp
from torch import nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import DeviceMesh

from bench.gpu_check import driver, step
from bench.gpu_check.step import note, require, require_computed

LIMIT_S = 70


def _create_model() -> nn.Sequential:
    torch.manual_seed(0)
    return nn.Sequential(*(nn.Linear(1024, 1024) for _ in range(4))).cuda()


def _create_fully_sharded_model() -> nn.Module:
    model = _create_model()
    mesh = DeviceMesh.from_group(dist.distributed_c10d._get_default_group(), "cuda")
    for module in *model, model:
        fsdp.fully_shard(module, mesh=mesh)
    return model


def _collect_losses(model: nn.Module) -> list[str]:
    torch.manual_seed(1 + dist.get_rank())
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    losses = []
    for row_count in range(1000, 9000, 1000):  # Each step exceeds the previous step's free blocks.
        loss = model(torch.randn(row_count, 1024, device="cuda")).square().mean()
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        losses.append(loss.detach())
    return [loss.hex() for loss in torch.stack(losses).tolist()]


def _all_reduce_in_registered_pool(device: torch.device) -> float | None:
    """Returns None if the backend has no allocator, like NCCL on a GPU without multicast."""
    backend: Any = dist.distributed_c10d._get_default_group()._get_backend(device)
    if not backend.supports_tensor_alloc(device):
        return None
    pool = torch.cuda.MemPool(backend.mem_allocator)
    with torch.cuda.use_mem_pool(pool):
        tensor = torch.ones(1 << 22, device=device)
    backend.register_mem_pool(pool)
    dist.all_reduce(tensor)
    total = float(tensor.mean())
    backend.deregister_mem_pool(pool)
    return total


def _all_reduce_in_graph() -> float | None:
    """Reduces a multi-page tensor. Returns None on the simulator: gloo cannot be captured."""
    if step.SIMULATED:
        return None
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, capture_error_mode="thread_local"):
        tensor = torch.ones(1 << 26, device="cuda")
        dist.all_reduce(tensor)
    graph.replay()
    return float(tensor.mean())


def _has_context(device: int) -> bool:
    flags, active = ctypes.c_uint(), ctypes.c_int()
    driver.call("cuDevicePrimaryCtxGetState", device, ctypes.byref(flags), ctypes.byref(active))
    return bool(active.value)


def _run_rank(rank: int, world_size: int, directory: str) -> None:
    torch.use_deterministic_algorithms(True)
    torch.cuda.set_device(rank)
    backend = "gloo" if step.SIMULATED else "nccl"
    dist.init_process_group(backend, f"file://{directory}/store", world_size=world_size, rank=rank)
    result = {
        "DDP": _collect_losses(nn.parallel.DistributedDataParallel(_create_model())),
        "FSDP": _collect_losses(fsdp.FullyShardedDataParallel(_create_model(), device_id=rank)),
        "FSDP2": _collect_losses(_create_fully_sharded_model()),
        "contexts": list(filter(_has_context, range(world_size))),
        "backend": torch.cuda.get_allocator_backend(),
        "graph": _all_reduce_in_graph(),
        "registered pool": _all_reduce_in_registered_pool(torch.device("cuda", rank)),
    }
    Path(directory, str(rank)).write_text(json.dumps(result))
    gc.collect()  # A gloo thread that outlives the interpreter can abort the process.
    dist.destroy_process_group()


def run_ranks() -> list[dict[str, Any]]:
    world_size = torch.cuda.device_count()
    with tempfile.TemporaryDirectory() as directory:
        mp.spawn(_run_rank, (world_size, directory), nprocs=world_size)  # type: ignore[attr-defined,no-untyped-call]
        return [json.loads(Path(directory, str(rank)).read_text()) for rank in range(world_size)]


def main() -> None:
    variables = {
        "CUBLAS_WORKSPACE_CONFIG": ":4096:8",
        "GLOO_SOCKET_IFNAME": "lo",
        "NCCL_SOCKET_IFNAME": "lo",
    }
    reference, actual = (step.under(name, run_ranks, **variables) for name in ("torch", "snugfit"))
    note("ranks", len(actual))
    note("contexts of each rank", [rank["contexts"] for rank in actual])
    pairs = list(zip(actual, reference, strict=True))
    require(all(rank["backend"] == "snugfit" for rank in actual), "every rank used snugfit")
    require(all(a["contexts"] == b["contexts"] for a, b in pairs), "snugfit adds no context")
    for name in "DDP", "FSDP", "FSDP2":
        is_identical = all(a[name] == b[name] for a, b in pairs)
        require_computed(is_identical, f"{name} matches torch bit for bit")
    for name in "graph", "registered pool":
        sums = [rank[name] for rank in actual]
        note(f"sums in a {name} (null where the backend cannot)", sums)
        require(
            all(total in (None, len(actual)) for total in sums), f"sums in a {name} are correct"
        )
