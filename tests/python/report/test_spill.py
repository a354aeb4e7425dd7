"""Spilling under PyTorch. tests/allocator/report/spill_test.cpp tests each rule separately."""

import re

from gpu_steps import MIB, allocate_mib, fragment_then_allocate, try_allocate, wait_until
from test_oom_scenarios import finishes_without_oom, train_transformer

import snugfit

SPILL_WARNING = ["snugfit: warning: GPU 0 is full, so tensors are spilling to host memory."]


def allocate_beyond_capacity():
    import torch

    pattern = torch.randint(256, (41 * MIB,), dtype=torch.uint8)
    parts = [pattern[index : index + 40 * MIB] for index in range(8)]
    retained = [part.cuda() for part in parts]
    assert all(torch.equal(copy.cpu(), part) for copy, part in zip(retained, parts, strict=True))
    peak_report = snugfit.report()
    del retained[:-1]
    wait_until(lambda: snugfit.report()["spill"]["held_bytes"] <= 40 * MIB)
    assert torch.equal(retained[0].cpu(), parts[-1])
    return peak_report, snugfit.report()


def test_spilled_data_is_preserved_and_reported(run_on_gpu):
    options = {
        "capacity_mib": 256,
        "conf": "spill:64M,idle_release:50ms",
        "expected_output": SPILL_WARNING,
    }
    peak_report, final_report = run_on_gpu(allocate_beyond_capacity, **options)
    assert peak_report["spill"] == dict.fromkeys(peak_report["spill"], 64 * MIB)
    assert sum(peak_report["ledger"].values()) == peak_report["ledger"]["requested"] == 256 * MIB
    assert final_report["spill"]["live_bytes"] == 40 * MIB
    assert "Spilled: 40.00 MiB of live tensors is in host memory" in final_report["text"]


def measure_training_peak_mib():
    import torch

    train_transformer()
    return torch.cuda.max_memory_allocated() // MIB


def test_training_finishes_on_four_fifths_of_its_peak(run_on_gpu):
    peak_mib = run_on_gpu(measure_training_peak_mib, capacity_mib=8192)
    capacity_mib = peak_mib * 2 // 5 * 2
    assert not run_on_gpu(finishes_without_oom, train_transformer, capacity_mib=capacity_mib)
    conf = f"spill:{peak_mib - capacity_mib + 64}M"
    assert run_on_gpu(
        finishes_without_oom,
        train_transformer,
        capacity_mib=capacity_mib,
        conf=conf,
        expected_output=SPILL_WARNING,
    )


def test_advised_spill_setting_serves_the_request(run_on_gpu):
    job = (fragment_then_allocate, 700, 200, 401)
    setting = re.search(
        r"satisfied .*SNUGFIT_CONF=(\S+)", run_on_gpu(*job, capacity_mib=1024)["text"]
    )[1]
    assert run_on_gpu(*job, capacity_mib=1024, conf=setting, expected_output=SPILL_WARNING) is None


def spill_twice():
    retained = allocate_mib(1100)
    return try_allocate(100), retained.numel()


def test_oom_beyond_spill_limit_reports_required_bytes(run_on_gpu):
    report, _ = run_on_gpu(
        spill_twice, capacity_mib=1024, conf="spill:100M", expected_output=SPILL_WARNING
    )
    assert report["spill_would_survive_bytes"] == 176 * MIB


def test_spill_with_segments_logs_an_error(run_on_gpu):
    error = "snugfit: error: spill is set, but nothing on GPU 0 can spill: it needs expandable_"
    conf = "spill:1G,expandable_segments:False"
    report = run_on_gpu(
        fragment_then_allocate, 900, 0, 300, capacity_mib=1024, conf=conf, expected_output=[error]
    )
    assert "spill is set, but it needs expandable_segments:True" in report["advice"][-1]
