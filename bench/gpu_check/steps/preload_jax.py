"""With the preload library, does JAX size its pool by the limit instead of the device capacity?"""

from typing import Any

from bench.gpu_check import preload, step
from bench.gpu_check.step import note, require
from snugfit import _native

LIMIT_S = 45
_MATRIX_SIZE = 1024


def multiply_matrices() -> dict[str, Any]:
    import jax

    (gpu, *_) = jax.devices("gpu")
    ones = jax.numpy.ones((_MATRIX_SIZE, _MATRIX_SIZE), device=gpu)
    return {
        "corner": float((ones @ ones)[0, 0]),
        "pool_mib": gpu.memory_stats()["bytes_limit"] >> 20,
        "libraries": _native.call_json_function("snugfit_report_json", 0)["libraries"],
    }


def main() -> None:
    preload.skip_unless_usable("jax")
    findings = step.under("snugfit", multiply_matrices, **preload.make_variables())
    note("found", findings)
    reserved_mib = sum(library["bytes"] for library in findings["libraries"]) >> 20
    require(findings["corner"] == _MATRIX_SIZE, "JAX's product is correct")
    require(
        findings["pool_mib"] <= reserved_mib <= preload.LIMIT_MIB,
        "JAX's pool is counted, and is within the limit",
    )
