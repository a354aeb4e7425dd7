"""Triggers each verdict with a real OOM, and checks that its advice fixes the OOM."""

import ctypes
import re

import pytest
from gpu_steps import (
    MIB,
    allocate_mib,
    fragment_then_allocate,
    inject_driver_error,
    load_simulator,
    try_allocate,
)

import snugfit


def get_advised_setting(report, name):
    return re.search(rf"SNUGFIT_CONF=({name}:\w+)", report["text"])[1]


@pytest.mark.parametrize("size_mib", [1025, 1 << 30, 1 << 41])
def test_request_too_large(run_on_gpu, size_mib):
    assert run_on_gpu(try_allocate, size_mib, capacity_mib=1024)["verdict"] == "request_too_large"


def test_does_not_fit_and_its_shortfall_is_exact(run_on_gpu):
    job = (fragment_then_allocate, 900, 0, 300)
    report = run_on_gpu(*job, capacity_mib=1024)
    assert (report["verdict"], report["shortfall_bytes"]) == ("does_not_fit", 176 * MIB)
    assert run_on_gpu(*job, capacity_mib=1024 + 174)["shortfall_bytes"] == 2 * MIB
    assert run_on_gpu(*job, capacity_mib=1024 + 176) is None


def allocate_with_external_allocation():
    allocate_mib(1)
    external_pointer = ctypes.c_void_p()
    assert (
        load_simulator().cudaMalloc(ctypes.byref(external_pointer), ctypes.c_size_t(800 * MIB)) == 0
    )
    report = try_allocate(300)
    load_simulator().cudaFree(external_pointer)
    return report, try_allocate(300)


def test_other_libraries(run_on_gpu):
    report, retry_report = run_on_gpu(
        allocate_with_external_allocation, capacity_mib=1024, context_mib=50
    )
    assert (report["verdict"], report["ledger"]["this_process"]) == ("other_libraries", 850 * MIB)
    assert retry_report is None


def test_limit(run_on_gpu):
    job = (fragment_then_allocate, 300, 0, 300)
    report = run_on_gpu(*job, capacity_mib=1024, conf="limit:500M")
    assert (report["verdict"], report["limit_bytes"]) == ("limit", 500 * MIB)
    assert run_on_gpu(*job, capacity_mib=1024, conf=get_advised_setting(report, "limit")) is None


def raise_the_fraction_as_advised():
    import torch

    torch.cuda.set_per_process_memory_fraction(0.25)
    report = try_allocate(600)
    torch.cuda.set_per_process_memory_fraction(float(re.search(r"to (0\.\d+)", report["text"])[1]))
    return report["verdict"], try_allocate(600)


def test_limit_set_by_the_program(run_on_gpu):
    assert run_on_gpu(raise_the_fraction_as_advised, capacity_mib=1024) == ("limit", None)


def allocate_with_live_graph():
    import torch

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        allocate_mib(800).zero_()
    report = try_allocate(300)
    del graph
    return report, try_allocate(300)


def test_private_pools(run_on_gpu):
    report, retry_report = run_on_gpu(allocate_with_live_graph, capacity_mib=1024)
    assert report["verdict"] == "private_pools"
    assert report["ledger"]["private_pools"] >= 800 * MIB
    assert retry_report is None


def fail_inside_a_capture():
    import torch

    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        retained = allocate_mib(800).zero_()
        report = try_allocate(300)
    graph.replay()
    return report, retained.numel()


def test_oom_during_capture_keeps_it_valid_and_never_spills(run_on_gpu):
    report, _ = run_on_gpu(fail_inside_a_capture, capacity_mib=1024, conf="spill:1G")
    assert (report["verdict"], report["spill"]["held_bytes"]) == ("does_not_fit", 0)
    assert "graphs and memory pools never spill" in report["advice"][-1]


def keep_one_small_tensor_in_four():
    retained = [allocate_mib(0.25) for _ in range(4000)][::4]
    return try_allocate(100), len(retained)


def test_fragmentation(run_on_gpu):
    report, _ = run_on_gpu(keep_one_small_tensor_in_four, capacity_mib=1024)
    assert report["verdict"] == "fragmentation"
    assert report["ledger"]["partly_used"] >= 750 * MIB


def allocate_with_driver_error():
    allocate_mib(1)
    inject_driver_error("cuMemCreate")
    return try_allocate(300)


def test_driver_refused(run_on_gpu):
    report = run_on_gpu(allocate_with_driver_error, capacity_mib=1024)
    assert (report["verdict"], report["shortfall_bytes"]) == ("driver_refused", 0)
    assert "pill" not in report["text"]  # cuMemCreate fails for host pages too.


def catch_repeated_ooms():
    calls = ("cuEventSynchronize", "cuCtxSynchronize", "cuMemCreate", "nvmlDeviceGetMemoryInfo")
    retained = [allocate_mib(900), allocate_mib(50)][0]
    counts = []
    for _ in range(20):
        assert try_allocate(300)
        counts.append([load_simulator().snugfit_sim_calls(call.encode()) for call in calls])
    return dict(zip(calls, zip(counts[0], counts[-1], strict=True), strict=True)), retained.numel()


def test_caught_oom_does_not_print_wait_or_create_pages(run_on_gpu):
    calls, _ = run_on_gpu(catch_repeated_ooms, capacity_mib=1024)
    initial_query_count, final_query_count = calls.pop("nvmlDeviceGetMemoryInfo")
    assert initial_query_count == 1 and final_query_count < 20
    assert all(first == last for first, last in calls.values()), calls


def free_with_pending_stream():
    import torch

    retained, shared, idle = allocate_mib(100.0001), allocate_mib(64), allocate_mib(200)
    side_stream = torch.cuda.Stream()
    with torch.cuda.stream(side_stream):
        shared.zero_()
    shared.record_stream(side_stream)
    del shared, idle
    return snugfit.report(), retained.numel(), torch.cuda.memory_reserved()


def test_ledger_separates_categories_of_reserved_memory(run_on_gpu):
    report, size, reserved = run_on_gpu(
        free_with_pending_stream, capacity_mib=1024, others_mib=10, context_mib=20
    )
    ledger = report["ledger"]
    assert (ledger["requested"], ledger["rounding"]) == (size, -size % 512)
    assert ledger["waiting_on_streams"] == 64 * MIB
    assert 200 * MIB <= ledger["idle"] + ledger["partly_used"] < 2 * ledger["idle"]
    assert ledger["free"] == 994 * MIB - reserved
    assert (ledger["unknown"], sum(ledger.values())) == (0, 1024 * MIB)
