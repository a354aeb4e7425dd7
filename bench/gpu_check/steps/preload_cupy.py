"""Under the preload library, does CuPy get PyTorch's idle memory, and count toward the limit?"""

from typing import Any

from bench.gpu_check import preload, step
from bench.gpu_check.step import note, require

LIMIT_S = 45
_ARRAY_BYTES = preload.LIMIT_MIB * 3 // 4 << 20  # Two such arrays exceed the limit.


def run_cupy_with_pytorch() -> dict[str, Any]:
    import cupy
    import torch

    import snugfit

    torch.zeros(_ARRAY_BYTES, dtype=torch.uint8, device="cuda")  # Freed at once, so it is cached.
    array = cupy.ones(_ARRAY_BYTES, dtype=cupy.uint8)
    findings = {"sum": int(array.sum(dtype=cupy.int64)), "libraries": snugfit.report()["libraries"]}
    try:
        cupy.empty(_ARRAY_BYTES, dtype=cupy.uint8)
    except cupy.cuda.memory.OutOfMemoryError:
        findings["refused"] = True
    del array
    cupy.get_default_memory_pool().free_all_blocks()
    findings["pytorch_sum"] = int(
        torch.ones(_ARRAY_BYTES // 8, dtype=torch.int64, device="cuda").sum()
    )
    return findings


def main() -> None:
    preload.skip_unless_usable("cupy")
    findings = step.under("snugfit", run_cupy_with_pytorch, **preload.make_variables())
    note("found", findings)
    require(findings["sum"] == _ARRAY_BYTES, "CuPy computes in the memory that PyTorch had cached")
    require(
        any(library["bytes"] >= _ARRAY_BYTES for library in findings["libraries"]),
        "the report lists CuPy's memory",
    )
    require(findings.get("refused"), "CuPy cannot exceed the limit")
    require(findings["pytorch_sum"] == _ARRAY_BYTES // 8, "PyTorch reuses CuPy's freed memory")
