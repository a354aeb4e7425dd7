"""Programs whose allocations the benchmarks replay.

The simulator computes nothing, so every length, size and route comes from a seeded host RNG.
Importing this package does not import PyTorch.
"""

from dataclasses import dataclass
from pathlib import Path

from bench import paths


@dataclass(frozen=True)
class Workload:
    name: str  # Also the name of its generator function, which yields after each step.
    module: str
    step_count: int
    is_held_out: bool = False  # Must not be used for tuning.
    is_fixed_shape: bool = False

    @property
    def trace_path(self) -> Path:
        return (paths.HELD_OUT_TRACES if self.is_held_out else paths.TRACES) / f"{self.name}.csv.gz"


_ALL_WORKLOADS = (
    Workload("varying_finetune", "language", 24),
    Workload("sorted_batches", "language", 24),
    Workload("growing_cache", "language", 140),
    Workload("expert_routing", "experts", 20, is_held_out=True),
    Workload("multiscale_vision", "vision", 36, is_held_out=True),
    Workload("fixed_shape", "vision", 30, is_fixed_shape=True),
    Workload("prefetching", "vision", 60),
    Workload("serving_streams", "serving", 60),
    Workload("graph_batches", "geometry", 80, is_held_out=True),
    Workload("growing_tensors", "geometry", 300),
)
WORKLOADS = {workload.name: workload for workload in _ALL_WORKLOADS}
