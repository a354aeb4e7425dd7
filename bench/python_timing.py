"""Times start-up and torch.empty under the allocator that the environment selects. Prints JSON."""

import json
import time
import timeit
from functools import partial

_CALL_COUNT = 20_000


def measure_times() -> dict[str, float]:
    start_time = time.perf_counter()
    import torch

    import_end_time = time.perf_counter()
    torch.empty(1, device="cuda")
    times = {
        "`import torch`, ms": (import_end_time - start_time) * 1000,
        "The first CUDA tensor, ms": (time.perf_counter() - import_end_time) * 1000,
    }
    for name, size in (("4 KiB", 4 << 10), ("64 MiB", 64 << 20)):
        allocate_tensor = partial(
            torch.empty, size, dtype=torch.uint8, device=torch.device("cuda", 0)
        )
        seconds = min(timeit.repeat(allocate_tensor, number=_CALL_COUNT, repeat=7))
        times[f"`torch.empty` of {name} and its free, ns"] = seconds / _CALL_COUNT * 1e9
    return times


if __name__ == "__main__":
    print(json.dumps(measure_times()))
