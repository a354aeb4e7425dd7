"""Byte tensors that are filled and read by copies, which the simulator also executes."""

import torch
from torch import Tensor

from bench.gpu_check.driver import MIB


def allocate_mib(size_mib: float) -> Tensor:
    return torch.empty(int(size_mib * MIB), dtype=torch.uint8, device="cuda")


def allocate_filled(size_mib: float, value: int) -> Tensor:
    return torch.full((int(size_mib * MIB),), value, dtype=torch.uint8).cuda()


def is_filled_with(tensor: Tensor, value: int) -> bool:
    return tensor.cpu().numpy().tobytes() == bytes([value]) * tensor.numel()
