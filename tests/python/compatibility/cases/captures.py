"""CuPy, Warp, TensorRT and XLA capture streams without telling PyTorch's allocator."""

import contextlib
import ctypes
import time

import torch

from compatibility.cases.memory import IDLE_SECONDS
from compatibility.registry import register_case
from compatibility.support import allocate_mib, call_cuda, create_handle

CAPTURE_MODE_THREAD_LOCAL, CAPTURE_MODE_RELAXED = 1, 2


@contextlib.contextmanager
def capture_through_runtime(mode, *, to_graph=False):
    """Fails on exit if the capture was invalidated."""
    stream = torch.cuda.Stream().cuda_stream
    if to_graph:
        graph = create_handle("cudaGraphCreate", 0)
        call_cuda("cudaStreamBeginCaptureToGraph", stream, graph, None, None, 0, mode)
    else:
        call_cuda("cudaStreamBeginCapture", stream, mode)
    yield
    call_cuda("cudaStreamEndCapture", stream, ctypes.byref(ctypes.c_void_p()))


def check_allocations_keep_capture(*, to_graph):
    prefetch_stream = torch.cuda.Stream()
    with torch.cuda.stream(prefetch_stream):
        allocate_mib(0.01)
    for size_mib in [64] + [0.01] * 64:
        allocate_mib(size_mib)
    torch.cuda.synchronize()
    capture = capture_through_runtime(CAPTURE_MODE_RELAXED, to_graph=to_graph)
    with capture, torch.cuda.stream(prefetch_stream):
        for size_mib in 0.01, 64:  # A cache hit, then a miss that another stream's block fits.
            allocate_mib(size_mib)


@register_case(sleeps=True)
def keep_foreign_capture_while_idle():
    allocate_mib(500).zero_()
    with capture_through_runtime(CAPTURE_MODE_THREAD_LOCAL):
        time.sleep(IDLE_SECONDS)


@register_case(modes=("preload",), SNUGFIT_CONF="idle_release:100ms", sleeps=True)
def keep_foreign_capture_with_idle_release():
    tensor = allocate_mib(500).zero_()
    with capture_through_runtime(CAPTURE_MODE_THREAD_LOCAL):
        del tensor
        time.sleep(1.5)


@register_case()
def keep_foreign_capture_while_allocating():
    check_allocations_keep_capture(to_graph=False)


@register_case()
def keep_foreign_capture_to_graph_while_allocating():
    check_allocations_keep_capture(to_graph=True)
