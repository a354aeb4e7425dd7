"""Is a page safe to access through several addresses, and do copies span mappings?"""

import random
from array import array

from bench.gpu_check import driver, kernels
from bench.gpu_check.driver import PAGE_BYTES
from bench.gpu_check.step import note, require, require_computed

LIMIT_S = 25

_WORDS_PER_PAGE = PAGE_BYTES // 8
_STRIPE_WORDS = 512 // 8
_LAUNCH_COUNT = 2000
_ITERATION_COUNT = 8


def _map_page_twice() -> tuple[int, int]:
    handle = driver.create_handle(PAGE_BYTES)
    return driver.map_contiguous([handle]), driver.map_contiguous([handle])


def _count_mismatches_after_reuse(word_count: int, overlap: bool, seed_offset: int = 0) -> int:
    """Successive tensors reuse the same bytes through alternating aliases, with no host wait."""
    aliases, stream = _map_page_twice(), driver.create_stream()
    counter_address = driver.call_for_result("cuMemAlloc_v2", 8)
    driver.write_bytes(counter_address, bytes(8))
    for iteration in range(_LAUNCH_COUNT):
        address, seed = aliases[iteration % 2], iteration << 32
        kernels.launch_kernel("fill", stream, address, word_count, seed, overlap=overlap)
        kernels.launch_kernel(
            "count_mismatches",
            stream,
            address,
            word_count,
            seed + seed_offset,
            counter_address,
            overlap=overlap,
        )
    return int.from_bytes(driver.read_bytes(counter_address, 8), "little")


def _count_mismatches_in_adjacent_blocks(overlap: bool) -> int:
    """One kernel updates adjacent live blocks in one page, each through its own alias."""
    aliases, stream = _map_page_twice(), driver.create_stream()
    driver.write_bytes(aliases[0], bytes(PAGE_BYTES))
    for _ in range(_LAUNCH_COUNT):
        kernels.launch_kernel(
            "add_to_stripes", stream, *aliases, _WORDS_PER_PAGE, _ITERATION_COUNT, overlap=overlap
        )
    views = [array("Q", driver.read_bytes(address, PAGE_BYTES)) for address in aliases]
    expected_sums = _LAUNCH_COUNT * _ITERATION_COUNT, 3 * _LAUNCH_COUNT * _ITERATION_COUNT
    alias_indices = (index // _STRIPE_WORDS % 2 for index in range(_WORDS_PER_PAGE))
    return sum(
        views[alias_index][index] != expected_sums[alias_index]
        for index, alias_index in enumerate(alias_indices)
    )


def _check_copies_across_mappings() -> bool:
    handles = [driver.create_handle(PAGE_BYTES) for _ in range(8)]
    driver.map_contiguous(handles)  # The primary mapping, so that the ranges below are aliases.
    source, target = (
        driver.map_contiguous(handles[::2]) + 512,
        driver.map_contiguous(handles[::-2]) + PAGE_BYTES // 2,
    )
    data = random.Random(0).randbytes(3 * PAGE_BYTES)
    driver.write_bytes(source, data)
    driver.call("cuMemcpyDtoDAsync_v2", target, source, len(data), 0)
    driver.call("cuMemsetD8Async", target + PAGE_BYTES, 7, PAGE_BYTES, 0)
    return (
        driver.read_bytes(target, len(data))
        == data[:PAGE_BYTES] + b"\7" * PAGE_BYTES + data[2 * PAGE_BYTES :]
    )


def main() -> None:
    driver.initialize_context()
    kernels.load_kernels()
    are_copies_correct = _check_copies_across_mappings()
    note("copies and fills span mappings", are_copies_correct)
    launch_modes = {"plain": False}
    if driver.get_compute_capability() >= 90:
        launch_modes["dependent"] = True
    else:
        note("dependent launches", "not run: they require sm_90")
    mismatch_counts = {}
    for name, overlap in launch_modes.items():
        # The small size stays in the L1 cache, where an alias could become stale.
        for word_count in (4096, _WORDS_PER_PAGE):
            mismatch_counts[f"reuse of {word_count * 8} bytes, {name}"] = (
                _count_mismatches_after_reuse(word_count, overlap)
            )
        mismatch_counts[f"neighbours in one kernel, {name}"] = _count_mismatches_in_adjacent_blocks(
            overlap
        )
    note("wrong words", mismatch_counts)
    require_computed(_count_mismatches_after_reuse(64, False, 1), "a planted mistake is noticed")
    require_computed(not any(mismatch_counts.values()), "no word is wrong")
    require(are_copies_correct, "copies and fills span mappings")
