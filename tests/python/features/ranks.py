"""Two ranks under torchrun, over gloo.

They use GPUs 1 and 2, because gloo's own threads create a context on GPU 0 under any allocator.
"""

import os

import torch
import torch.distributed as dist
from support import (
    allocate_mib,
    create_small_model,
    expect_error,
    get_stat,
    has_context,
    record_history,
    run_on_new_thread,
    train_model,
)
from torch import nn
from torch.distributed import fsdp
from torch.distributed.device_mesh import DeviceMesh

RANK = int(os.environ["LOCAL_RANK"])
OWN_GPU, OTHER_RANK_GPU = 1 + RANK, 2 - RANK
torch.cuda.set_device(OWN_GPU)
dist.init_process_group("gloo")


def train_and_get_stats(model):
    train_model(model, step_count=3)
    return get_stat("allocation.all.allocated"), get_stat("requested_bytes.all.allocated")


def use_allocator_and_list_contexts():
    with record_history():
        tensors = [allocate_mib(1), allocate_mib(30)]
        tensors.pop().record_stream(torch.cuda.Stream())
        run_on_new_thread(tensors.clear)
        expect_error(torch.OutOfMemoryError, allocate_mib, 1 << 20)
        torch.cuda.memory._snapshot()
    torch.cuda.memory_stats(OTHER_RANK_GPU)
    torch.cuda.empty_cache()
    return [device for device in range(3) if has_context(device)]


def check_a_rank_starts_with_a_context_on_its_own_gpu_only():
    assert use_allocator_and_list_contexts() == [OWN_GPU]


def check_all_reduce_computes_real_values():
    total = torch.tensor([RANK + 1.0]).cuda()
    dist.all_reduce(total)
    return total.item()


def check_ddp():
    return train_and_get_stats(nn.parallel.DistributedDataParallel(create_small_model()))


def check_fsdp():
    return train_and_get_stats(
        fsdp.FullyShardedDataParallel(create_small_model(), device_id=OWN_GPU)
    )


def check_fsdp2():
    model, mesh = create_small_model(), DeviceMesh.from_group(dist.group.WORLD, "cuda")
    for module in model[0], model[2], model:
        fsdp.fully_shard(module, mesh=mesh)
    return train_and_get_stats(model)


def check_no_rank_ends_with_a_context_on_the_others_gpu():
    dist.destroy_process_group()
    assert OTHER_RANK_GPU not in use_allocator_and_list_contexts()
