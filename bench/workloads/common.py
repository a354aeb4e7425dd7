"""Helpers that the workloads share."""

import math
from random import Random

import torch
from torch import Tensor

CUDA = torch.device("cuda")


def sample_lognormal(
    rng: Random, median: int, minimum: int, maximum: int, sigma: float = 0.6
) -> int:
    """A clamped log-normal sample, which approximates text lengths and graph sizes."""
    return min(maximum, max(minimum, round(rng.lognormvariate(math.log(median), sigma))))


def make_random_indices(upper_bound: int, *shape: int) -> Tensor:
    return torch.randint(upper_bound, shape, device=CUDA)


def make_autocast_context() -> torch.autocast:
    return torch.autocast("cuda", torch.bfloat16)


def run_optimizer_step(optimizer: torch.optim.Optimizer, loss: Tensor) -> None:
    loss.backward()
    optimizer.step()
    optimizer.zero_grad()
