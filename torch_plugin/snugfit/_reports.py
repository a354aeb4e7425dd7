"""Memory reports: on demand, after an out-of-memory error, and appended to CUDA's own error."""

import contextlib
import ctypes
import functools
import json
import operator
import os
from pathlib import Path
from typing import TYPE_CHECKING, Any

from snugfit import _native
from snugfit._backend import is_snugfit_active
from snugfit._errors import SnugfitError

if TYPE_CHECKING:
    import torch

_CUDA_OOM_PREFIX = "CUDA error: out of memory"
_FORMAT_VERSION = 1
_REPORT_MARKER = "\nVerdict: "


def last_oom() -> dict[str, Any] | None:
    """The report on this process's last out-of-memory error, caught or not. None if it had none."""
    result: dict[str, Any] | None = _native.call_json_function("snugfit_last_oom_json")
    return result


def report(device: "int | str | torch.device | None" = None) -> dict[str, Any]:
    """The memory breakdown of `device`, by default the current one. "text" is the readable form.

    It neither initializes CUDA in PyTorch nor synchronizes the device.
    """
    if not is_snugfit_active():
        raise SnugfitError("snugfit is not PyTorch's allocator here; call snugfit.install() first.")
    result: dict[str, Any] = _native.call_json_function(
        "snugfit_report_json", _get_device_index(device)
    )
    return result


def read_report(path: "str | os.PathLike[str]") -> dict[str, Any]:
    """The report in a file that `report_dir` wrote, under this release or an earlier one."""
    try:
        result = json.loads(Path(path).read_bytes())
    except OSError as error:
        raise SnugfitError(f"cannot read {path}: {error.strerror}") from error
    except ValueError as error:
        raise SnugfitError(f"{path} is not JSON: {error}") from error
    if not isinstance(result, dict) or result.get("format") != "snugfit-report":
        raise SnugfitError(f"{path} is not a snugfit report")
    if result.get("version") != _FORMAT_VERSION:
        raise SnugfitError(
            f"{path} has format version {result.get('version')!r}, and this snugfit reads "
            f"version {_FORMAT_VERSION}"
        )
    return result


def _get_device_index(device: "int | str | torch.device | None") -> int:
    import torch

    if isinstance(device, (str, torch.device)):
        torch_device = torch.device(device)
        if torch_device.type != "cuda":
            raise SnugfitError(f"{torch_device} is not a CUDA device")
        device = torch_device.index
    if device is None:
        return torch.cuda.current_device() if torch.cuda.is_initialized() else 0
    index = operator.index(device)
    if ctypes.c_int(index).value != index:
        raise SnugfitError(f"there is no GPU {index}")
    return index


@functools.cache
def install_cuda_oom_hook() -> None:
    """Appends a report to "CUDA error: out of memory", which is raised outside the allocator."""
    import torch

    if not is_snugfit_active():
        return
    error_type: Any = torch.AcceleratorError
    original_init = error_type.__init__

    def init_with_report(error: BaseException, *arguments: object) -> None:
        match arguments:
            # An error unpickled from another process already has its report.
            case (str(text),) if text.startswith(_CUDA_OOM_PREFIX) and _REPORT_MARKER not in text:
                with contextlib.suppress(RuntimeError, SnugfitError):
                    result = _native.call_json_function(
                        "snugfit_explain_cuda_oom_json", _get_device_index(None)
                    )
                    arguments = (f"{text.rstrip()}\n\n{result['text']}",)
        original_init(error, *arguments)

    error_type.__init__ = init_with_report
