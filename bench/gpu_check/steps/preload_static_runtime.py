"""Does the preload library serve an nvcc program, on the static runtime and the shared one?"""

import json
import os
import subprocess
from pathlib import Path
from typing import Any

from bench.gpu_check import driver, kernels, preload, step
from bench.gpu_check.step import note, require, require_computed

LIMIT_S = 45


def run_program(program: Path, **variables: str) -> dict[str, Any]:
    process = subprocess.run(
        [program], env=os.environ | variables, stdout=subprocess.PIPE, check=True
    )
    return dict(json.loads(process.stdout))


def main() -> None:
    driver.initialize_context()
    toolkit = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "lib64")
    if step.SIMULATED:
        note("static", "not run: it cannot start on the simulator")
    for runtime in ("shared",) if step.SIMULATED else ("static", "shared"):
        program = step.scratch() / f"external_allocator_{runtime}"
        options = f"-cudart={runtime}", f"-Xlinker=-rpath={toolkit}"
        kernels.compile_with_nvcc("external_allocator.cu", program, *options)
        note(f"{runtime}, alone", run_program(program))
        preloaded_result = run_program(program, **preload.make_variables())
        note(f"{runtime}, preloaded", preloaded_result)
        require(
            preloaded_result["total_mib"] == preload.LIMIT_MIB, "cudaMemGetInfo reports the limit"
        )
        require(
            preloaded_result["largest_mib"] == preload.LIMIT_MIB, "cudaMalloc stops at the limit"
        )
        require_computed(preloaded_result["wrong"] == 0, f"{runtime}: each kernel's word came back")
