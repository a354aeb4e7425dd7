"""The scenarios of docs/troubleshooting.md, and OOM errors from public bug reports."""

import ctypes
import pickle
import re
import time
import warnings
from pathlib import Path

import pytest
from gpu_steps import (
    MIB,
    allocate_mib,
    fragment_then_allocate,
    inject_driver_error,
    load_simulator,
    try_allocate,
    wait_until,
)

import snugfit

# Sizes in MiB: capacity, other processes, live, cached, request. The reports do not say who used
# the memory outside PyTorch, so it is assigned to another process. None: the request succeeds.
PUBLIC_OOM_CASES = [
    (6144, 1730, 4362, 50, 20, None),
    (5938, 3720, 2108, 50, 20, None),
    (5938, 1762, 3624, 440, 128, None),
    (32224, 316, 9296, 9574, 23326, "does_not_fit"),
    (6144, 788, 3000, 2354, 1740, None),
    (22190, 352, 21830, 0, 518, "does_not_fit"),
    (81254, 1328, 59924, 310, 1054218, "request_too_large"),
    (12052, 2378, 8826, 122, 1536, "other_processes"),
    (32480, 1084, 24144, 5632, 1750, None),
    (6144, 1392, 4218, 368, 896, "other_processes"),
    (11018, 888, 7444, 2232, 454, None),
    (4096, 490, 3348, 256, 20, None),
    (8192, 2678, 5140, 162, 828, "other_processes"),
]


@pytest.mark.parametrize("case", PUBLIC_OOM_CASES, ids=str)
def test_public_oom_case(run_on_gpu, case):
    capacity_mib, others_mib, *sizes_mib, expected_verdict = case
    report = run_on_gpu(
        fragment_then_allocate, *sizes_mib, capacity_mib=capacity_mib, others_mib=others_mib
    )
    assert (report["verdict"] if report else None) == expected_verdict


def allocate_until_oom():
    retained = []
    while (report := try_allocate(20)) is None:
        retained.append(allocate_mib(20))
    return report


def test_ledger_accounts_for_memory_outside_allocator(run_on_gpu):
    device_options = {"capacity_mib": 6144, "others_mib": 1400, "context_mib": 330}
    assert run_on_gpu(fragment_then_allocate, 4362, 50, 20, **device_options) is None
    report = run_on_gpu(allocate_until_oom, **device_options)
    assert report["verdict"] == "other_processes"
    ledger = report["ledger"]
    assert (ledger["other_processes"], ledger["this_process"]) == (1400 * MIB, 330 * MIB)
    assert ledger["unknown"] == 0
    assert "PID 4200000 (simulated-neighbour) 1.37 GiB" in report["text"]
    assert "220 x 20.00 MiB" in report["text"]


def move_model_to_device(device, last_device_others_mib=0, has_nvml=True):
    import torch

    if last_device_others_mib:
        load_simulator().snugfit_sim_set_others_bytes(
            1, ctypes.c_uint64(last_device_others_mib * MIB)
        )
    if not has_nvml:
        inject_driver_error("nvmlInit", error=9)
        warnings.filterwarnings("ignore", "Can't initialize NVML")  # PyTorch's warning.
    with pytest.raises(RuntimeError, match="out of memory") as caught:
        torch.nn.Linear(64, 64).to(device)
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)
    return str(caught.value), snugfit.last_oom()


def test_context_creation_oom_gets_report(run_on_gpu):
    message, report = run_on_gpu(
        move_model_to_device, "cuda", capacity_mib=6144, others_mib=6000, context_mib=300
    )
    assert message.endswith(report["text"])
    assert (report["verdict"], report["shortfall_is_estimate"]) == ("other_processes", True)
    assert "no memory for a CUDA context" in message
    assert "PID 4200000 (simulated-neighbour) 5.86 GiB" in message
    assert sum(report["ledger"].values()) == 6144 * MIB


def test_summary_counts_context_creation_oom(simulate):
    script = "import torch; torch.empty(1, device='cuda')"
    env = {"SNUGFIT_SIM_CONTEXT_BYTES": str(300 * MIB)}
    process = simulate(
        script, "--held-by-others", "4.9G", capacity="5G", env=env, expected_status=1
    )
    assert "1 request ran out of memory" in process.stderr


def test_memory_is_reported_as_unknown_without_nvml(run_on_gpu):
    _, report = run_on_gpu(
        move_model_to_device, "cuda", 0, False, capacity_mib=6144, others_mib=6000, context_mib=300
    )
    assert (report["verdict"], report["ledger"]["unknown"]) == ("other_processes", 6144 * MIB)


def test_context_creation_oom_reports_the_full_device(run_on_gpu):
    _, report = run_on_gpu(
        move_model_to_device, "cuda:1", 6000, capacity_mib=6144, context_mib=300, gpu_count=2
    )
    assert (report["device"], report["verdict"]) == (1, "other_processes")


def pin_host_memory():
    import torch

    allocate_mib(1)
    inject_driver_error("cudaHostAlloc")
    with pytest.raises(torch.AcceleratorError) as caught:
        torch.empty(MIB, pin_memory=True)
    return str(caught.value)


def test_pinned_host_oom_is_reported_as_driver_refused(run_on_gpu):
    message = run_on_gpu(pin_host_memory, capacity_mib=6144, others_mib=1000, gpu_count=2)
    assert message.startswith("CUDA error: out of memory")
    assert "Verdict: driver_refused" in message
    assert "pinned host memory" in message


def test_contention_is_distinguished_from_fragmentation(run_on_gpu):
    contended_report = run_on_gpu(
        fragment_then_allocate, 2108, 50, 256, capacity_mib=5938, others_mib=3720
    )
    assert contended_report["verdict"] == "other_processes"
    assert "expandable_segments" not in contended_report["text"]

    fragmented_job = (fragment_then_allocate, 3624, 440, 128)
    assert run_on_gpu(*fragmented_job, capacity_mib=5938, others_mib=1762) is None


def fragment_one_segment(request_mib):
    allocate_mib(4064)
    return fragment_then_allocate(3624, 440, request_mib)


def test_segment_fragmentation_advises_expandable_segments(run_on_gpu):
    report = run_on_gpu(
        fragment_one_segment, 128, capacity_mib=4176, conf="expandable_segments:False"
    )
    assert report["verdict"] == "fragmentation"
    assert "440.0 in split segments" in report["text"]
    assert "SNUGFIT_CONF=expandable_segments:True" in report["advice"][0]
    assert (
        run_on_gpu(fragment_one_segment, 128, capacity_mib=4176, conf="expandable_segments:True")
        is None
    )


def train_with_memory_spike(keeps_training):
    import torch
    from torch import nn

    with torch.device("cuda"):
        model = nn.Sequential(nn.Linear(2048, 2048), nn.ReLU(), nn.Linear(2048, 2048))
        metric = nn.Sequential(nn.Conv2d(3, 64, 3, padding=1), nn.ReLU(), nn.Conv2d(64, 64, 3))
    optimizer = torch.optim.Adam(model.parameters())
    scores = []

    def train_step():
        model(torch.empty(512, 2048, device="cuda")).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    for _ in range(3):
        train_step()
    initial_bytes = torch.cuda.memory_reserved()
    with torch.no_grad():
        scores.append(metric(torch.empty(48, 3, 224, 224, device="cuda")).mean())
    assert torch.cuda.max_memory_reserved() - initial_bytes > 1100 * MIB

    def is_spike_released():
        return load_simulator().snugfit_sim_held_bytes(0) <= initial_bytes + 64 * MIB

    wait_until(is_spike_released, train_step) if keeps_training else wait_until(is_spike_released)
    return torch.cuda.memory_stats()["num_sync_all_streams"]


@pytest.mark.parametrize("keeps_training", [False, True])
def test_idle_release_returns_spike_without_host_wait(run_on_gpu, keeps_training):
    assert (
        run_on_gpu(
            train_with_memory_spike, keeps_training, capacity_mib=8192, conf="idle_release:200ms"
        )
        == 0
    )


def capture_across_idle_period():
    import torch

    graph = torch.cuda.CUDAGraph()
    spike = allocate_mib(500).zero_()
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()
        del spike
        allocate_mib(100).zero_()
        time.sleep(0.2)  # Many idle_release periods.
        reserved_during_capture = torch.cuda.memory_reserved()
        graph.capture_end()
    torch.cuda.synchronize()
    time.sleep(0.2)
    reserved_after_capture = torch.cuda.memory_reserved()  # The graph may reference `spike`.
    graph.replay()
    torch.cuda.synchronize()
    del graph
    wait_until(lambda: torch.cuda.memory_reserved() < 200 * MIB)
    return min(reserved_during_capture, reserved_after_capture)


def test_idle_release_waits_until_graph_is_deleted(run_on_gpu):
    assert (
        run_on_gpu(capture_across_idle_period, capacity_mib=1024, conf="idle_release:10ms")
        >= 600 * MIB
    )


def train_transformer():
    from bench.gpu_check.model import Trainer

    list(Trainer(layer_count=2, width=512).train(8, [100, 400, 250, 512, 300]))


def finishes_without_oom(job):
    import torch

    try:
        job()
    except torch.OutOfMemoryError:
        return False
    return True


def test_minimum_capacity_estimate_is_sufficient_and_tight(simulate, run_on_gpu):
    test_directory = Path(__file__).parent
    script = f"""
        import sys
        sys.path += {[str(test_directory), str(test_directory.parents[2])]}
        import test_oom_scenarios
        test_oom_scenarios.train_transformer()
    """
    summary = simulate(
        script, capacity="80G", env={"SNUGFIT_SIM_CONTEXT_BYTES": str(300 * MIB)}
    ).stderr
    assert re.search(r"peak live [\d.]+ GiB, peak reserved [\d.]+ GiB", summary)
    assert re.search("excludes the CUDA context, cuDNN workspaces, .* tensor values", summary)
    capacity_mib = int(
        re.search(r"minimum GPU memory: (\d+) MiB, of which 300 MiB is outside", summary)[1]
    )
    limit_setting = re.search(r"SNUGFIT_CONF=(\S+)", summary)[1]

    job = (finishes_without_oom, train_transformer)
    assert run_on_gpu(*job, capacity_mib=capacity_mib, context_mib=300)
    assert run_on_gpu(*job, capacity_mib=81920, conf=limit_setting)
    assert not run_on_gpu(*job, capacity_mib=capacity_mib - 128, context_mib=300)
