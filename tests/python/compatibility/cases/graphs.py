"""Graphs that reference freed blocks, and the lifetime of graph pools."""

import contextlib
import gc
import os
import time

import torch

from compatibility.registry import SNUGFIT_MODES, register_case
from compatibility.support import (
    MIB,
    allocate_mib,
    call_cuda,
    check_marker,
    get_call_count,
    get_process_memory_mib,
    is_snugfit_active,
    submit_write,
    write_marker,
)

GRAPH_VALUE, OTHER_VALUE = 7, 99


def capture_read(tensor):
    """Returns a function that replays a read of both ends of `tensor` and checks the result."""
    torch.cuda.synchronize()
    output, graph = allocate_mib(32 / MIB), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        output[:16].copy_(tensor[:16])
        output[16:].copy_(tensor[-16:])

    def check_replay():
        graph.replay()
        check_marker(output, GRAPH_VALUE)

    return check_replay


def clear_on_current_stream(address, size_bytes):
    call_cuda("cudaMemsetAsync", address, 0, size_bytes, torch.cuda.current_stream().cuda_stream)


def check_replays_preserve_new_tensors(graph):
    tensors = []
    for _ in range(80):
        tensors.append(write_marker(allocate_mib(2), OTHER_VALUE))
        graph.replay()
        check_marker(tensors[-1], OTHER_VALUE)


def allocate_from_fragments(size_mib, fragment_mib):
    """Returns a tensor that fits only in the pages of several free blocks, and their neighbors."""
    total_bytes = torch.cuda.mem_get_info()[1]
    neighbors = [allocate_mib(fragment_mib) for _ in range(6)][::2]
    torch.cuda.set_per_process_memory_fraction((torch.cuda.memory_reserved() + MIB) / total_bytes)
    tensor = allocate_mib(size_mib)
    torch.cuda.set_per_process_memory_fraction(1.0)
    if is_snugfit_active():
        assert get_call_count("cuMemMap") > get_call_count("cuMemCreate"), "no page was remapped"
    return tensor, neighbors


def fill_new_tensor(size_mib):
    """Overwrites every byte, so that an overlap with a graph's block shows at any offset."""
    tensor = allocate_mib(size_mib)
    clear_on_current_stream(tensor.data_ptr(), tensor.nbytes)
    return tensor


@register_case()
def replay_graph_reading_freed_block():
    """The block belongs to a warm-up stream that is not used again, so PyTorch never reuses it."""
    with torch.cuda.stream(torch.cuda.Stream()):
        table = write_marker(allocate_mib(64), GRAPH_VALUE)
    check_replay = capture_read(table)
    del table
    batches = []
    for _ in range(60):
        batches.append(fill_new_tensor(4))
        check_replay()


@register_case()
def replay_graph_reading_freed_remapped_block():
    """The graph holds an alias, which must stay mapped while other requests remap pages."""
    with torch.cuda.stream(torch.cuda.Stream()):
        table, _neighbors = allocate_from_fragments(100, fragment_mib=40)
        write_marker(table, GRAPH_VALUE)
    check_replay = capture_read(table)
    del table
    live_tensors = []
    for size_mib in range(50, 150, 4):
        live_tensors += [fill_new_tensor(size_mib // 2) for _ in range(4)][::2]
        fill_new_tensor(size_mib)
        check_replay()


@register_case()
def replay_graph_after_larger_request_on_same_stream():
    """PyTorch cannot serve a larger request from the freed block, but remapping could."""
    table, _separator, second_block, _neighbor = (allocate_mib(200) for _ in range(4))
    check_replay = capture_read(write_marker(table, GRAPH_VALUE))
    del table, second_block
    for size_mib in 380, 390, 400:
        fill_new_tensor(size_mib)
        check_replay()


@register_case(modes=SNUGFIT_MODES, SNUGFIT_CONF="idle_release:100ms", sleeps=True)
def replay_graph_reading_autocast_cache():
    """Autocast frees its cached weights on exit, and the graph still reads them."""
    layers = [torch.nn.Linear(4096, 4096, bias=False, device="cuda") for _ in range(4)]
    model, graph = torch.nn.Sequential(*layers), torch.cuda.CUDAGraph()
    static_input = torch.zeros(64, 4096, device="cuda")
    with torch.no_grad(), torch.autocast("cuda"):
        model(static_input)
        with torch.cuda.graph(graph):
            model(static_input)
    time.sleep(1.5)
    graph.replay()
    torch.cuda.synchronize()


@register_case()
def replay_graph_writing_freed_cublas_workspace():
    """torch.compile clears the workspaces, which earlier graphs still use."""
    os.environ["TORCH_CUBLAS_WORKSPACE_CACHE"] = "1"  # PyTorch 2.11 always caches; 2.16 does not.
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        matrix = torch.zeros(64, 64, device="cuda")
        matrix @ matrix
    segments = torch.cuda.memory_snapshot()
    blocks = [block for segment in segments for block in segment["blocks"]]
    workspaces = [b for b in blocks if b["state"] == "active_allocated" and b["size"] >= MIB]
    assert workspaces, "the matrix product left no cuBLAS workspace allocated"
    with torch.cuda.graph(graph, stream=stream):
        matrix @ matrix
        for workspace in workspaces:  # The simulated cuBLAS does not write to its workspace.
            clear_on_current_stream(workspace["address"], workspace["size"])
    torch._C._cuda_clearCublasWorkspaces()
    check_replays_preserve_new_tensors(graph)


@register_case()
def replay_graph_writing_replaced_workspace():
    """A library replaces its workspace with a larger one after an earlier graph captured it."""
    stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(stream):
        workspace = allocate_mib(60)
    with torch.cuda.graph(graph, stream=stream):
        clear_on_current_stream(workspace.data_ptr(), workspace.nbytes)
    with torch.cuda.stream(stream):
        workspace = allocate_mib(120)
    torch.cuda.synchronize()
    check_replays_preserve_new_tensors(graph)


@register_case()
def release_pool_of_failed_capture():
    graph = torch.cuda.CUDAGraph()
    with contextlib.suppress(torch.AcceleratorError), torch.cuda.graph(graph):
        allocate_mib(500).zero_()
        torch.cuda.synchronize()
        raise AssertionError("synchronize() succeeded during a capture")
    assert get_process_memory_mib() >= 500
    del graph
    gc.collect()
    torch.cuda.empty_cache()
    assert (used_mib := get_process_memory_mib()) < 50, f"{used_mib} MiB is still reserved"


@register_case()
def reuse_recorded_block_during_capture():
    """With graph_capture_record_stream_reuse, a block is reusable once its streams have joined."""
    torch._C._accelerator_setAllocatorSettings("graph_capture_record_stream_reuse:True")
    side_stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        main_stream = torch.cuda.current_stream()
        recorded = allocate_mib(64).zero_()
        address = recorded.data_ptr()
        side_stream.wait_stream(main_stream)
        submit_write(recorded, side_stream.cuda_stream)
        recorded.record_stream(side_stream)
        del recorded
        before_join = allocate_mib(64)
        submit_write(before_join, main_stream.cuda_stream)
        main_stream.wait_stream(side_stream)
        before_join.zero_()
        after_join = allocate_mib(64)
        submit_write(after_join, main_stream.cuda_stream)
    graph.replay()
    assert before_join.data_ptr() != address
    assert after_join.data_ptr() == address
