"""What are the step time and the memory of training under each allocator?"""

import random
import time
from collections.abc import Sequence
from typing import Any

from bench import allocators
from bench.gpu_check import step
from bench.gpu_check.step import note, require

LIMIT_S = 120

_STEP_COUNT = 8 if step.SIMULATED else 40
_DEVICE_BYTES_PER_SEQUENCE = 16 << 30


def _measure_training(lengths: Sequence[int]) -> dict[str, Any]:
    import torch

    from bench.gpu_check.model import Trainer

    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats()
    trainer = Trainer(layer_count=12, width=1024)
    batch_size = max(1, round(torch.cuda.mem_get_info()[1] / _DEVICE_BYTES_PER_SEQUENCE))
    result: dict[str, Any] = {"batch": batch_size}
    middle = len(lengths) // 2
    for name, half in (("first_half", lengths[:middle]), ("second_half", lengths[middle:])):
        torch.cuda.synchronize()
        start_time = time.perf_counter()
        for _ in trainer.train(batch_size, half):
            pass
        torch.cuda.synchronize()
        result[f"{name}_step_ms"] = round((time.perf_counter() - start_time) * 1000 / len(half), 2)
    free_bytes, total_bytes = torch.cuda.mem_get_info()
    return result | {
        "peak_allocated_mib": torch.cuda.max_memory_allocated() >> 20,
        "peak_held_mib": torch.cuda.max_memory_reserved() >> 20,
        "card_in_use_mib": (total_bytes - free_bytes) >> 20,
    }


def run_training(allocator: str) -> None:
    import torch

    backend = torch.cuda.get_allocator_backend()
    expected = {"snugfit": "snugfit", "torch-async": "cudaMallocAsync"}.get(allocator, "native")
    require(backend == expected, f"the backend is {expected} (actual: {backend})")
    _measure_training([64, 64])  # Warm-up: loads the kernels and the libraries.
    rng = random.Random(0)
    note(
        f"varying lengths, {allocator}",
        _measure_training([rng.randint(128, 2048) for _ in range(_STEP_COUNT)]),
    )
    note(f"one length, {allocator}", _measure_training([1024] * _STEP_COUNT))


def main() -> None:
    failures = []
    for allocator in allocators.ALL:
        if step.SIMULATED and allocator not in allocators.SIMULATED:
            note(allocator, "not run: the simulator does not support it")
            continue
        try:
            step.under(allocator, run_training, allocator)
        except ChildProcessError as error:
            failures.append(str(error))
    require(not failures, f"every allocator finished ({'; '.join(failures)})")
