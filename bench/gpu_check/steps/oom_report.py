"""Does the OOM report sum to the capacity, what does an OOM cost, and are idle pages released?"""

import contextlib
import time
from statistics import median
from typing import Any

from bench.gpu_check import step
from bench.gpu_check.step import note, require

LIMIT_S = 30
_GIB = 1 << 30


def measure_oom_and_idle_release() -> dict[str, Any]:
    import torch

    import snugfit

    live_tensors = [torch.zeros(1 << 16, device="cuda") for _ in range(2000)]
    free_bytes, capacity_bytes = torch.cuda.mem_get_info()
    times_us = []
    for _ in range(21):
        start_time = time.perf_counter()
        with contextlib.suppress(torch.OutOfMemoryError):
            torch.empty(capacity_bytes, dtype=torch.uint8, device="cuda")
        times_us.append(round((time.perf_counter() - start_time) * 1e6))
    findings: dict[str, Any] = {"report": snugfit.last_oom(), "live_tensors": len(live_tensors)}
    findings["caught_us"] = {"first": times_us[0], "later": median(times_us[1:])}
    if torch.cuda.get_allocator_backend() == "snugfit":
        torch.zeros(_GIB, dtype=torch.uint8, device="cuda")
        time.sleep(2)
        findings["not_back_mib"] = (free_bytes - torch.cuda.mem_get_info()[0]) >> 20
    return findings


def main() -> None:
    note("PyTorch's caught_us", step.under("torch", measure_oom_and_idle_release)["caught_us"])
    findings = step.under(
        "snugfit", measure_oom_and_idle_release, SNUGFIT_CONF="idle_release:200ms"
    )
    for name, value in findings.items():
        note(name, value)
    report = findings["report"]
    require(sum(report["ledger"].values()) == report["card_bytes"], "the ledger sums to card_bytes")
    require(findings["not_back_mib"] <= 64, "idle pages were released to the driver")
