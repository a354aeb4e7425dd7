"""The allocators that the benchmarks compare, and the environment that selects each."""

import os

_ALLOCATOR_VARIABLES = ("SNUGFIT", "SNUGFIT_CONF", "PYTORCH_CUDA_ALLOC_CONF", "PYTORCH_ALLOC_CONF")
_VARIABLES_BY_ALLOCATOR = {
    "snugfit": {"SNUGFIT": "1"},
    "torch": {},
    "torch-expandable": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    "torch-async": {"PYTORCH_CUDA_ALLOC_CONF": "backend:cudaMallocAsync"},
}

ALL = tuple(_VARIABLES_BY_ALLOCATOR)
SIMULATED = ALL[:3]  # The simulator has no cudaMallocAsync.


def make_environment(allocator: str = "torch", **variables: str) -> dict[str, str]:
    """Copies os.environ, with its allocator variables replaced by those for `allocator`."""
    inherited = {
        name: value for name, value in os.environ.items() if name not in _ALLOCATOR_VARIABLES
    }
    return inherited | _VARIABLES_BY_ALLOCATOR[allocator] | variables
