"""Records a workload's allocation trace."""

import subprocess
import sys
import tempfile
from pathlib import Path

from bench import paths
from bench.workloads import Workload


def record_trace(workload: Workload) -> None:
    """Records under PyTorch's allocator, so that the trace is independent of snugfit."""
    print(f"recording {workload.name}", file=sys.stderr)
    workload.trace_path.parent.mkdir(parents=True, exist_ok=True)
    # A failed workload leaves a partial trace, so move the file into place only on success.
    with tempfile.TemporaryDirectory(dir=workload.trace_path.parent) as temporary_directory:
        temporary_path = Path(temporary_directory, workload.trace_path.name)
        run_arguments = [
            "run",
            "--simulate",
            "80G",
            "--allocator",
            "torch",
            "--record",
            str(temporary_path),
        ]
        program = [sys.executable, "-m", "bench.workloads.run", workload.name]
        if subprocess.run(
            [*paths.SNUGFIT_COMMAND, *run_arguments, "--", *program], cwd=paths.ROOT
        ).returncode:
            raise SystemExit(f"the workload {workload.name} failed")
        temporary_path.replace(workload.trace_path)
