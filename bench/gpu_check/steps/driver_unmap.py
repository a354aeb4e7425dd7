"""May one cuMemUnmap cover many mappings, and is that faster?"""

from bench.gpu_check import driver
from bench.gpu_check.driver import PAGE_BYTES
from bench.gpu_check.step import note

LIMIT_S = 10

_PAGE_COUNT = 128


def main() -> None:
    driver.initialize_context()
    handles = [driver.create_handle(PAGE_BYTES) for _ in range(_PAGE_COUNT)]
    per_page_address, single_call_address, gapped_address = (
        driver.map_contiguous(handles) for _ in range(3)
    )
    call_times = (
        driver.measure_us(driver.unmap_range, per_page_address + i * PAGE_BYTES, PAGE_BYTES)
        for i in range(_PAGE_COUNT)
    )
    note(f"{_PAGE_COUNT} calls, us", round(sum(call_times)))

    results: list[str] = []
    total_bytes = _PAGE_COUNT * PAGE_BYTES
    note(
        "one call, us",
        driver.measure_us(
            lambda: results.append(driver.try_call("cuMemUnmap", single_call_address, total_bytes))
        ),
    )
    note("one call", results[0])
    # Map each page again: CUDA_SUCCESS alone does not show that every mapping was removed.
    unmapped_count = sum(
        driver.try_call("cuMemMap", single_call_address + i * PAGE_BYTES, PAGE_BYTES, 0, handle, 0)
        == "ok"
        for i, handle in enumerate(handles)
    )
    note(f"addresses free afterwards, of {_PAGE_COUNT}", unmapped_count)

    driver.unmap_range(gapped_address + PAGE_BYTES, PAGE_BYTES)
    note("one call across a gap", driver.try_call("cuMemUnmap", gapped_address, total_bytes))
