"""Contexts from cuCtxCreate, as PyCUDA and TensorRT make them, device resets, and peer access."""

import torch

from compatibility.registry import SNUGFIT_MODES, register_case
from compatibility.support import (
    allocate_mib,
    call_cuda,
    call_function,
    check_marker,
    create_handle,
    get_process_memory_mib,
    stall_device,
    submit_write,
    write_marker,
)

DEFAULT_STREAM = 0  # Of the current context.


def push_new_context():
    return create_handle("cuCtxCreate_v4", None, 0, 0)


def reuse_and_release_memory(side_stream):
    """The simulator aborts if this touches or unmaps memory that has unfinished work."""
    with torch.cuda.stream(side_stream):
        tensors = [allocate_mib(64) for _ in range(80)]
    for tensor in tensors:
        submit_write(tensor, side_stream.cuda_stream)
    del tensors, tensor
    torch.cuda.empty_cache()
    assert (used_mib := get_process_memory_mib()) == 0, f"{used_mib} MiB is still reserved"


@register_case()
def allocate_in_created_context():
    side_stream = torch.cuda.Stream()
    stall_device()
    push_new_context()
    submit_write(allocate_mib(64), DEFAULT_STREAM)
    create_handle("cuCtxPopCurrent_v2")
    reuse_and_release_memory(side_stream)


@register_case(modes=("torch", "preload"))
def use_tensor_in_created_context():
    """The allocator is never called while that context is current."""
    side_stream, tensor = torch.cuda.Stream(), allocate_mib(64)
    stall_device()
    push_new_context()
    submit_write(tensor, DEFAULT_STREAM)
    create_handle("cuCtxPopCurrent_v2")
    del tensor
    reuse_and_release_memory(side_stream)


@register_case()
def allocate_after_destroying_created_context():
    side_stream, weights = torch.cuda.Stream(), write_marker(allocate_mib(64), 7)
    allocate_mib(64)
    context = push_new_context()
    submit_write(allocate_mib(64), DEFAULT_STREAM)
    call_cuda("cuCtxDestroy_v2", context)
    check_marker(weights, 7)
    del weights
    reuse_and_release_memory(side_stream)


@register_case(modes=SNUGFIT_MODES)
def empty_cache_after_device_reset():
    """There is no control: PyTorch's allocator frees its dangling pointers."""
    allocate_mib(200).zero_()
    torch.cuda.empty_cache()
    allocate_mib(200).zero_()
    call_cuda("cudaDeviceReset")
    torch.cuda.empty_cache()
    assert (get_process_memory_mib(), torch.cuda.memory_reserved()) == (0, 0)
    check_marker(write_marker(allocate_mib(200), 7), 7)


@register_case(gpu_count=2)
def read_from_peer_enabled_by_extension():
    tensors = [allocate_mib(64, "cuda:0")]
    torch.cuda.set_device(1)
    allocate_mib(1)
    stream = torch.cuda.Stream(1)
    call_cuda("cudaDeviceEnablePeerAccess", 0, 0)
    tensors.append(allocate_mib(64, "cuda:0"))
    for tensor in tensors:
        call_function("snugfit_sim_read", stream.cuda_stream, tensor.data_ptr(), tensor.nbytes)
    torch.cuda.synchronize()
