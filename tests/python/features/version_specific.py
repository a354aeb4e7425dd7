"""Allocator features that PyTorch added after 2.11."""

import torch
from pools import SleepingAllocator
from support import (
    MIB,
    allocate_mib,
    expect_error,
    get_address_range,
    get_driver_bytes,
    get_stat,
    limit_free_memory,
    override_settings,
    read_marker,
    record_history,
    skip_before_pytorch,
    touch_tensor,
    write_marker,
)
from torch.cuda import MemPool, memory, use_mem_pool


def check_allocation_traceback_of_a_pointer():
    skip_before_pytorch("2.12")
    with record_history():
        tensor = allocate_mib(3)
        frames = memory._allocation_traceback(tensor.data_ptr())
        address = tensor.data_ptr()
        del tensor
        return [frame["name"] for frame in frames], memory._allocation_traceback(address)


def check_requests_past_the_limit_are_counted_as_rejections():
    skip_before_pytorch("2.12")
    results = []

    def count_failure(mib):
        expect_error(torch.OutOfMemoryError, allocate_mib, mib)
        results.append((get_stat("num_oom_rejections"), get_stat("num_ooms")))

    with override_settings("throw_on_cudamalloc_oom:True,per_process_memory_fraction:0.5"):
        count_failure(5000)
        with limit_free_memory(50):
            count_failure(100)
    with override_settings("throw_on_cudamalloc_oom:False,per_process_memory_fraction:1"):
        touch_tensor(allocate_mib(5000))
        count_failure(9000)
    return results


def check_each_private_pool_has_its_own_statistics():
    skip_before_pytorch("2.13")
    pool = MemPool()
    pool_id = pool.id

    def get_pool_stats():
        return memory.memory_stats_as_nested_dict()["reserved_bytes_by_private_pools"][pool_id]

    with use_mem_pool(pool):
        touch_tensor(allocate_mib(40))
    in_use = get_pool_stats()
    assert in_use["all"]["current"] == get_driver_bytes()
    del pool
    return in_use, get_pool_stats()


def check_storage_is_resized_at_a_given_address():
    skip_before_pytorch("2.13")
    pool = MemPool()
    with use_mem_pool(pool):
        first, second = allocate_mib(4), allocate_mib(4)
        addresses = first.data_ptr(), second.data_ptr()
        for tensor in first, second:
            tensor.untyped_storage().resize_(0)
        second.untyped_storage()._resize_with_addr_(4 * MIB, addresses[1])
        resize = first.untyped_storage()._resize_with_addr_
        assert "exact address" in expect_error(RuntimeError, resize, 4 * MIB, addresses[1])
        assert "aligned to kMinBlockSize" in expect_error(
            RuntimeError, resize, 512, addresses[0] + 1
        )
    assert write_marker(second, 3).data_ptr() == addresses[1]
    return read_marker(second), torch.cuda.memory_allocated()


def check_a_tensor_is_annotated_afterwards():
    skip_before_pytorch("2.14")
    assert memory._memory_metadata_supported()
    with record_history():
        tensor = allocate_mib(3)
        memory._annotate_tensor(tensor[5:], "saved for backward")
        (entry,) = (e for e in memory._snapshot()["device_traces"][0] if e["action"] == "annotate")
    assert entry["addr"] == tensor.data_ptr()
    return entry["size"], entry["user_metadata"], entry["frames"][0]["name"]


def check_pinned_memory_appears_in_snapshots():
    skip_before_pytorch("2.14")
    with record_history(record_pinned_host_memory=True):
        pinned = torch.empty(3 * MIB, dtype=torch.uint8, pin_memory=True)
        snapshot = memory._snapshot()
    assert pinned.data_ptr() in [segment["address"] for segment in snapshot["host_segments"]]
    return [entry["action"] for entry in snapshot["host_traces"]]


def check_pool_backed_by_python_callbacks():
    skip_before_pytorch("2.16")
    custom_allocator, stream, callback_arguments = SleepingAllocator(), torch.cuda.Stream(), []

    def allocate(size, device, raw_stream):
        callback_arguments.append((size, device, raw_stream == stream.cuda_stream))
        return custom_allocator.allocate(size, device, raw_stream)

    pool = MemPool.from_py_allocator(allocate, custom_allocator.free)
    with use_mem_pool(pool), torch.cuda.stream(stream):
        assert read_marker(write_marker(allocate_mib(30), 3)) == 3
    del pool
    return callback_arguments, custom_allocator.segments


def check_saved_addresses_are_restored():
    skip_before_pytorch("2.16")
    with override_settings("expandable_segments:True"):
        pool = MemPool()
        with use_mem_pool(pool):
            address_ranges = [
                get_address_range(tensor) for tensor in [allocate_mib(mib) for mib in (0.01, 3, 50)]
            ]
        saved = pool.snapshot()
        other = MemPool()
        expect_error(RuntimeError, memory._restore_expandable_segments, saved, other.id)
        del pool, other
        torch.cuda.empty_cache()

        pool = MemPool()
        memory._restore_expandable_segments(saved, pool.id)
        assert get_driver_bytes() == sum(segment["total_size"] for segment in saved)
        tensors = [allocate_mib(0) for _ in address_ranges]
        for tensor, address_range in zip(tensors, address_ranges, strict=True):
            with use_mem_pool(pool):
                tensor.untyped_storage()._resize_with_addr_(len(address_range), address_range.start)
            assert (
                get_address_range(touch_tensor(write_marker(tensor.resize_(len(address_range)), 4)))
                == address_range
            )
        return list(map(read_marker, tensors))
