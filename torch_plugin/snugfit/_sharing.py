"""Lets a process in which snugfit is off open CUDA tensors backed by a sender's snugfit pages.

Only the receiver changes. The sender's pickle still names PyTorch's `rebuild_cuda_tensor`, so it
passes unpicklers with an allowlist, and programs that call that function directly work too.
"""

import ctypes
import functools
from typing import TYPE_CHECKING, Any

from snugfit import _native
from snugfit._backend import is_snugfit_active

if TYPE_CHECKING:
    import torch

_HANDLE_PREFIX = b"\x7fsnugft"  # See kMagic in allocator/ipc/protocol.h.


@functools.cache
def install_import_hook() -> None:
    """Wraps `UntypedStorage._new_shared_cuda`. Loads no library until a snugfit handle arrives."""
    import torch

    storage_type: Any = torch.UntypedStorage
    original = storage_type._new_shared_cuda

    @functools.wraps(original)
    def new_shared_cuda(*arguments: Any) -> Any:
        match arguments:
            case (_, bytes(handle), _, _, _, _, _, _) if (
                handle.startswith(_HANDLE_PREFIX) and not is_snugfit_active()
            ):
                return _import_storage(*arguments)
        return original(*arguments)

    storage_type._new_shared_cuda = staticmethod(new_shared_cuda)


@functools.cache
def _load_adapter() -> ctypes.CDLL:
    return _native.load_library(_native.get_adapter_library())


def _import_storage(
    device: int,
    handle: bytes,
    storage_bytes: int,
    storage_offset: int,
    counter_file: bytes,
    counter_index: int,
    event_handle: bytes,
    must_wait_for_event: bool,
) -> "torch.UntypedStorage":
    import torch

    cuda: Any = torch.cuda  # Its Event is untyped.
    with cuda.device(device):
        if must_wait_for_event:
            cuda.current_stream().wait_event(cuda.Event.from_ipc_handle(device, event_handle))
        storage = torch.UntypedStorage(device=torch.device("cuda", device))
        error = _native.call_for_error_message(
            _load_adapter(),
            "snugfit_torch_import_storage",
            ctypes.c_void_p(storage._cdata),
            handle,
            ctypes.c_size_t(len(handle)),
            ctypes.c_size_t(storage_bytes),
            ctypes.c_size_t(storage_offset),
            counter_file,
            ctypes.c_size_t(counter_index),
        )
    if error:
        raise RuntimeError(error)
    return storage
