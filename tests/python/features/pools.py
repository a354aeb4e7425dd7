"""torch.cuda.MemPool, with and without a custom allocator."""

import ctypes

import torch
from bench.gpu_check import driver
from support import (
    IS_SNUGFIT,
    MIB,
    allocate_mib,
    create_pluggable_allocator,
    expect_error,
    find_segment,
    fragment_memory,
    get_call_count,
    get_driver_bytes,
    get_pool_segments,
    limit_free_memory,
    override_settings,
    read_marker,
    run_on_new_thread,
    touch_tensor,
    uses_pages,
    write_marker,
)
from torch.cuda import MemPool, use_mem_pool

import snugfit

pointer_t, size_t, int_t = ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int


class SleepingAllocator:
    """Like vLLM's: it takes the GIL, and can unmap its segments and map new pages there."""

    def __init__(self):
        self.segments = {}  # Sizes by address, in allocation order.
        self.limit_bytes = float("inf")
        self._callbacks = (
            ctypes.CFUNCTYPE(pointer_t, size_t, int_t, pointer_t)(self.allocate),
            ctypes.CFUNCTYPE(None, pointer_t, size_t, int_t, pointer_t)(self.free),
        )
        addresses = (ctypes.cast(callback, pointer_t).value for callback in self._callbacks)
        self.allocator = torch._C._cuda_customAllocator(*addresses)
        ALLOCATORS.append(self)

    def allocate(self, size, device, stream):
        if sum(self.segments.values()) + size > self.limit_bytes:
            return None
        address = driver.reserve_address(size)
        self._map(address, size)
        self.segments[address] = size
        return address

    def free(self, address, size, device, stream):
        assert self.segments.pop(address) == size
        torch.cuda.synchronize()
        driver.unmap_range(address, size)

    def _map(self, address, size):
        handle = driver.create_handle(size)
        driver.map_handle(address, size, handle)
        driver.set_access(address, size)
        driver.release_handle(handle)

    def sleep(self):
        torch.cuda.synchronize()
        for address, size in self.segments.items():
            driver.unmap_range(address, size)

    def wake(self):
        for address, size in self.segments.items():
            self._map(address, size)


ALLOCATORS = []  # A pool may call its allocator after the check has ended.


def get_pool_id(tensor):
    return find_segment(tensor)["segment_pool_id"]


def check_the_innermost_pool_serves_its_own_thread():
    outer, inner = MemPool(), MemPool()
    with use_mem_pool(outer):
        tensors = [allocate_mib(20)]
        with use_mem_pool(inner):
            use_count = inner.use_count()
            tensors += [allocate_mib(0.1), run_on_new_thread(lambda: allocate_mib(20))]
        tensors.append(allocate_mib(0.1))
    tensors.append(allocate_mib(0.1))
    assert list(map(get_pool_id, tensors)) == [outer.id, inner.id, (0, 0), outer.id, (0, 0)]
    assert [segment["address"] for segment in inner.snapshot()] == [tensors[1].data_ptr()]
    return use_count, inner.use_count()


def check_a_pool_keeps_its_memory_until_it_is_deleted():
    pool = MemPool()
    with use_mem_pool(pool):
        address = touch_tensor(allocate_mib(40)).data_ptr()
    torch.cuda.empty_cache()
    assert touch_tensor(allocate_mib(40)).data_ptr() != address
    torch.cuda.empty_cache()
    with use_mem_pool(pool):
        assert touch_tensor(allocate_mib(40)).data_ptr() == address
    reserved_bytes = get_driver_bytes()
    del pool
    return reserved_bytes, get_driver_bytes()


def check_pool_serves_other_requests_only_with_use_on_oom():
    private, fallback_pool = MemPool(), MemPool(use_on_oom=True)
    with limit_free_memory(80):
        for pool in private, fallback_pool:
            with use_mem_pool(pool):
                touch_tensor(allocate_mib(40))
        fallback_allocations = touch_tensor(allocate_mib(30))
        assert get_pool_id(fallback_allocations) == fallback_pool.id
        expect_error(torch.OutOfMemoryError, allocate_mib, 30)


def check_deleted_pool_is_not_used_on_oom():
    custom_allocator = SleepingAllocator()
    with limit_free_memory(40):
        for _ in range(3):
            pool = MemPool(custom_allocator.allocator, use_on_oom=True)
            with use_mem_pool(pool):
                touch_tensor(allocate_mib(40))
            fallback_allocations = [touch_tensor(allocate_mib(20)), touch_tensor(allocate_mib(20))]
            assert set(map(get_pool_id, fallback_allocations)) == {pool.id}
            del fallback_allocations, pool
        return get_pool_id(touch_tensor(allocate_mib(40))), custom_allocator.segments


def check_existing_pool_follows_a_switch_to_segments():
    pool = MemPool()
    with override_settings("expandable_segments:False"), use_mem_pool(pool):
        return find_segment(allocate_mib(30))["is_expandable"]


def check_a_used_pool_survives_a_switch_to_segments():
    pool, tensors = MemPool(), []
    for is_expandable in uses_pages(), False:
        with override_settings(f"expandable_segments:{is_expandable}"), use_mem_pool(pool):
            tensors.append(write_marker(allocate_mib(30), len(tensors)))
    return [(read_marker(tensor), get_pool_id(tensor) == pool.id) for tensor in tensors]


def check_a_pool_is_entered_inside_a_capture():
    source, pool, graph = write_marker(allocate_mib(4), 6), MemPool(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        with use_mem_pool(pool):
            middle = source.clone()
        torch.cuda.empty_cache()
        target = middle.clone()
    graph.replay()
    assert (get_pool_id(middle), get_pool_id(target)) == (pool.id, graph.pool())
    return read_marker(target)


def check_no_split_gives_each_tensor_a_segment():
    results = []
    for allocator in SleepingAllocator().allocator, None:
        pool = MemPool(allocator, no_split=True)
        with use_mem_pool(pool):
            tensors = [allocate_mib(4), allocate_mib(4)]
        results.append([len(find_segment(tensor)["blocks"]) for tensor in tensors])
        del tensors, pool
    return results


def check_graph_is_captured_into_pool_with_custom_allocator():
    source, custom_allocator = write_marker(allocate_mib(4), 6), SleepingAllocator()
    pool, graph = MemPool(custom_allocator.allocator), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, pool=pool.id):
        target = source.clone()
    graph.replay()
    assert read_marker(target) == 6
    assert find_segment(target)["address"] in custom_allocator.segments
    use_count = pool.use_count()
    del graph, target
    return use_count, pool.use_count()


def check_custom_allocator_provides_whole_segments_in_order():
    """NCCL registers what the pool's snapshot lists."""
    custom_allocator = SleepingAllocator()
    pool = MemPool(custom_allocator.allocator)
    with use_mem_pool(pool):
        tensors = [allocate_mib(mib) for mib in (1, 1, 1, 3, 3, 50)]
    segments = pool.snapshot()
    assert {s["address"]: s["total_size"] for s in segments} == custom_allocator.segments
    assert not any(segment["is_expandable"] for segment in segments)
    assert torch.cuda.memory_reserved() == get_driver_bytes()
    sizes = list(custom_allocator.segments.values())
    del tensors, pool
    return sizes, custom_allocator.segments


def check_a_sleeping_pool_keeps_its_addresses():
    custom_allocator = SleepingAllocator()
    pool = MemPool(custom_allocator.allocator)
    with use_mem_pool(pool):
        weights = fragment_memory()
    segments = dict(custom_allocator.segments)
    custom_allocator.sleep()
    sleeping_bytes = get_driver_bytes()
    others = [*fragment_memory(), touch_tensor(allocate_mib(100))]
    del others
    torch.cuda.empty_cache()
    custom_allocator.wake()
    assert custom_allocator.segments == segments
    assert [read_marker(write_marker(weight, 5)) for weight in weights] == [5, 5, 5]
    return sleeping_bytes


def check_tensor_outlives_its_pool_and_allocator():
    custom_allocator = SleepingAllocator()
    pool = MemPool(custom_allocator.allocator)
    with use_mem_pool(pool):
        tensor = write_marker(allocate_mib(30), 3)
    pool_id = pool.id
    del pool, custom_allocator.allocator
    assert read_marker(tensor) == 3
    segment_count = len(custom_allocator.segments)
    del tensor
    torch.cuda.empty_cache()
    return segment_count, custom_allocator.segments, get_pool_segments(pool_id)


def check_custom_allocator_failure_raises_oom():
    custom_allocator = SleepingAllocator()
    custom_allocator.limit_bytes = 50 * MIB
    pool = MemPool(custom_allocator.allocator)
    with use_mem_pool(pool):
        retained = touch_tensor(allocate_mib(40))
        expect_error(torch.OutOfMemoryError, allocate_mib, 40)
        del retained
        touch_tensor(allocate_mib(40))
    return list(custom_allocator.segments.values())


def check_an_oom_names_the_custom_allocator_only_if_it_failed():
    custom_allocator = SleepingAllocator()
    custom_allocator.limit_bytes = 0
    pool = MemPool(custom_allocator.allocator)
    with use_mem_pool(pool):
        allocator_message = expect_error(torch.OutOfMemoryError, allocate_mib, 40)
        with limit_free_memory(10):
            limit_message = expect_error(torch.OutOfMemoryError, allocate_mib, 40)
    if IS_SNUGFIT or torch.__version__ >= "2.16":
        assert "The custom allocator backing this MemPool returned nullptr." in allocator_message
    assert "driver_refused" not in allocator_message
    assert "custom allocator" not in limit_message


def check_pool_backed_by_snugfit_malloc():
    pool = MemPool(create_pluggable_allocator().allocator())
    allocation_calls = "cuMemCreate", "cuMemAlloc", "cudaMalloc"
    call_count = sum(map(get_call_count, allocation_calls))
    with use_mem_pool(pool):
        tensors = [write_marker(allocate_mib(mib), 2) for mib in (0.1, 30)]
        expect_error(torch.OutOfMemoryError, allocate_mib, 9 * 1024)
    assert sum(map(get_call_count, allocation_calls)) > call_count
    assert [(get_pool_id(tensor), read_marker(tensor)) for tensor in tensors] == [(pool.id, 2)] * 2
    assert torch.cuda.memory_reserved() <= get_driver_bytes()  # Nothing is counted twice.
    del tensors, pool
    assert ctypes.CDLL(snugfit.library_path()).snugfit_empty_cache() == 0
    return get_driver_bytes()
