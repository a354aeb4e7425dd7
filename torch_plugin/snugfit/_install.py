"""Installs snugfit as PyTorch's CUDA allocator."""

import ctypes
import functools
import os

from snugfit import _job, _native, _rdma, _reports, _sharing
from snugfit._backend import is_snugfit_active
from snugfit._errors import SnugfitError, print_message

# The same values as in env/config/enable_flag.h. A process in which snugfit is off must not have to
# load a native library to find that out.
_TRUE_VALUES = ("1", "true", "on", "yes")
_FALSE_VALUES = ("0", "false", "off", "no")


def install() -> None:
    """Makes snugfit PyTorch's CUDA allocator. Call it before anything uses CUDA.

    A second call does nothing. If the user has chosen another allocator, that allocator is kept.
    Child processes inherit the installation: it sets SNUGFIT=1, unless that variable has a value.
    Raises SnugfitError if CUDA is initialized, PyTorch is unsupported or a setting is invalid.
    """
    _install_in_process()
    if is_snugfit_active() and not os.environ.get("SNUGFIT", "").strip():
        os.environ["SNUGFIT"] = "1"


def _install_in_process() -> None:
    import torch  # noqa: F401 (first, because its entry point may call this function)

    job = _job.get_current_job()
    if job is None or job.allocator == "snugfit":
        _replace_allocator()
        _reports.install_cuda_oom_hook()
        if is_snugfit_active():
            _rdma.install_rdma_hooks()
    if job is not None:
        _start_job_reporting(job)


def autoload() -> None:
    """The `torch.backends` entry point, which runs at the end of `import torch`."""
    _sharing.install_import_hook()
    try:
        if _is_enabled():
            _install_in_process()
        elif job := _job.get_current_job():
            _start_job_reporting(job)
    except SnugfitError as error:
        # PyTorch would wrap an Exception in an error that advises disabling autoloading.
        raise SystemExit(f"snugfit: {error}") from None


def _is_enabled() -> bool:
    import torch

    flag = read_enable_flag()
    if flag is False:
        return False
    try:
        ctypes.CDLL(None)["snugfit_preload_claim_plugin"]()
    except AttributeError:
        return bool(flag)
    # The preload library may be loaded for other libraries, while PyTorch is a CPU-only build.
    return bool(flag) or torch.version.cuda is not None


def read_enable_flag() -> bool | None:
    """None if SNUGFIT is unset or empty."""
    text = os.environ.get("SNUGFIT", "")
    value = text.strip(" \t\r\n\"'").lower()
    if value and value not in _TRUE_VALUES + _FALSE_VALUES:
        raise SnugfitError(
            f"SNUGFIT={text!r} is neither on ({', '.join(_TRUE_VALUES)}) nor off "
            f"({', '.join(_FALSE_VALUES)}). Options go in SNUGFIT_CONF."
        )
    return value in _TRUE_VALUES if value else None


@functools.cache  # Exceptions are not cached, so a failed call can be retried.
def _replace_allocator() -> None:
    import torch

    if torch.version.cuda is None:
        raise SnugfitError(f"PyTorch {torch.__version__} was built without CUDA; use a CUDA build.")
    if is_snugfit_active():
        return
    backend = torch.cuda.get_allocator_backend()
    if backend != "native":
        print_message(f"disabled, since PyTorch's allocator is set to {backend}.")
        return
    if torch.cuda.is_initialized():
        raise SnugfitError(
            "it is too late to install snugfit: this process has already used CUDA. Call "
            "snugfit.install() before the first CUDA call, or set SNUGFIT=1."
        )
    adapter = _native.load_library(_native.get_adapter_library())
    if error := _native.call_for_error_message(adapter, "snugfit_torch_install"):
        raise SnugfitError(error)


@functools.cache
def _start_job_reporting(job: _job.Job) -> None:
    """Starts the exit summary and the recording of `snugfit run`, once the allocator is chosen."""
    import torch

    from snugfit import _exit_summary, recording

    if torch.version.cuda is None:
        return
    _exit_summary.register_exit_summary(job.summary_directory)
    if job.trace_path is not None:
        recording.start_recording(job.trace_path)
