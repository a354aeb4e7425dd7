"""Switches new memory to segments as soon as the program loads a library that uses RDMA.

Such libraries register a tensor's `cudaMalloc` allocation, which pages do not have. The allocator's
slow path detects them too, but a request that is served from cached pages never reaches it.
"""

import ctypes
import functools
import importlib
import sys
from collections.abc import Callable
from importlib import machinery
from typing import Any

from snugfit import _native

# These can load their native libraries late, after the tensors to register have been allocated.
_RDMA_PACKAGES = frozenset({"libucx", "mooncake", "nixl", "ucp", "ucxx"})


@functools.cache
def install_rdma_hooks() -> None:
    """Checks the libraries and modules loaded so far, and hooks later loads."""
    core = _native.load_core_library()
    check_libraries = core.snugfit_check_loaded_libraries
    check_libraries.restype = None
    core.snugfit_require_segments.restype = None

    def require_segments(reason: str) -> None:
        core.snugfit_require_segments(reason.encode())

    def check_module(name: str) -> None:
        package = name.partition(".")[0]
        if package.partition("_cu")[0] in _RDMA_PACKAGES:  # As in nixl_cu13.
            require_segments(f"{package} is imported")

    # Both phases of an extension module's initialization can load libraries.
    _call_after(machinery.ExtensionFileLoader, "create_module", check_libraries)
    _call_after(machinery.ExtensionFileLoader, "exec_module", check_libraries)
    _call_after(ctypes.CDLL, "__init__", check_libraries)
    # A probe with find_spec creates no module. A wrapper around exec_module would be on the stack
    # while the module runs, which would change its tracebacks and the stacklevel of its warnings.
    for loader_type in machinery.SourceFileLoader, machinery.SourcelessFileLoader:
        _call_before(loader_type, "create_module", lambda _, spec: check_module(spec.name))
    _install_rpc_hook(lambda *_, **__: require_segments("torch.distributed.rpc has started"))

    check_libraries()
    for name, module in sys.modules.copy().items():
        if module is not None:  # None blocks an import.
            check_module(name)


def _install_rpc_hook(on_start: Callable[..., None]) -> None:
    rpc = importlib.import_module("torch.distributed.rpc")
    if not rpc.is_available():
        return
    # init_rpc looks this up at each call, so the hook also covers earlier imports of init_rpc.
    _call_before(rpc.backend_registry, "init_backend", on_start)
    if rpc._is_current_rpc_agent_set():
        on_start()


def _call_before(owner: object, name: str, hook: Callable[..., None]) -> None:
    """Replaces the function `owner.name` with one that first passes its arguments to `hook`."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        hook(*arguments, **keywords)
        return original(*arguments, **keywords)

    setattr(owner, name, wrapper)


def _call_after(owner: object, name: str, hook: Callable[[], None]) -> None:
    """Replaces the function `owner.name` with one that calls `hook` afterwards, even on errors."""
    original = getattr(owner, name)

    @functools.wraps(original)
    def wrapper(*arguments: Any, **keywords: Any) -> Any:
        try:
            return original(*arguments, **keywords)
        finally:
            hook()

    setattr(owner, name, wrapper)
