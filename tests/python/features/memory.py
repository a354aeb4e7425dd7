"""Allocation, statistics, limits and settings."""

import re
from concurrent.futures import ThreadPoolExecutor

import torch
from support import (
    MIB,
    allocate_mib,
    expect_error,
    find_segment,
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
    uses_pages,
    write_marker,
)
from torch import nn

BLOCK_STAT_NAMES = ("allocation", "allocated_bytes", "active", "active_bytes", "requested_bytes")
SEGMENT_STAT_NAMES = ("segment", "reserved_bytes", "inactive_split", "inactive_split_bytes")


def get_stats(*names):
    stats = torch.cuda.memory_stats()
    return {key: value for key, value in stats.items() if key.split(".")[0] in names}


def check_copies_move_real_bytes():
    values = torch.arange(3 * MIB, dtype=torch.float32)
    assert torch.equal(values.cuda().clone().cpu(), values)
    assert values.pin_memory().cuda(non_blocking=True)[7].item() == 7
    storage = values[:100].cuda().untyped_storage()
    storage.resize_(30 * MIB)
    return storage[4:8].tolist()


def check_statistics_have_pytorchs_keys():
    assert "Allocated memory" in torch.cuda.memory_summary()
    return list(torch.cuda.memory_stats()), list(torch.accelerator.memory_stats())


def check_statistics_count_blocks_as_pytorch_does():
    results = []
    tensors = [allocate_mib(mib) for mib in (1 / MIB, 0.001, 0.5, 1, 2, 4, 40, 0)]
    results.append(get_stats(*BLOCK_STAT_NAMES))
    del tensors[::2]
    results.append(get_stats(*BLOCK_STAT_NAMES))
    torch.cuda.reset_peak_memory_stats()
    tensors.append(allocate_mib(0.25))
    results.append(get_stats(*BLOCK_STAT_NAMES))
    torch.accelerator.reset_accumulated_memory_stats()
    del tensors
    torch.accelerator.reset_peak_memory_stats()
    return [*results, get_stats(*BLOCK_STAT_NAMES)]


def check_statistics_are_consistent():
    retained = [*fragment_memory(), allocate_mib(0.01), allocate_mib(100)]
    stats = torch.cuda.memory_stats_as_nested_dict()
    for name in (*BLOCK_STAT_NAMES, *SEGMENT_STAT_NAMES):
        all_pools, small, large = (
            stats[name][pool] for pool in ("all", "small_pool", "large_pool")
        )
        assert all_pools["current"] == small["current"] + large["current"], name
        for gauge in all_pools, small, large:
            assert 0 <= gauge["current"] == gauge["allocated"] - gauge["freed"], name
            assert gauge["current"] <= gauge["peak"], name
    assert (
        stats["reserved_bytes"]["all"]["current"] == get_driver_bytes() >= sum(map(len, retained))
    )
    assert torch.accelerator.memory_stats().items() <= torch.cuda.memory_stats().items()
    free_bytes, total_bytes = torch.cuda.mem_get_info()
    assert (
        torch.accelerator.get_memory_info()
        == (free_bytes, total_bytes)
        == (total_bytes - get_driver_bytes(), total_bytes)
    )


def check_segments_are_counted_as_pytorch_does():
    with override_settings("expandable_segments:False,max_split_size_mb:64"):
        tensors = [allocate_mib(mib) for mib in (0.5, 4, 4, 4, 100)]
        del tensors[2]
        results = get_stats(
            *SEGMENT_STAT_NAMES, "oversize_allocations", "oversize_segments", "max_split_size"
        )
        assert results["oversize_segments.current"] == 1
        assert results["inactive_split.all.current"] == 3
        del tensors
        torch.cuda.empty_cache()
        counts = get_stats("num_device_alloc", "num_device_free", "oversize_segments")
    return {key: value for key, value in results.items() if key.endswith("current")}, counts


def check_both_empty_cache_functions_release_all_memory():
    for empty_cache in torch.cuda.empty_cache, torch.accelerator.empty_cache:
        touch_tensor(allocate_mib(0.1)), touch_tensor(allocate_mib(300))
        assert get_driver_bytes() > 300 * MIB
        empty_cache()
        assert torch.accelerator.memory_reserved() == get_driver_bytes() == 0
    assert get_stat("num_device_alloc") == get_stat("num_device_free") > 0
    return get_stat("num_sync_all_streams")


def check_the_memory_fraction_is_a_limit():
    total_bytes = torch.cuda.mem_get_info()[1]
    torch.cuda.set_per_process_memory_fraction(0.25)
    fraction = torch.cuda.get_per_process_memory_fraction()
    expect_error(torch.OutOfMemoryError, allocate_mib, total_bytes / MIB * 0.26)
    allocate_mib(total_bytes / MIB * 0.24)
    torch.cuda.set_per_process_memory_fraction(1.0)
    allocate_mib(total_bytes / MIB * 0.26)
    expect_error(RuntimeError, torch._C._cuda_setMemoryFraction, 1.5, 0)
    return fraction, torch.cuda.get_per_process_memory_fraction()


def check_oom_has_expected_message_and_no_side_effects():
    retained = write_marker(allocate_mib(1536), 7)
    message = expect_error(torch.OutOfMemoryError, allocate_mib, 7 * 1024)
    assert read_marker(retained) == 7
    assert torch.cuda.memory_allocated() == retained.nbytes
    touch_tensor(torch.ones(6 << 30, dtype=torch.uint8, device="cuda"))  # No CUDA error is pending.
    assert re.search(r"1\.50 GiB is (already )?allocated", message), message
    assert re.search(r"(bytes|MiB) +(is )?reserved", message), message
    huge_request_message = expect_error(torch.OutOfMemoryError, allocate_mib, 1 << 41)
    assert huge_request_message.startswith(
        "CUDA out of memory. Tried to allocate more than 1EB memory"
    )
    return re.match(r".*total capacity of [\d.]+ GiB", message)[0]


def check_memory_pressure_updates_retry_and_oom_counters():
    with limit_free_memory(200), stall_device():
        with torch.cuda.stream(torch.cuda.Stream()):
            touch_tensor(allocate_mib(160))
        assert get_stat("num_alloc_retries") == 0
        retained = touch_tensor(allocate_mib(160))
        assert get_stat("num_alloc_retries") == 1
        assert get_stat("num_sync_all_streams") > 0
        expect_error(torch.OutOfMemoryError, allocate_mib, len(retained) / MIB)
    return get_stat("num_ooms")


def check_raw_allocations():
    stream = torch.cuda.Stream()
    pointer = torch.cuda.caching_allocator_alloc(1000, stream=stream)
    results = torch.cuda.memory_allocated(), get_stat("requested_bytes.all.current"), pointer % 512
    torch.cuda.caching_allocator_delete(pointer)
    assert "invalid device pointer" in expect_error(
        RuntimeError, torch.cuda.caching_allocator_delete, pointer
    )
    torch.cuda.caching_allocator_delete(0)
    return results, torch.cuda.caching_allocator_alloc(0), allocate_mib(0).data_ptr()


def check_record_stream_keeps_a_block_active_until_the_work_is_done():
    side_stream = torch.cuda.Stream()
    with stall_device():
        tensor = allocate_mib(40)
        with torch.cuda.stream(side_stream):
            touch_tensor(tensor).record_stream(side_stream)
        freed_range = get_address_range(tensor)
        del tensor
        pending = get_stats("allocated_bytes", "active_bytes")
        other = touch_tensor(allocate_mib(40))
        assert not ranges_overlap(get_address_range(other), freed_range)
        side_stream.synchronize()
        reused = touch_tensor(allocate_mib(40))
    assert torch.cuda.memory_reserved() < 3 * len(reused)
    return pending, get_stat("active_bytes.all.current")


def check_full_device_waits_for_blocks_used_by_other_streams():
    side_stream = torch.cuda.Stream()
    with limit_free_memory(100), stall_device():
        for _ in range(4):
            tensor = allocate_mib(90)
            with torch.cuda.stream(side_stream):
                touch_tensor(tensor[1000:]).record_stream(side_stream)
            del tensor
    return get_stat("num_ooms")


def check_slow_stream_does_not_delay_other_pending_frees():
    slow_stream, fast_stream = torch.cuda.Stream(), torch.cuda.Stream()
    with stall_device():
        tensors = [allocate_mib(40), allocate_mib(40)]
        for stream in slow_stream, fast_stream:
            with torch.cuda.stream(stream):
                touch_tensor(tensors.pop()).record_stream(stream)
        fast_stream.synchronize()
        touch_tensor(allocate_mib(40))
        return get_stat("active_bytes.all.peak"), get_stat("active_bytes.all.current")


def check_tensors_of_concurrent_threads_do_not_overlap():
    def allocate_and_verify(value):
        with torch.cuda.stream(torch.cuda.Stream()):
            for size in range(1, 40):
                tensor = write_marker(allocate_mib(size * 1.5**value / 10), value)
                if size % 13 == 0:
                    torch.cuda.empty_cache()
                assert read_marker(tensor) == value

    with ThreadPoolExecutor(4) as executor:
        list(executor.map(allocate_and_verify, range(1, 5)))
    return torch.cuda.memory_allocated()


def check_cudnn_benchmark():
    images = torch.randn(4, 3, 32, 32, device="cuda")
    with torch.backends.cudnn.flags(enabled=True, benchmark=True):
        layers = nn.Conv2d(3, 8, 3), nn.BatchNorm2d(8), nn.MaxPool2d(2)
        train_model(nn.Sequential(*layers).cuda(), lambda model: model(images).sum())
    return get_stat("requested_bytes.all.peak")


def check_without_caching_each_tensor_is_a_cuda_malloc():
    cached = allocate_mib(1)
    before = get_call_count("cudaMalloc"), get_driver_bytes()
    torch.cuda.caching_allocator_enable(False)
    try:
        uncached = write_marker(allocate_mib(8), 3)
        uncached.record_stream(torch.cuda.Stream())
        torch.cuda.caching_allocator_delete(torch.cuda.caching_allocator_alloc(1000))
        assert torch.cuda.memory_allocated() == len(cached)
        del cached
    finally:
        torch.cuda.caching_allocator_enable(True)
    assert read_marker(uncached) == 3
    del uncached
    after = get_call_count("cudaMalloc"), get_driver_bytes()
    return [final - initial for final, initial in zip(after, before, strict=True)]


def check_expandable_segments_can_be_turned_off_and_on_at_run_time():
    first = write_marker(allocate_mib(40), 1)
    assert find_segment(first)["is_expandable"] == uses_pages()
    results = []
    for is_expandable in True, False, True:
        with override_settings(f"expandable_segments:{is_expandable}"):
            torch.cuda.empty_cache()
            torch._C._accelerator_setAllocatorSettings("garbage_collection_threshold:0.9")
            initial_malloc_count = get_call_count("cudaMalloc") + get_call_count("cuMemAlloc")
            tensor = allocate_mib(30)
            results += [uses_pages(), find_segment(tensor)["is_expandable"]]
            assert (
                get_call_count("cudaMalloc") + get_call_count("cuMemAlloc") == initial_malloc_count
            ) == is_expandable
            del tensor
    assert read_marker(first) == 1
    return results


def check_pages_and_segments_are_released_for_each_other():
    with limit_free_memory(120):
        tensors = []
        for is_expandable in False, True, False:
            with override_settings(f"expandable_segments:{is_expandable}"):
                tensors.append(touch_tensor(allocate_mib(40)))
        expect_error(torch.OutOfMemoryError, allocate_mib, 40)
        tensors.clear()
        return len(touch_tensor(allocate_mib(120)))


def check_rounding_follows_the_latest_settings():
    def get_allocated_mib(requested_mib):
        torch.cuda.empty_cache()
        tensor = allocate_mib(requested_mib)
        assert get_stat("requested_bytes.all.current") == len(tensor)
        return torch.cuda.memory_allocated() / MIB

    results = []
    for is_expandable in False, True:
        with override_settings(f"expandable_segments:{is_expandable}"):
            for text in (
                "roundup_power2_divisions:4",
                "garbage_collection_threshold:0.5",  # Resets the rounding.
                "roundup_power2_divisions:[64:8,256:2,>:1]",
            ):
                torch._C._accelerator_setAllocatorSettings(text)
                results.append([get_allocated_mib(mib) for mib in (84, 400, 600)])
    assert results == [[96, 448, 640], [84, 400, 600], [88, 512, 600]] * 2
    return results


def check_extreme_settings_are_accepted_at_run_time():
    for text in (
        f"max_split_size_mb:{(2**64 - 1) // MIB}",
        f"max_non_split_rounding_mb:{2**64 - 1},max_split_size_mb:20",
        "max_split_size_mb:64MB,garbage_collection_threshold:1e-9",
        f"roundup_power2_divisions:[{2**62}:2,>:0]",
    ):
        for is_expandable in False, True:
            with override_settings(f"expandable_segments:{is_expandable},{text}"):
                assert read_marker(write_marker(allocate_mib(64), 5)) == 5


def check_a_pool_serves_only_the_thread_that_uses_it():
    pool = torch.cuda.MemPool()
    tensors = [allocate_mib(1)]
    with torch.cuda.use_mem_pool(pool):
        allocate_mib(1)
        tensors.append(run_on_new_thread(lambda: allocate_mib(1)))
        segments = torch.cuda.memory_snapshot()
    return sorted((s["segment_pool_id"] == pool.id, s["active_size"]) for s in segments)


def check_a_checkpoint_of_expandable_segments_survives_growth():
    pool, graphs = torch.cuda.graph_pool_handle(), []

    def capture_allocation(mib):
        graphs.append(torch.cuda.CUDAGraph())
        with torch.cuda.graph(graphs[-1], pool=pool):
            return touch_tensor(allocate_mib(mib))

    def get_live_blocks():
        segments = [s for s in get_pool_segments(pool) if s["segment_type"] == "large"]
        assert all(segment["is_expandable"] for segment in segments)
        blocks = [block for segment in segments for block in segment["blocks"]]
        return [(b["address"], b["size"]) for b in blocks if b["state"] != "inactive"]

    with override_settings("expandable_segments:True"):
        small_address = capture_allocation(2).data_ptr()
        empty_state = torch._C._cuda_getCheckpointState(0, pool)
        small = capture_allocation(2)
        assert get_live_blocks() == [(small_address, 2 * MIB)]
        small_state = torch._C._cuda_getCheckpointState(0, pool)
        del small
        large = capture_allocation(32)
        assert get_live_blocks() == [(large.data_ptr(), 32 * MIB)]
        del large
        reserved = torch.cuda.memory_reserved()
        torch._C._cuda_setCheckpointPoolState(0, small_state, [], [])
        assert get_live_blocks() == [(small_address, 2 * MIB)]
        for graph in graphs:
            graph.replay()
        torch.cuda.synchronize()
        assert torch.cuda.memory_reserved() == reserved
        torch.cuda.caching_allocator_delete(small_address)
        torch._C._cuda_setCheckpointPoolState(0, empty_state, [], [])
        return get_live_blocks()


def check_invalid_settings_are_rejected_at_run_time():
    before = uses_pages()
    for text in "nonsense:1", "max_split_size_mb:2", "garbage_collection_threshold:1.2":
        expect_error(ValueError, torch._C._accelerator_setAllocatorSettings, text)
    with override_settings("backend:native"):
        assert uses_pages() == before
