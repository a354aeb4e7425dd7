"""Do the memory calls block during a long kernel, or delay another thread's launches?"""

import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor

from bench.gpu_check import driver, kernels
from bench.gpu_check.driver import PAGE_BYTES
from bench.gpu_check.step import note

LIMIT_S = 25

_KERNEL_MS = 300


def _measure_during_long_kernel(action: Callable[[], object]) -> dict[str, object]:
    busy_stream, other_stream = driver.create_stream(), driver.create_stream()
    launches_started, stop_requested = threading.Event(), threading.Event()

    def measure_max_launch_us() -> float:
        max_launch_us = 0.0
        while not stop_requested.wait(0.0002):
            max_launch_us = max(
                max_launch_us, driver.measure_us(kernels.launch_spin, other_stream, 0)
            )
            launches_started.set()
        return max_launch_us

    with ThreadPoolExecutor(1, initializer=driver.initialize_context) as executor:
        launch_future = executor.submit(measure_max_launch_us)
        launches_started.wait(1)
        try:
            kernels.launch_spin(busy_stream, _KERNEL_MS)
            call_us = driver.measure_us(action)
        finally:
            stop_requested.set()
    driver.synchronize()
    blocking_threshold_us = _KERNEL_MS * 500
    return {
        "call_us": call_us,
        "blocks": call_us > blocking_threshold_us,
        "slowest_other_launch_us": launch_future.result(),
        "holds_up_launches": launch_future.result() > blocking_threshold_us,
    }


def main() -> None:
    driver.initialize_context()
    kernels.launch_spin(0, 0)
    handle = driver.create_handle(PAGE_BYTES)
    primary_address, alias_address = (
        driver.reserve_address(PAGE_BYTES),
        driver.reserve_address(PAGE_BYTES),
    )
    # In the order of a page's lifecycle. No kernel accesses the page.
    calls: dict[str, Callable[[], object]] = {
        "no call": lambda: None,
        "cuMemCreate": lambda: driver.create_handle(PAGE_BYTES),
        "cuMemMap": lambda: driver.map_handle(primary_address, PAGE_BYTES, handle),
        "cuMemSetAccess": lambda: driver.set_access(primary_address, PAGE_BYTES),
        "cuMemMap of an alias": lambda: driver.map_handle(alias_address, PAGE_BYTES, handle),
        "cuMemSetAccess of an alias": lambda: driver.set_access(alias_address, PAGE_BYTES),
        "cuMemUnmap of an alias": lambda: driver.unmap_range(alias_address, PAGE_BYTES),
        "cuMemUnmap": lambda: driver.unmap_range(primary_address, PAGE_BYTES),
        "cuMemRelease": lambda: driver.release_handle(handle),
    }
    for name, action in calls.items():
        note(name, _measure_during_long_kernel(action))
