"""CUDA tensors between processes, with 1,024 descriptors and without pidfd_getfd."""

import ctypes
import errno
import functools
import os
import resource
import struct
import time
import traceback
from unittest.mock import patch

import torch
import torch.multiprocessing as mp
from support import (
    IS_SNUGFIT,
    allocate_mib,
    cuda,
    expect_error,
    fragment_memory,
    get_call_count,
    get_driver_bytes,
    limit_free_memory,
    override_settings,
    read_marker,
    touch_tensor,
    uses_pages,
    write_marker,
)
from torch.multiprocessing import reductions

PIDFD_GETFD = 438
DEVICE_ARGUMENT_INDEX = 6  # Of rebuild_cuda_tensor.
# Under PyTorch's allocator, a child with SNUGFIT=0 is no different from any other.
DEFAULT_ALLOCATOR = "torch" if IS_SNUGFIT else "inherited"
retained_tensors = []  # The tensors that the receiver keeps alive.


def restrict_process():
    """Applies Docker's default restrictions, which later threads and children inherit."""
    libc = ctypes.CDLL(None, use_errno=True)
    bpf_load_syscall_number, bpf_jump_if_equal, bpf_return = 0x20, 0x15, 0x06
    deny, allow = 0x50000 | errno.EPERM, 0x7FFF0000
    instructions = [(bpf_load_syscall_number, 0, 0, 0), (bpf_jump_if_equal, 0, 1, PIDFD_GETFD)]
    instructions += [(bpf_return, 0, 0, deny), (bpf_return, 0, 0, allow)]
    code = ctypes.create_string_buffer(
        b"".join(struct.pack("HBBI", *instruction) for instruction in instructions)
    )
    no_new_privileges, set_seccomp, filter_mode = 38, 22, 2
    assert libc.prctl(no_new_privileges, 1, 0, 0, 0) == 0
    assert libc.prctl(set_seccomp, filter_mode, struct.pack("HP", 4, ctypes.addressof(code))) == 0
    assert libc.syscall(PIDFD_GETFD, os.pidfd_open(os.getpid()), 0, 0) == -1
    assert ctypes.get_errno() == errno.EPERM
    resource.setrlimit(resource.RLIMIT_NOFILE, (1024, 1024))


def serve_calls(pipe):
    while True:
        try:
            function, *arguments = pipe.recv()
            reply = function(*arguments), None
            del arguments
        except EOFError:
            return
        except Exception:
            reply = None, traceback.format_exc()
        pipe.send(reply)


@functools.cache
def get_child_caller(allocator):
    """Returns a function that makes calls in a spawned process."""
    context = mp.get_context("spawn")
    parent_pipe, child_pipe = context.Pipe()
    with patch.dict(os.environ, {} if allocator == "inherited" else {"SNUGFIT": "0"}):
        context.Process(target=serve_calls, args=(child_pipe,), daemon=True).start()
    child_pipe.close()

    def call(*request):
        parent_pipe.send(request)
        result, error = parent_pipe.recv()
        if error:
            raise RuntimeError(error)
        return result

    return call


def exchange_marker(tensor, value):
    previous_value = read_marker(tensor)
    write_marker(tensor, value)
    torch.cuda.synchronize()
    return previous_value


def verify_round_trip(tensor, allocator="inherited"):
    write_marker(tensor, 1)
    torch.cuda.synchronize()
    assert get_child_caller(allocator)(exchange_marker, tensor, 2) == 1
    assert read_marker(tensor) == 2


def retain_tensors(*tensors):
    retained_tensors[:] = tensors
    return len(os.listdir("/proc/self/fd"))


def read_retained_markers():
    return list(map(read_marker, retained_tensors))


def allocate_retained(mib, value):
    retain_tensors(write_marker(allocate_mib(mib), value))
    torch.cuda.synchronize()
    return retained_tensors[0]


def get_backend_and_reserved_bytes():
    return torch.cuda.get_allocator_backend(), torch.cuda.memory_reserved()


def check_both_processes_see_the_same_bytes():
    adjacent_tensors = [write_marker(allocate_mib(mib), 9) for mib in (0.001, 3)]
    for mib in 0.001, 3, 50:
        verify_round_trip(allocate_mib(mib))
    verify_round_trip(allocate_mib(5)[1000:-1000])
    verify_round_trip(allocate_mib(3, "cuda:1"))
    assert list(map(read_marker, adjacent_tensors)) == [9, 9]
    assert get_child_caller("inherited")(get_backend_and_reserved_bytes) == (
        torch.cuda.get_allocator_backend(),
        0,
    )


def check_tensor_on_remapped_pages():
    with limit_free_memory(260):
        retained = [write_marker(tensor, 5) for tensor in fragment_memory()]
        verify_round_trip(allocate_mib(100) if uses_pages() else retained.pop())
    assert {read_marker(tensor) for tensor in retained} == {5}


def check_a_tensor_of_several_gib_keeps_no_descriptors():
    call = get_child_caller("inherited")
    initial_fd_count = call(retain_tensors)
    tensor = write_marker(allocate_mib(6 * 1024), 4)
    assert call(retain_tensors, tensor) <= initial_fd_count + 2
    assert call(read_retained_markers) == [4]
    call(retain_tensors)


def check_hundreds_of_small_tensors_and_an_empty_one():
    call = get_child_caller("inherited")
    tensors = [write_marker(allocate_mib(0.001), value) for value in range(200)]
    torch.cuda.synchronize()
    assert call(retain_tensors, *tensors) < 100
    assert call(read_retained_markers) == list(range(200))
    call(retain_tensors)
    return call(len, allocate_mib(0))


def check_the_sender_keeps_a_tensor_until_the_receiver_drops_it():
    reserved_bytes = []
    for call in get_child_caller("inherited"), get_child_caller(DEFAULT_ALLOCATOR):
        call(retain_tensors, write_marker(allocate_mib(100), 3))
        torch.cuda.ipc_collect()
        torch.cuda.empty_cache()
        write_marker(touch_tensor(allocate_mib(100)), 8)
        assert call(read_retained_markers) == [3]
        call(retain_tensors)
        torch.cuda.ipc_collect()
        torch.cuda.empty_cache()
        reserved_bytes.append(get_driver_bytes())
    return reserved_bytes


def check_full_device_collects_tensors_dropped_by_receiver():
    with limit_free_memory(150):
        for value in range(3):
            get_child_caller("inherited")(retain_tensors, write_marker(allocate_mib(100), value))
            get_child_caller("inherited")(retain_tensors)


def check_received_tensor_is_copied_to_a_peer():
    tensor = get_child_caller("inherited")(allocate_retained, 30, 6)
    tensor.record_stream(torch.cuda.Stream())
    assert read_marker(tensor.to("cuda:1")) == 6
    assert "received from another process" in expect_error(RuntimeError, verify_round_trip, tensor)
    return torch.cuda.memory_allocated()


def check_processes_with_and_without_snugfit():
    assert read_marker(get_child_caller(DEFAULT_ALLOCATOR)(allocate_retained, 3, 7)) == 7
    with override_settings("expandable_segments:False"):
        verify_round_trip(allocate_mib(3), DEFAULT_ALLOCATOR)
        verify_round_trip(allocate_mib(3))
    for mib in 0.001, 3, 50:
        verify_round_trip(allocate_mib(mib), DEFAULT_ALLOCATOR)
    verify_round_trip(allocate_mib(5, "cuda:1")[1000:-1000], DEFAULT_ALLOCATOR)
    return get_child_caller(DEFAULT_ALLOCATOR)(torch.cuda.get_allocator_backend)


def describe_received_tensor(tensor):
    wait_count = get_call_count("cudaStreamWaitEvent")
    assert wait_count > 0, "the receiver did not wait for the sender's event"
    assert "received from another process" in expect_error(
        RuntimeError, reductions.reduce_tensor, tensor
    )
    assert "not resizable" in expect_error(RuntimeError, tensor.untyped_storage().resize_, 1)
    tensor.record_stream(torch.cuda.Stream())
    return str(tensor.device), tensor.untyped_storage().nbytes(), read_marker(tensor.to("cuda:1"))


def check_a_receiver_without_snugfit_gets_an_ordinary_shared_storage():
    return get_child_caller(DEFAULT_ALLOCATOR)(
        describe_received_tensor, write_marker(allocate_mib(3), 6)
    )


def rebuild_on_device(arguments, device):
    """As vLLM, SGLang and verl do."""
    arguments = list(arguments)
    arguments[DEVICE_ARGUMENT_INDEX] = device
    tensor = reductions.rebuild_cuda_tensor(*arguments)
    return str(tensor.device), read_marker(tensor)


def check_rebuild_cuda_tensor_can_be_called_with_another_device():
    tensor = write_marker(allocate_mib(3), 6)
    return [
        get_child_caller(allocator)(rebuild_on_device, reductions.reduce_tensor(tensor)[1], 1)
        for allocator in ("inherited", DEFAULT_ALLOCATOR)
    ]


def count_calls(*names):
    return sum(map(get_call_count, names))


def check_small_tensors_share_an_import_and_drop_without_a_device_wait():
    imports = "cuMemImportFromShareableHandle", "cuMemMap", "cudaIpcOpenMemHandle"
    waits = "cuCtxSynchronize", "cudaDeviceSynchronize", "cuCtxRecordEvent", "cuEventSynchronize"
    tensors = [allocate_mib(0.001) for _ in range(900)]
    for call in get_child_caller("inherited"), get_child_caller(DEFAULT_ALLOCATOR):
        import_count, wait_count = call(count_calls, *imports), call(count_calls, *waits)
        call(retain_tensors, *tensors)
        call(retain_tensors)
        assert 0 < call(count_calls, *imports) - import_count <= 2
        assert call(count_calls, *waits) == wait_count


def get_retained_address():
    return retained_tensors[0].data_ptr()


def wait_until_unmapped(address):
    deadline = time.monotonic() + 60  # Only turns a hang into a failure.
    while cuda.cuMemGetAddressRange_v2(None, None, ctypes.c_uint64(address)) == 0:
        assert time.monotonic() < deadline, f"{address:#x} is still mapped"
        time.sleep(0.01)


def check_the_receiver_unmaps_what_the_sender_has_released():
    for call in get_child_caller("inherited"), get_child_caller(DEFAULT_ALLOCATOR):
        call(retain_tensors, allocate_mib(100))
        address = call(get_retained_address)
        call(retain_tensors)
        torch.cuda.ipc_collect()
        torch.cuda.empty_cache()
        call(wait_until_unmapped, address)


def check_the_receiver_unmaps_the_pages_of_a_sender_that_has_exited():
    call = get_child_caller.__wrapped__("inherited")
    tensor = call(allocate_retained, 30, 6)
    address = tensor.data_ptr()
    assert read_marker(tensor) == 6
    del tensor, call  # Closes the pipe, which ends the child.
    wait_until_unmapped(address)


if mp.parent_process() is None and mp.current_process().name == "MainProcess":
    restrict_process()
