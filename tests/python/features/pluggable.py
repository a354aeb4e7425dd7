"""CUDAPluggableAllocator, which does not notify snugfit of record_stream or of captures.

Under SNUGFIT=1 the adapter must let it take over. The reference run keeps PyTorch's allocator.
"""

import torch
from support import (
    allocate_mib,
    compute_output_sum,
    create_pluggable_allocator,
    create_small_model,
    expect_error,
    fragment_memory,
    get_address_range,
    get_driver_bytes,
    ranges_overlap,
    read_marker,
    stall_device,
    touch_tensor,
    train_model,
    write_marker,
)

if torch.cuda.get_allocator_backend() == "snugfit":
    torch.cuda.memory.change_current_allocator(create_pluggable_allocator())
    assert torch.cuda.get_allocator_backend() == "pluggable"


def check_training_reaches_steady_state():
    reserved_by_step = []

    def compute_loss(model):
        torch.cuda.synchronize()
        reserved_by_step.append(get_driver_bytes())
        return compute_output_sum(model)

    train_model(create_small_model(), compute_loss, step_count=120)
    assert reserved_by_step[-1] == reserved_by_step[40]


def check_a_block_that_another_stream_uses_is_not_reused_early():
    side_stream = torch.cuda.Stream()
    with stall_device():
        tensor = allocate_mib(400)
        with torch.cuda.stream(side_stream):
            touch_tensor(tensor).record_stream(side_stream)
        address_range = get_address_range(tensor)
        del tensor
        others = [touch_tensor(allocate_mib(mib)) for mib in (400, 30, 0.1)]
        assert not any(ranges_overlap(get_address_range(other), address_range) for other in others)


def check_full_device_waits_for_pending_frees():
    with stall_device():
        for _ in range(4):
            touch_tensor(allocate_mib(5000))
    return expect_error(RuntimeError, allocate_mib, 9 * 1024).split(" of which")[0]


def check_graph_memory_is_never_reused():
    source, graph = allocate_mib(30), torch.cuda.CUDAGraph()
    touch_tensor(allocate_mib(30))
    with torch.cuda.graph(graph):
        temporary = source.clone()
        address_range, target = get_address_range(temporary), temporary.clone()
        del temporary
    torch.cuda.synchronize()
    expect_error(RuntimeError, allocate_mib, 8 * 1024 - 50)  # Releases all cached memory.
    others = [*fragment_memory(), *(write_marker(allocate_mib(30), 1) for _ in range(4))]
    assert not any(ranges_overlap(get_address_range(other), address_range) for other in others)
    write_marker(source, 7)
    graph.replay()
    assert (read_marker(target), read_marker(others[-1])) == (7, 1)
    address_range = get_address_range(target)
    del target
    torch.cuda.synchronize()
    assert not any(
        ranges_overlap(get_address_range(touch_tensor(allocate_mib(30))), address_range)
        for _ in range(4)
    )
    graph.replay()


def check_two_devices():
    return read_marker(write_marker(allocate_mib(3), 4).to("cuda:1").to("cuda:0"))
