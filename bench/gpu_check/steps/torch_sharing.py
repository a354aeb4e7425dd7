"""Do kernels of other processes and other GPUs see snugfit's tensors, even on remapped pages?"""

import resource
from typing import Any

import torch
import torch.multiprocessing as mp
from torch import Tensor

import snugfit
from bench.gpu_check import step
from bench.gpu_check.step import note, require, require_computed

LIMIT_S = 40
_MIB = 1 << 20


def _allocate_ones(size_mib: float, device: int = 0) -> Tensor:
    return torch.ones(int(size_mib * _MIB), dtype=torch.uint8, device=device)


def _is_filled_with(tensor: Tensor, value: int) -> bool:
    return int(tensor.min()) == int(tensor.max()) == value


def _add_one_to_each(pipe: Any) -> None:
    for tensor in pipe.recv():
        tensor.add_(1)
    del tensor
    torch.cuda.synchronize()


def share_between_processes() -> dict[str, Any]:
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))
    free_bytes, total_bytes = torch.cuda.mem_get_info()
    torch.cuda.set_per_process_memory_fraction(260 * _MIB / total_bytes)
    adjacent_tensors = [_allocate_ones(40) for _ in range(6)][::2]
    shared = {"moved": _allocate_ones(100), "small": _allocate_ones(0.01)}
    adjacent_tensors.append(_allocate_ones(0.01))
    remap_count = step.snugfit_summary()["moves"]
    torch.cuda.set_per_process_memory_fraction(1.0)
    shared["several GiB"] = _allocate_ones(min(6144, free_bytes / _MIB / 2))
    torch.cuda.synchronize()

    context = mp.get_context("spawn")
    parent_pipe, child_pipe = context.Pipe()
    child = context.Process(target=_add_one_to_each, args=(child_pipe,))
    child.start()
    parent_pipe.send(list(shared.values()))
    child.join()
    is_correct_by_name = {name: _is_filled_with(tensor, 2) for name, tensor in shared.items()}
    is_correct_by_name["their neighbours"] = all(
        _is_filled_with(tensor, 1) for tensor in adjacent_tensors
    )
    return {"moves": remap_count, "status": child.exitcode, "right": is_correct_by_name}


def copy_between_gpus(use_pluggable_allocator: bool) -> bool:
    if use_pluggable_allocator:
        functions = "snugfit_malloc", "snugfit_free"
        torch.cuda.memory.change_current_allocator(
            torch.cuda.memory.CUDAPluggableAllocator(snugfit.library_path(), *functions)
        )
    # A strided copy is a kernel, which reads or writes the other GPU's pages itself.
    peer_tensor = _allocate_ones(100)[::2].to(1, torch.int16).add_(1)
    return _is_filled_with(torch.zeros_like(peer_tensor, device=0)[::2].copy_(peer_tensor[::2]), 2)


def main() -> None:
    result = step.under("snugfit", share_between_processes)
    note("between processes", result)
    require(result["moves"] > 0, "a shared tensor uses remapped pages")
    require(result["status"] == 0, "the other process opened the tensors")
    require_computed(all(result["right"].values()), "it changed those tensors and no others")
    note("GPUs", torch.cuda.device_count())
    if torch.cuda.device_count() > 1:
        require_computed(
            step.under("snugfit", copy_between_gpus, False), "copies between GPUs are right"
        )
        if torch.cuda.can_device_access_peer(0, 1):
            is_correct = step.under("torch", copy_between_gpus, True)
            require_computed(is_correct, "they are right through CUDAPluggableAllocator too")
