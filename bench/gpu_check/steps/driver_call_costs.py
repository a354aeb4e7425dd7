"""What does each memory call cost, by handle size and flags? Medians, in microseconds."""

from collections.abc import Callable, Iterable
from statistics import median

from bench.gpu_check import driver
from bench.gpu_check.driver import MIB, measure_us
from bench.gpu_check.step import note

LIMIT_S = 25

_HANDLE_COUNT = 16
_FLAGS = {
    "plain": (driver.DEVICE, False, False),
    "export": (driver.DEVICE, True, False),
    "rdma": (driver.DEVICE, False, True),
    "export and rdma": (driver.DEVICE, True, True),
    "host": (driver.HOST_NUMA, False, False),
}


def _measure_median_us(
    action: Callable[[int], object], items: Iterable[int] = range(_HANDLE_COUNT)
) -> float:
    return round(median(measure_us(action, item) for item in items), 1)


def _measure_page_costs(size: int, location: int, export: bool, rdma: bool) -> dict[str, float]:
    handles: list[int] = []
    primary_address, alias_address = (
        driver.reserve_address(size * _HANDLE_COUNT) for _ in range(2)
    )
    return {
        "create": _measure_median_us(
            lambda _: handles.append(driver.create_handle(size, location, export=export, rdma=rdma))
        ),
        "map": _measure_median_us(
            lambda i: driver.map_handle(primary_address + i * size, size, handles[i])
        ),
        "set_access": _measure_median_us(
            lambda i: driver.set_access(primary_address + i * size, size)
        ),
        "map_alias": _measure_median_us(
            lambda i: driver.map_handle(alias_address + i * size, size, handles[i])
        ),
        "set_access_in_one_call": round(
            measure_us(driver.set_access, alias_address, size * _HANDLE_COUNT) / _HANDLE_COUNT, 1
        ),
        "unmap_alias": _measure_median_us(
            lambda i: driver.unmap_range(alias_address + i * size, size)
        ),
        "unmap": _measure_median_us(lambda i: driver.unmap_range(primary_address + i * size, size)),
        "release": _measure_median_us(driver.release_handle, handles),
    }


def _measure_segment_costs(size: int) -> dict[str, float]:
    pointers: list[int] = []
    return {
        "alloc": _measure_median_us(
            lambda _: pointers.append(driver.call_for_result("cuMemAlloc_v2", size))
        ),
        "free": _measure_median_us(lambda pointer: driver.call("cuMemFree_v2", pointer), pointers),
    }


def main() -> None:
    driver.initialize_context()
    note(
        "ctypes overhead",
        _measure_median_us(lambda _: driver.call_for_result("cuDriverGetVersion")),
    )
    for size_mib in (2, 8, 32, 128):
        note(f"{size_mib} MiB, cuMemAlloc", _measure_segment_costs(size_mib * MIB))
        for name, flags in _FLAGS.items():
            try:
                note(f"{size_mib} MiB, {name}", _measure_page_costs(size_mib * MIB, *flags))
            except driver.DriverError as error:
                if name == "plain":
                    raise
                note(f"{size_mib} MiB, {name}", str(error))
