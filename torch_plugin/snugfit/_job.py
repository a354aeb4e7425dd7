"""The parameters that `snugfit run` passes to its descendants, in one environment variable."""

import dataclasses
import json
import os

_VARIABLE_NAME = "SNUGFIT_RUN"


@dataclasses.dataclass(frozen=True)
class Job:
    allocator: str
    summary_directory: str  # Also read by env/api/exit_summary.cpp.
    trace_path: str | None

    def to_environment(self) -> dict[str, str]:
        return {_VARIABLE_NAME: json.dumps(dataclasses.asdict(self))}


def get_current_job() -> Job | None:
    """The job that this process belongs to, if it runs under `snugfit run`."""
    text = os.environ.get(_VARIABLE_NAME)
    return Job(**json.loads(text)) if text else None
