"""Two devices in one process, and forked workers."""

import torch
from support import (
    allocate_mib,
    create_pluggable_allocator,
    fragment_memory,
    get_address_range,
    get_driver_bytes,
    get_stat,
    has_context,
    limit_free_memory,
    ranges_overlap,
    read_marker,
    stall_device,
    touch_tensor,
    write_marker,
)
from torch.utils.data import DataLoader


def check_unused_device_gets_no_context():
    """Every module before this one has used the first device only."""
    assert get_stat("reserved_bytes.all.peak", device=1) == 0
    return has_context(0), has_context(1)


def check_each_device_has_its_own_statistics():
    first, second = allocate_mib(40, "cuda:0"), allocate_mib(100, "cuda:1")
    assert [torch.cuda.memory_reserved(device) for device in (0, 1)] == [
        get_driver_bytes(0),
        get_driver_bytes(1),
    ]
    results = [torch.cuda.memory_allocated(device) for device in (0, 1)]
    del first, second
    torch.cuda.empty_cache()
    return results, get_driver_bytes(0), get_driver_bytes(1), torch.cuda.current_device()


def check_peer_accesses_old_new_and_remapped_memory():
    with limit_free_memory(260):
        old = [*fragment_memory(), allocate_mib(100)]
        assert read_marker(write_marker(old[-1], 1).to("cuda:1")) == 1  # This enables peer access.
        assert read_marker(write_marker(allocate_mib(3, "cuda:1"), 2).to("cuda:0")) == 2
    new = [*fragment_memory(), allocate_mib(110), allocate_mib(0.1)]
    torch.cuda.synchronize()
    with torch.cuda.device(1):
        for tensor in old + new:
            touch_tensor(tensor)
        torch.cuda.synchronize()


def check_a_block_waits_for_a_stream_of_another_device():
    peer_stream = torch.cuda.Stream(1)
    with stall_device():
        tensor = allocate_mib(40)
        with torch.cuda.stream(peer_stream):
            touch_tensor(tensor).record_stream(peer_stream)
        freed_range = get_address_range(tensor)
        del tensor
        assert not ranges_overlap(get_address_range(touch_tensor(allocate_mib(40))), freed_range)
        torch.cuda.empty_cache()
    return get_driver_bytes()


def check_peer_accesses_pool_backed_by_snugfit_malloc():
    pool = torch.cuda.MemPool(create_pluggable_allocator().allocator())
    with torch.cuda.use_mem_pool(pool):
        tensor = write_marker(allocate_mib(3), 5)
    torch.cuda.synchronize()
    with torch.cuda.device(1):
        touch_tensor(tensor)
        torch.cuda.synchronize()
    return read_marker(tensor.to("cuda:1"))


class DatasetWithCudaTensors:
    """Each worker drops its copy of the parent's CUDA tensors, as a garbage collection would."""

    def __init__(self):
        self.tensors = [write_marker(allocate_mib(mib), 7) for mib in (0.1, 30)]

    def __len__(self):
        return 8

    def __getitem__(self, index):
        self.tensors.clear()
        return torch.full((4,), index)


def check_forked_data_loader_workers():
    dataset = DatasetWithCudaTensors()
    options = {"num_workers": 2, "multiprocessing_context": "fork", "pin_memory": True}
    batches = [batch.cuda(non_blocking=True) for batch in DataLoader(dataset, 2, **options)]
    assert list(map(read_marker, dataset.tensors)) == [7, 7]
    return [batch[:, 0].tolist() for batch in batches]
