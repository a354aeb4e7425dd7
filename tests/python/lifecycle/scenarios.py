"""Scenarios in which a process exits, forks or loses file access while the allocator is in use.

PyTorch is imported once. Each scenario then runs in its own forked child, which exits normally
through the interpreter and libc. Prints each scenario's exit status and output as JSON.
"""

import atexit
import contextlib
import ctypes
import errno
import gc
import itertools
import json
import os
import resource
import signal
import sys
import threading
import time
from pathlib import Path

import pytest
import torch

import snugfit

MIB = 1 << 20
SCENARIO_EXIT_STATUS = 7
TIMEOUT_SECONDS = 120
CUDA_DEINITIALIZED, CUDA_ILLEGAL_ADDRESS = 4, 700
NOBODY_UID = 65534
REPORT_DIR = Path(os.environ["REPORT_DIR"])

libc = ctypes.CDLL(None)
live_objects = []


def allocate_mib(size_mib):
    return torch.empty(int(size_mib * MIB), dtype=torch.uint8, device="cuda")


def allocate_mixed_tensors():
    """Small, large, on remapped pages, used by another stream, and in a graph's pool."""
    live_objects.append(torch.cuda.MemPool(use_on_oom=True))
    with torch.cuda.use_mem_pool(live_objects[-1]):
        allocate_mib(3)
    large_tensors = [allocate_mib(100) for _ in range(8)]
    del large_tensors[::2]
    tensors = [*large_tensors, allocate_mib(450), allocate_mib(0.001), allocate_mib(3)]
    tensors[-1].record_stream(torch.cuda.Stream())
    live_objects.append(torch.cuda.CUDAGraph())
    with torch.cuda.graph(live_objects[-1]):
        tensors.append(allocate_mib(5).zero_())
    return tensors


def trigger_oom():
    with pytest.raises(torch.OutOfMemoryError, match="Verdict"):
        allocate_mib(5000)


def allocate_forever():
    for size_mib in itertools.cycle([0.01, 40, 3, 90]):
        allocate_mib(size_mib)
        if size_mib == 90:
            torch.cuda.empty_cache()


def inject_persistent_error(error, calls=(None,)):
    """Makes `calls` return `error` from now on. None selects every driver call."""
    for call in calls:
        ctypes.CDLL("libcuda.so.1").snugfit_sim_fail(call, ctypes.c_uint64(1), error, 1)


def call_in_background(function, *arguments):
    """Loops on a daemon thread. `function` is a C function, so it runs without the GIL."""

    def call_forever():
        while True:
            function(*arguments)

    threading.Thread(target=call_forever, daemon=True).start()


def start_background_api_calls():
    core = ctypes.CDLL(snugfit.library_path())
    call_in_background(core.snugfit_empty_cache)
    call_in_background(core.snugfit_report_json, 0)
    oversized_request = ctypes.byref(ctypes.c_void_p()), ctypes.c_size_t(5000 * MIB), 0, None
    call_in_background(core.snugfit_allocate, *oversized_request)


class DlpackTensor(ctypes.Structure):
    _fields_ = (("layout", ctypes.c_char * 56), ("deleter", ctypes.c_void_p))

    @classmethod
    def from_tensor(cls, tensor):
        capsule = ctypes.py_object(torch.utils.dlpack.to_dlpack(tensor))
        ctypes.pythonapi.PyCapsule_SetDestructor(capsule, None)
        ctypes.pythonapi.PyCapsule_GetPointer.restype = ctypes.POINTER(cls)
        return ctypes.pythonapi.PyCapsule_GetPointer(capsule, b"dltensor").contents


def free_tensors_in_static_destructors():
    """Registers the destructors before CUDA initializes, so they run after CUDA's exit handlers."""
    libc.malloc.restype = ctypes.POINTER(DlpackTensor)
    deleter = ctypes.c_void_p(DlpackTensor.from_tensor(torch.empty(1)).deleter)
    statics = [libc.malloc(ctypes.sizeof(DlpackTensor)) for _ in range(8)]
    for static in statics:
        assert libc["__cxa_atexit"](deleter, static, None) == 0
    for static, tensor in zip(statics, allocate_mixed_tensors(), strict=True):
        static[0] = DlpackTensor.from_tensor(tensor)


def scenario_tensors_outlive_the_program():
    cycle = allocate_mixed_tensors()
    cycle.append(cycle)
    live_objects.append(allocate_mib(1))
    atexit.register(allocate_mib, 20)


def scenario_tensors_are_freed_by_static_destructors():
    free_tensors_in_static_destructors()


def scenario_tensors_are_freed_after_driver_shutdown():
    free_tensors_in_static_destructors()
    atexit.register(inject_persistent_error, CUDA_DEINITIALIZED)


def scenario_sticky_device_error():
    tensors = allocate_mixed_tensors()
    live_objects.append(tensors.pop())
    calls = b"cuMemCreate cuMemMap cuMemUnmap cuMemGetInfo cuCtxRecordEvent cuEventRecord"
    inject_persistent_error(CUDA_ILLEGAL_ADDRESS, calls.split())
    with pytest.raises(RuntimeError, match="ILLEGAL_ADDRESS"):
        allocate_mib(60)


def scenario_exit_with_running_threads():
    live_objects.append(allocate_mib(1))
    start_background_api_calls()
    time.sleep(0.05)


def scenario_forked_child_exits_normally():
    live_objects.extend(allocate_mixed_tensors()[:-1])
    if (child := os.fork()) == 0:
        signal.alarm(TIMEOUT_SECONDS)
        return
    assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == SCENARIO_EXIT_STATUS
    allocate_mib(20)


def scenario_fork_during_concurrent_api_calls():
    tensors = [allocate_mib(size_mib) for size_mib in (0.001, 3, 30)]
    start_background_api_calls()
    for _ in range(40):
        allocate_mib(50)
        if (child := os.fork()) == 0:
            signal.alarm(TIMEOUT_SECONDS // 4)
            tensors.clear()
            assert snugfit.last_oom() is None
            with pytest.raises(snugfit.SnugfitError, match="forked child"):
                snugfit.report(0)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0
    assert torch.cuda.memory_allocated() == 33 * MIB + 1536


def scenario_fork_while_recording_history():
    torch.cuda.memory._record_memory_history(context=None, max_entries=100)
    core, pointer = ctypes.CDLL(snugfit.library_path()), ctypes.c_void_p()

    def allocate_and_free():
        core.snugfit_allocate(ctypes.byref(pointer), ctypes.c_size_t(MIB), 0, None)
        core.snugfit_deallocate(pointer)

    live_objects.append(allocate_mib(1))
    call_in_background(allocate_and_free)
    for _ in range(40):
        if (child := os.fork()) == 0:
            signal.alarm(TIMEOUT_SECONDS // 4)
            torch.cuda.memory._record_memory_history(None)
            os._exit(0)
        assert os.waitpid(child, 0)[1] == 0


def scenario_sigint_is_caught_repeatedly():
    live_objects.append(allocate_mib(1))
    for delay_ms in range(10):
        with contextlib.suppress(KeyboardInterrupt):
            threading.Timer(delay_ms / 1000, os.kill, [os.getpid(), signal.SIGINT]).start()
            allocate_forever()
    torch.cuda.empty_cache()
    assert (torch.cuda.memory_allocated(), torch.cuda.memory_reserved()) == (MIB, 2 * MIB)


def scenario_sigint_terminates_process():
    live_objects.extend(allocate_mixed_tensors()[-3:])
    threading.Timer(0.02, os.kill, [os.getpid(), signal.SIGINT]).start()
    allocate_forever()


def trigger_oom_and_get_report_path():
    trigger_oom()
    (path,) = REPORT_DIR.glob(f"*-pid{os.getpid()}.json")
    return path


def scenario_report_directory_is_full():
    path = trigger_oom_and_get_report_path()
    previous_report = snugfit.read_report(path)
    path.with_suffix(".tmp").symlink_to("/dev/full")
    live_objects.append(allocate_mib(1))
    trigger_oom()
    assert snugfit.read_report(path) == previous_report


def scenario_report_directory_is_read_only():
    trigger_oom_and_get_report_path()
    REPORT_DIR.chmod(0o555)
    libc.setfsuid(NOBODY_UID)  # Root bypasses permission checks.
    try:
        trigger_oom()
    finally:
        libc.setfsuid(os.geteuid())
        REPORT_DIR.chmod(0o755)


def scenario_summary_directory_is_full():
    directory = Path(json.loads(os.environ["SNUGFIT_RUN"])["summary_directory"])
    (directory / f"{os.getpid()}.tmp").symlink_to("/dev/full")
    allocate_mib(1)


def scenario_file_descriptors_are_exhausted():
    storage = allocate_mib(3).untyped_storage()
    resource.setrlimit(resource.RLIMIT_NOFILE, (64, 64))
    with contextlib.ExitStack() as descriptors:
        with pytest.raises(OSError, match=os.strerror(errno.EMFILE)):
            while True:
                descriptors.callback(os.close, os.dup(0))
        allocate_mib(300)
        trigger_oom()
        with pytest.raises(RuntimeError, match=os.strerror(errno.EMFILE)):
            storage._share_cuda_()
    assert snugfit.read_report(trigger_oom_and_get_report_path())["ledger"]["unknown"] == 0


def main():
    gc.freeze()  # So that no child's exit collects the objects that the imports created.
    outcomes = {}
    for name, scenario in list(globals().items()):
        if not name.startswith("scenario_"):
            continue
        read_fd, write_fd = os.pipe()
        if (child := os.fork()) == 0:
            os.dup2(write_fd, 1)
            os.dup2(write_fd, 2)
            signal.alarm(TIMEOUT_SECONDS)
            signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell may have ignored it.
            scenario()
            sys.exit(SCENARIO_EXIT_STATUS)
        os.close(write_fd)
        with open(read_fd) as pipe:
            output = pipe.read()
        exit_status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        outcomes[name.removeprefix("scenario_")] = exit_status, output
    print(json.dumps(outcomes))


main()
