"""Does a receiver, with snugfit on or off, import a page once and drop tensors without a wait?"""

import multiprocessing
import pickle
import tempfile
import time
from pathlib import Path

import torch
from torch import Tensor
from torch.multiprocessing.reductions import reduce_tensor

import snugfit
from bench.gpu_check import driver, step
from bench.gpu_check.modes import Check, Claims, run_checks
from bench.gpu_check.tensors import allocate_filled, is_filled_with

LIMIT_S = 75
_TENSOR_COUNT = 900
_TENSOR_MIB = 1 / 1024
_MAX_ADDRESS_PAGES = 8  # The tensors total under 1 MiB.
_KERNEL_CYCLES = 2_000_000_000  # About 1 s.


def _get_fill_value(index: int) -> int:
    return index % 251


def receive_tensors(payload_path: str, label: str) -> Claims:
    side_stream = torch.cuda.Stream()
    payload = pickle.loads(Path(payload_path).read_bytes())
    start_time = time.perf_counter()
    tensors = [rebuild(*arguments) for rebuild, arguments in payload]
    step.note(
        f"opening {len(tensors)} tensors, {label}, s", round(time.perf_counter() - start_time, 3)
    )
    page_count = len({tensor.data_ptr() // driver.PAGE_BYTES for tensor in tensors})
    is_correct = all(is_filled_with(t, _get_fill_value(i)) for i, t in enumerate(tensors))
    with torch.cuda.stream(side_stream):
        torch.cuda._sleep(_KERNEL_CYCLES)
    del tensors[1:-1:10]  # The remaining tensors keep every page imported.
    return {
        "dropping a tensor does not wait for another stream": not side_stream.query(),
        "every tensor has the sender's bytes": is_correct,
        "each page is imported once": page_count <= _MAX_ADDRESS_PAGES,
    }


def _send_tensors(receiver: str) -> Claims:
    tensors = [allocate_filled(_TENSOR_MIB, _get_fill_value(i)) for i in range(_TENSOR_COUNT)]
    label = f"from {torch.cuda.get_allocator_backend()} to {receiver}"
    with tempfile.NamedTemporaryFile(buffering=0) as payload:
        payload.write(pickle.dumps([reduce_tensor(tensor) for tensor in tensors]))
        snugfit_variable = str(int(receiver == "snugfit"))
        return dict(
            step.under(receiver, receive_tensors, payload.name, label, SNUGFIT=snugfit_variable)
        )


def send_to_default_allocator() -> Claims:
    return _send_tensors("torch")


def send_to_snugfit() -> Claims:
    return _send_tensors("snugfit")


def verify_in_spawned_child(tensor: Tensor) -> None:
    step.require(torch.cuda.get_allocator_backend() == "snugfit", "the child inherits install()")
    step.require(is_filled_with(tensor, 7), "the child reads the tensor")


def spawn_after_install() -> Claims:
    snugfit.install()
    tensor, context = allocate_filled(4, 7), multiprocessing.get_context("spawn")
    child = context.Process(target=verify_in_spawned_child, args=(tensor,))
    child.start()
    child.join()
    return {"a spawned child has snugfit and reads a tensor": child.exitcode == 0}


def main() -> None:
    run_checks(
        {
            "receiver without snugfit": Check(send_to_default_allocator),
            "receiver with snugfit": Check(send_to_snugfit, ("plugin", "preload")),
            "install() in the parent only": Check(spawn_after_install, ("torch",)),
        }
    )
