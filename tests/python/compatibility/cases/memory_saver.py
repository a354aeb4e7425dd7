"""The real torch_memory_saver, which SGLang and slime use to pause memory."""

import torch
from torch_memory_saver import torch_memory_saver as saver

from compatibility.registry import register_case
from compatibility.support import allocate_mib, check_marker, get_process_memory_mib, write_marker


def pause_and_check_release(expected_mib, tag=None):
    torch.cuda.synchronize()
    used_mib = get_process_memory_mib()
    saver.pause(tag)
    released_mib = used_mib - get_process_memory_mib()
    assert released_mib >= expected_mib, f"released {released_mib} MiB, expected {expected_mib}"


def check_regions_pause_by_tag():
    allocate_mib(2048)  # Cached memory, which the regions must not use.
    outside = write_marker(allocate_mib(8), 3)
    with saver.region(tag="kv_cache"):
        kv_cache = allocate_mib(1024)
    with saver.region(tag="weights", enable_cpu_backup=True):
        weights = write_marker(allocate_mib(24), 7)
    pause_and_check_release(1024, "kv_cache")
    check_marker(weights, 7)
    pause_and_check_release(24, "weights")
    check_marker(outside, 3)
    saver.resume()
    check_marker(weights, 7)
    check_marker(write_marker(kv_cache, 5), 5)


@register_case(preloads_memory_saver=True)
def pause_regions_in_preload_hook_mode():
    check_regions_pause_by_tag()


@register_case()
def pause_regions_in_torch_hook_mode():
    saver.hook_mode = "torch"
    check_regions_pause_by_tag()


@register_case(preloads_memory_saver=True)
def pause_graph_pool():
    source, output = write_marker(allocate_mib(1), 7), allocate_mib(1)
    graph = torch.cuda.CUDAGraph()
    with saver.cuda_graph(graph, tag="graph"):
        activations = allocate_mib(512)
        output.copy_(activations[: source.numel()].copy_(source))
        del activations
    pause_and_check_release(512, "graph")
    saver.resume("graph")
    graph.replay()
    check_marker(output, 7)


@register_case(preloads_memory_saver=True, TMS_INIT_ENABLE="1")
def pause_whole_process():
    """With TMS_INIT_ENABLE=1, as slime sets it, every allocation is in the default region."""
    tensors = [allocate_mib(size_mib) for size_mib in (1024, 4, 0.01)]
    with saver.disable():
        outside = write_marker(allocate_mib(8), 3)
        pause_and_check_release(1028)
        check_marker(outside, 3)
        saver.resume()
        del outside
    for tensor in tensors:
        check_marker(write_marker(tensor, 5), 5)
    del tensors, tensor
    torch.cuda.empty_cache()
    assert (used_mib := get_process_memory_mib()) == 0, f"{used_mib} MiB is still reserved"
