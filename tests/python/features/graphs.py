"""CUDA graphs. The simulator aborts if a replay touches memory that is unmapped or in use."""

import torch
from support import (
    MIB,
    allocate_mib,
    compute_output_sum,
    create_small_model,
    expect_error,
    fragment_memory,
    get_address_range,
    get_call_count,
    get_driver_bytes,
    get_pool_segments,
    get_stat,
    limit_free_memory,
    override_settings,
    ranges_overlap,
    read_marker,
    run_on_new_thread,
    stall_device,
    touch_tensor,
    train_model,
    write_marker,
)


def capture_graph(body, **options):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, **options):
        result = body()
    return graph, result


def copy_through_temporary(source):
    """A copy of `source`, made through a temporary that is freed inside the capture."""
    return touch_tensor(allocate_mib(len(source) / MIB)).copy_(source).clone()


def get_live_blocks(pool):
    blocks = (block for segment in get_pool_segments(pool) for block in segment["blocks"])
    return {b["address"]: b["size"] for b in blocks if b["state"] == "active_allocated"}


def check_a_replay_sees_new_inputs():
    source = allocate_mib(3)
    graph, target = capture_graph(lambda: copy_through_temporary(source))
    for value in 5, 6:
        write_marker(source, value)
        graph.replay()
        assert read_marker(target) == value
    return get_live_blocks(graph.pool())[target.data_ptr()]


def check_graph_memory_is_never_reused_remapped_or_released():
    source = write_marker(allocate_mib(30), 1)
    graph, temporary_ranges = capture_graph(
        lambda: [get_address_range(touch_tensor(allocate_mib(mib))) for mib in (0.01, 3, 60)]
    )
    reserved = sum(segment["total_size"] for segment in get_pool_segments(graph.pool()))
    with limit_free_memory(400), stall_device():
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.replay()
        torch.cuda.empty_cache()
        others = [*fragment_memory(), allocate_mib(0.01), allocate_mib(3), allocate_mib(100)]
        expect_error(torch.OutOfMemoryError, allocate_mib, 200)
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.replay()
        assert not any(
            ranges_overlap(get_address_range(touch_tensor(other)), address_range)
            for other in others
            for address_range in temporary_ranges
        )
    assert sum(segment["total_size"] for segment in get_pool_segments(graph.pool())) == reserved
    assert read_marker(source) == 1


def check_deleted_graph_releases_memory_after_its_replay_completes():
    graph, output = capture_graph(
        lambda: [touch_tensor(allocate_mib(100)), touch_tensor(allocate_mib(40))][1]
    )
    pool = graph.pool()
    with stall_device():
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.replay()
        del graph
        touch_tensor(allocate_mib(100))
        torch.cuda.synchronize()
    write_marker(output, 4)
    torch.cuda.empty_cache()
    assert read_marker(output) == 4  # A tensor may outlive its pool.
    assert get_driver_bytes() < 100 * MIB
    del output
    torch.cuda.empty_cache()
    return get_pool_segments(pool), get_driver_bytes()


def check_graphs_in_one_pool_share_temporary_memory():
    source = allocate_mib(40)
    first, middle = capture_graph(lambda: copy_through_temporary(source))
    reserved = torch.cuda.memory_reserved()
    second, target = capture_graph(lambda: middle.clone(), pool=first.pool())
    assert torch.cuda.memory_reserved() <= reserved + 2 * MIB
    write_marker(source, 9)
    first.replay()
    second.replay()
    assert read_marker(target) == 9
    del first
    torch.cuda.empty_cache()
    second.replay()
    assert read_marker(target) == 9


def check_capture_includes_joined_side_streams():
    side_stream, source = torch.cuda.Stream(), write_marker(allocate_mib(8), 2)

    def body():
        shared = source.clone()
        side_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side_stream):
            target = shared.clone()
        shared.record_stream(side_stream)
        address_range = get_address_range(shared)
        del shared
        assert not ranges_overlap(get_address_range(touch_tensor(allocate_mib(8))), address_range)
        torch.cuda.current_stream().wait_stream(side_stream)
        return target

    graph, target = capture_graph(body)
    graph.replay()
    assert read_marker(target) == 2
    assert target.data_ptr() in get_live_blocks(graph.pool())


def check_pending_frees_do_not_invalidate_a_capture():
    side_stream = torch.cuda.Stream()
    with stall_device():
        tensors = [allocate_mib(20) for _ in range(2)]
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.stream(side_stream):
            for tensor in tensors:
                touch_tensor(tensor).record_stream(side_stream)
            del tensor, tensors[0]
        with torch.cuda.stream(torch.cuda.Stream()):
            graph.capture_begin()
            tensors.clear()
            touch_tensor(allocate_mib(20))
            graph.capture_end()
    graph.replay()
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    return torch.cuda.memory_allocated()


def check_another_thread_allocates_during_a_capture():
    def allocate_on_side_stream():
        with torch.cuda.stream(torch.cuda.Stream()):
            return [*fragment_memory(), allocate_mib(100), allocate_mib(0.1)]

    def body():
        touch_tensor(allocate_mib(20))
        return run_on_new_thread(allocate_on_side_stream)

    graph, others = capture_graph(body, capture_error_mode="thread_local")
    graph.replay()
    assert not {tensor.data_ptr() for tensor in others} & set(get_live_blocks(graph.pool()))


def check_oom_during_capture_can_be_caught():
    source = write_marker(allocate_mib(1), 8)

    def body():
        message = expect_error(torch.OutOfMemoryError, allocate_mib, 300)
        return message.split(".")[0], source.clone()

    with limit_free_memory(100):
        graph, (message, target) = capture_graph(body)
        graph.replay()
        assert read_marker(target) == 8
        del graph, target
        expect_error(
            torch.OutOfMemoryError,
            capture_graph,
            lambda: [touch_tensor(allocate_mib(40)) for _ in range(3)],
        )
        touch_tensor(allocate_mib(80))
    return message


def check_whole_training_step_is_captured():
    model = create_small_model()
    optimizer = torch.optim.AdamW(model.parameters(), capturable=True)

    def step():
        optimizer.zero_grad()
        compute_output_sum(model).backward()
        optimizer.step()

    with torch.cuda.stream(torch.cuda.Stream()):
        step()
    graph, _ = capture_graph(step)
    initial_allocation_count = get_stat("allocation.all.allocated")
    graph.replay()
    return get_stat("allocation.all.allocated") - initial_allocation_count, len(
        get_live_blocks(graph.pool())
    )


def check_make_graphed_callables():
    model = create_small_model()
    graphed = torch.cuda.make_graphed_callables(model, (torch.ones(4, 64, device="cuda"),))
    initial_launch_count = get_call_count("cudaGraphLaunch")
    train_model(graphed, step_count=3)
    assert get_call_count("cudaGraphLaunch") - initial_launch_count == 6


def check_a_checkpoint_is_restored_in_a_pool_that_has_grown():
    first, saved = capture_graph(
        lambda: [touch_tensor(allocate_mib(mib)) for mib in (0.001, 0.5, 0.001, 3, 30)][1:]
    )
    pool = first.pool()
    checkpoint_blocks = get_live_blocks(pool)
    state = torch._C._cuda_getCheckpointState(0, pool)
    assert torch._C._cuda_checkPoolLiveAllocations(0, pool, set(checkpoint_blocks))
    assert not torch._C._cuda_checkPoolLiveAllocations(0, pool, {*checkpoint_blocks, 512})
    del saved[1:]
    second, later = capture_graph(
        lambda: [touch_tensor(allocate_mib(mib)) for mib in (0.002, 10, 200)], pool=pool
    )
    assert not torch._C._cuda_checkPoolLiveAllocations(0, pool, set(checkpoint_blocks))

    stale = [tensor.untyped_storage()._cdata for tensor in later]
    torch._C._cuda_setCheckpointPoolState(0, state, stale, [])
    assert get_live_blocks(pool) == checkpoint_blocks
    first.replay()
    second.replay()
    del later  # Their storages no longer own blocks.
    assert get_live_blocks(pool) == checkpoint_blocks
    for address in set(checkpoint_blocks) - {saved[0].data_ptr()}:
        torch.cuda.caching_allocator_delete(address)
    del saved
    assert get_live_blocks(pool) == {}
    return sorted(checkpoint_blocks.values())


def check_checkpoint_restore_reassigns_blocks_to_storages():
    graph, outputs = capture_graph(
        lambda: [touch_tensor(allocate_mib(mib)) for mib in (0.5, 2, 20)]
    )
    pool, extents = graph.pool(), [(tensor.data_ptr(), len(tensor)) for tensor in outputs]
    state = torch._C._cuda_getCheckpointState(0, pool)
    del outputs
    rebuild = torch._C._construct_storage_from_data_pointer
    storages = [rebuild(address, torch.device(0), size) for address, size in extents]
    torch._C._cuda_setCheckpointPoolState(0, state, [], [storage._cdata for storage in storages])
    counts = [len(get_live_blocks(pool))]
    while storages:
        assert torch._C._has_Standard_Deleter(storages[-1]._cdata)
        storages.pop()
        counts.append(len(get_live_blocks(pool)))
    return counts


def check_short_lived_graphs_do_not_leak_memory():
    with limit_free_memory(100):
        for _ in range(20):
            capture_graph(lambda: touch_tensor(allocate_mib(30)))[0].replay()
        touch_tensor(allocate_mib(90))


def check_record_stream_reuse_waits_for_the_streams_to_join():
    side_stream, source = torch.cuda.Stream(), write_marker(allocate_mib(30), 2)

    def body():
        shared = source.clone()
        side_stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side_stream):
            target = shared.clone()
        shared.record_stream(side_stream)
        shared_range = get_address_range(shared)
        del shared
        before_join = touch_tensor(allocate_mib(30))
        torch.cuda.current_stream().wait_stream(side_stream)
        after_join = touch_tensor(allocate_mib(30))
        return target, [
            ranges_overlap(get_address_range(tensor), shared_range)
            for tensor in (before_join, after_join)
        ]

    for is_enabled in True, False:  # False is last, since PyTorch keeps the value.
        with override_settings(f"graph_capture_record_stream_reuse:{is_enabled}"):
            graph, (target, is_reused) = capture_graph(body)
        graph.replay()
        assert read_marker(target) == 2
        assert is_reused == [False, is_enabled]
