"""How much does `spill` slow a long batch that is 1.25x the limit, and the short ones after it?"""

import time
from statistics import median
from typing import Any

from bench.gpu_check import step
from bench.gpu_check.step import note, require, require_computed

LIMIT_S = 50


def run_training() -> dict[str, Any]:
    import torch

    import snugfit
    from bench.gpu_check.model import Trainer

    torch.use_deterministic_algorithms(True)
    trainer = Trainer(layer_count=2 if step.SIMULATED else 8, width=1024)
    losses = []

    def measure_step_ms(length: int) -> float:
        times = []
        for _ in range(5):
            start_time = time.perf_counter()
            losses.append(float(next(trainer.train(8, [length]))).hex())
            times.append(time.perf_counter() - start_time)
        return round(median(times) * 1000, 2)

    times = {
        "short before": measure_step_ms(256),
        "long": measure_step_ms(1024),
        "short after": measure_step_ms(256),
    }
    return {
        "step_ms": times,
        "losses": losses,
        "peak_mib": torch.cuda.max_memory_allocated() >> 20,
        "peak_on_host_mib": step.snugfit_summary()["peak_host_bytes"] >> 20,
        "stayed_on_host_mib": snugfit.report()["spill"]["live_bytes"] >> 20,
    }


def _train_with_settings(settings: str) -> dict[str, Any]:
    result: dict[str, Any] = step.under(
        "snugfit", run_training, SNUGFIT_CONF=settings, CUBLAS_WORKSPACE_CONFIG=":4096:8"
    )
    note(settings, {key: value for key, value in result.items() if key != "losses"})
    return result


def main() -> None:
    baseline = _train_with_settings("spill:off")
    peak_mib = baseline["peak_mib"]
    spilled = _train_with_settings(f"limit:{peak_mib * 4 // 5}MiB,spill:{peak_mib // 4}MiB")
    ratios = {name: spilled["step_ms"][name] / ms for name, ms in baseline["step_ms"].items()}
    note("slowdown", {name: round(ratio, 2) for name, ratio in ratios.items()})
    require(spilled["peak_on_host_mib"], "the long batch spilled")
    require_computed(spilled["losses"] == baseline["losses"], "the losses match bit for bit")
