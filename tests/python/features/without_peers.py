"""Two GPUs without peer access, like most GeForce models."""

import ctypes

import torch
from support import (
    allocate_mib,
    create_small_model,
    cuda,
    fragment_memory,
    limit_free_memory,
    read_marker,
    train_model,
    write_marker,
)

PEER_ACCESS = 16


class SimulatorConfig(ctypes.Structure):
    """SnugfitSimConfig."""

    _fields_ = (
        ("sizes", ctypes.c_uint64 * 4),
        ("devices", ctypes.c_int32),
        ("absent", ctypes.c_uint32),
        ("behaviour", ctypes.c_int32 * 5),
        ("context_bytes", ctypes.c_uint64),
    )


cuda.snugfit_sim_default_config.restype = SimulatorConfig
config = cuda.snugfit_sim_default_config()
config.absent = PEER_ACCESS
cuda.snugfit_sim_reset(ctypes.byref(config))


def check_copies_in_both_directions():
    assert not torch.cuda.can_device_access_peer(0, 1)
    with limit_free_memory(262):
        tensors = [*fragment_memory(), allocate_mib(100), allocate_mib(0.01)]
        return [
            read_marker(write_marker(tensor, 4).to("cuda:1")[:8].to("cuda:0")) for tensor in tensors
        ]


def check_model_split_across_devices_trains():
    model = create_small_model()
    model[2].to("cuda:1")
    train_model(model, lambda model: model[2](model[:2](torch.ones(4, 64, device=0)).to(1)).sum())
    return [torch.cuda.memory_stats(device)["requested_bytes.all.peak"] for device in (0, 1)]
