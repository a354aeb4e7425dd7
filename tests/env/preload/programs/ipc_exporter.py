"""Exports pointers into tensors, as vLLM's all-reduce does, and prints what importers find."""

import ctypes
import json
import os
import subprocess
import sys
from pathlib import Path

import torch

cuda = ctypes.CDLL(None)


def export_element(tensor, index):
    """Returns the handle, and the element's offset from the start of its allocation."""
    address = ctypes.c_void_p(tensor[index].data_ptr())
    handle, base = ctypes.create_string_buffer(64), ctypes.c_uint64()
    assert cuda.cudaIpcGetMemHandle(handle, address) == 0
    assert cuda.cuMemGetAddressRange_v2(ctypes.byref(base), None, address) == 0
    return handle.raw, address.value - base.value


def run_importer(api, handle, offset, **variables):
    command = [sys.executable, Path(__file__).with_name("ipc_importer.py"), api, str(offset)]
    return json.loads(subprocess.check_output(command, input=handle, env=os.environ | variables))


# The second tensor of each size starts inside a page.
tensors = [torch.arange(count, dtype=torch.int32).cuda() for count in [256] * 2 + [11 << 20] * 2]
small, large = tensors[1], tensors[3]
results = {
    "small": run_importer("runtime", *export_element(small, 100)),
    "large": run_importer("driver", *export_element(large, 11_000_000)),
    "written": [small.cpu()[100].item(), large.cpu()[11_000_000].item()],
}
handle, offset = export_element(small, 1)
simulator = os.environ["LD_PRELOAD"].split()[-1]
results["errors"] = [
    run_importer("runtime", handle, offset, LD_PRELOAD=simulator),
    run_importer("runtime", handle, offset, SNUGFIT="0"),
    run_importer("runtime", handle[:-1] + bytes([handle[-1] ^ 1]), offset),
]
print(json.dumps(results))
