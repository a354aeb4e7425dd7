"""How much do host pages slow down a training step? Medians, in milliseconds."""

import time
from collections.abc import Iterable
from statistics import median

import torch
from torch import Tensor

from bench.gpu_check import driver
from bench.gpu_check.model import Trainer
from bench.gpu_check.step import SIMULATED, note

LIMIT_S = 45


def _move_to_host_pages(tensors: Iterable[Tensor]) -> int:
    moved_bytes = 0
    for tensor in tensors:
        size = -(-tensor.nbytes // driver.PAGE_BYTES) * driver.PAGE_BYTES
        address = driver.map_contiguous([driver.create_handle(size, driver.HOST_NUMA)], size)
        storage = torch._C._construct_storage_from_data_pointer(address, tensor.device, size)
        host_tensor = tensor.new_empty(0).set_(storage, 0, tensor.shape, tensor.stride())
        tensor.data = host_tensor.copy_(tensor.data)
        moved_bytes += tensor.nbytes
    return moved_bytes


def _measure_step_ms(trainer: Trainer) -> float:
    times = []
    for _ in range(5):
        start_time = time.perf_counter()
        next(trainer.train(8, [1024]))
        torch.cuda.synchronize()
        times.append(time.perf_counter() - start_time)
    return round(median(times) * 1000, 1)


def main() -> None:
    driver.initialize_context()
    if (
        probe_status := driver.capture_error(
            lambda: driver.create_handle(driver.PAGE_BYTES, driver.HOST_NUMA)
        )
    ) != "ok":
        note("host pages are not available", probe_status)
        return
    trainer = Trainer(layer_count=2 if SIMULATED else 8, width=1024)
    note("all on the device", {"step_ms": _measure_step_ms(trainer)})
    weights = [weight for weight in trainer.model.parameters() if weight.dim() > 1]
    states = [trainer.optimizer.state[weight] for weight in weights]
    groups = {
        "half the optimizer's state": [state["exp_avg"] for state in states],
        "all the optimizer's state": [state["exp_avg_sq"] for state in states],
        "the weights too": weights,
    }
    host_bytes = 0
    for name, tensors in groups.items():
        host_bytes += _move_to_host_pages(tensors)
        note(name, {"host_mib": host_bytes >> 20, "step_ms": _measure_step_ms(trainer)})
