"""Tensors that other processes open."""

import ctypes
import os
import pickle
import subprocess
import sys

import torch
from torch.multiprocessing.reductions import reduce_tensor

import snugfit
from compatibility.registry import register_case
from compatibility.support import allocate_mib, call_cuda, is_snugfit_active

VALUES = [3.0, 5.0]
RECEIVER_SOURCE = f"""
import pickle, sys, torch
rebuild, arguments = pickle.load(sys.stdin.buffer)
assert rebuild(*arguments).tolist() == {VALUES}
"""


def export_legacy_handle(tensor):
    call_cuda("cudaIpcGetMemHandle", ctypes.create_string_buffer(64), tensor.data_ptr())


def check_received_tensor(_rank, tensor):
    assert tensor.tolist() == VALUES
    assert is_snugfit_active(), "the spawned child did not inherit install()"


@register_case()
def export_graph_buffer():
    """vLLM's custom all-reduce exports captured activations, and exits on failure."""
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        reduce_buffer = allocate_mib(32).add_(1)
    export_legacy_handle(reduce_buffer)


@register_case(modes=("torch", "preload"))
def export_ordinary_tensor():
    export_legacy_handle(allocate_mib(64))


@register_case(modes=("manual",))
def share_after_install_in_main():
    snugfit.install()
    torch.multiprocessing.spawn(check_received_tensor, args=(torch.tensor(VALUES).cuda(),))


@register_case()
def share_with_default_allocator():
    """A separately launched inference server has snugfit installed and turned off."""
    weights = torch.tensor(VALUES).cuda()
    subprocess.run(
        [sys.executable, "-c", RECEIVER_SOURCE],
        input=pickle.dumps(reduce_tensor(weights)),
        env=os.environ | {"SNUGFIT": "0"},
        check=True,
    )
