"""Does seeded training give bit-identical results under snugfit while pages are remapped?"""

import hashlib
import math
import random
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

from bench.gpu_check import step
from bench.gpu_check.step import note, require, require_computed

LIMIT_S = 90


def run_training() -> dict[str, Any]:
    import torch

    from bench.gpu_check.model import Trainer

    torch.use_deterministic_algorithms(True)
    trainer = Trainer(layer_count=4, width=512)
    rng = random.Random(0)
    # Growing lengths leave free blocks too small for later requests, which forces remapping.
    lengths = [rng.randint(32, 64 + 16 * index) for index in range(60)]
    losses = torch.stack(list(trainer.train(8, lengths))).tolist()
    weight_bit_sums = (
        weight.detach().view(torch.int32).sum() for weight in trainer.model.parameters()
    )
    checksums = torch.stack(list(weight_bit_sums)).tolist()
    result: dict[str, Any] = {
        "losses": [loss.hex() for loss in losses],
        "weights": hashlib.sha256(repr(checksums).encode()).hexdigest(),
        "backend": torch.cuda.get_allocator_backend(),
        "peak_allocated_mib": torch.cuda.max_memory_allocated() >> 20,
    }
    if result["backend"] == "snugfit":
        result["moves"] = step.snugfit_summary()["moves"]
    return result


def _train_under(allocator: str, settings: str = "") -> dict[str, Any]:
    result: dict[str, Any] = step.under(
        allocator, run_training, SNUGFIT_CONF=settings, CUBLAS_WORKSPACE_CONFIG=":4096:8"
    )
    losses = result["losses"]
    name = f"{allocator} {settings}".strip()
    digest = hashlib.sha256(repr(losses).encode()).hexdigest()
    note(name, result | {"losses": digest, "first": losses[0], "last": losses[-1]})
    return result | {"name": name}


def main() -> None:
    with ThreadPoolExecutor(3) as executor:
        reference, expandable = executor.map(_train_under, ("torch", "torch-expandable"))
        limit_setting = f"limit:{round(reference['peak_allocated_mib'] * 1.05)}MiB"
        snugfit_runs = list(
            executor.map(partial(_train_under, "snugfit"), ("", "moves:fenced", limit_setting))
        )
    losses = [float.fromhex(loss) for loss in reference["losses"]]
    require_computed(all(map(math.isfinite, losses)) and losses[-1] < losses[0], "the model learns")
    # Check expandable segments first: if it differs, the training is not deterministic.
    for run in (expandable, *snugfit_runs):
        is_identical = all(run[key] == reference[key] for key in ("losses", "weights"))
        require_computed(is_identical, f"{run['name']} matches torch bit for bit")
    for run in (snugfit_runs[0], snugfit_runs[-1]):
        require(run.get("moves"), f"{run['name']} remapped pages")
