"""`snugfit replay`, on small traces with known results."""

import gzip
import json
import os
import pickle
from pathlib import Path

import pytest

from snugfit._errors import SnugfitError
from snugfit.cli import snapshot

MIB = 1 << 20
TESTS_DIRECTORY = Path(__file__).resolve().parents[1]

# PyTorch's default allocator cannot use its cached 100 MiB segment for the 120 MiB request.
GROWING_ROWS = [
    f"alloc,1,{100 * MIB},0",
    "free,1",
    "step",
    f"alloc,2,{120 * MIB},0",
    "free,2",
    "step",
]


@pytest.fixture
def write_trace(tmp_path):
    def write(*rows, name="trace.csv"):
        text = "\n".join(["op,id,bytes,stream,device,pool", *rows]).encode()
        path = tmp_path / name
        path.write_bytes(gzip.compress(text) if name.endswith(".gz") else text)
        return path

    return write


@pytest.fixture
def replay(snugfit_cli):
    def run(*arguments, **options):
        process = snugfit_cli("replay", "--json", *arguments, **options)
        return [json.loads(line) for line in process.stdout.splitlines()]

    return run


def test_reports_counters_for_each_allocator(replay, write_trace):
    path = write_trace(*GROWING_ROWS, name='a "b" é.csv.gz')
    snugfit, torch, expandable = rows = replay("--fit", path)
    assert [row["allocator"] for row in rows] == ["snugfit", "torch", "torch-expandable"]
    for row in rows:
        assert (row["trace"], row["finished"]) == (str(path), True)
        assert (row["peak_live_bytes"], row["host_waits"]) == (120 * MIB, 0)
        assert (row["allocations"], row["second_half_allocations"]) == (2, 1)
        assert isinstance(row["ns_per_pair"], float)
    assert (torch["peak_held_bytes"], torch["fit_bytes"]) == (220 * MIB, 120 * MIB)
    assert (torch["memory_calls"], torch["driver_ms"]) == (2, 0.2)
    assert (torch["second_half_memory_calls"], torch["second_half_driver_ms"]) == (1, 0.1)
    assert expandable["peak_held_bytes"] == 120 * MIB
    assert 120 * MIB <= snugfit["fit_bytes"] <= snugfit["peak_held_bytes"] < 220 * MIB


def test_only_the_preload_rules_reuse_memory_across_streams(replay, write_trace):
    rows = []
    for stream in range(1, 5):
        rows += [f"alloc,{stream},{400 * MIB},{stream}", f"free,{stream}", "step"]
        rows += [f"alloc,9,{4 * MIB},0", "free,9", "step"] * 50
    arguments = "--allocator", "snugfit", write_trace(*rows)
    (preload,), (plugin,) = replay(*arguments), replay("--plugin-mode", *arguments)
    assert preload["peak_held_bytes"] < 1600 * MIB <= plugin["peak_held_bytes"]


def test_small_capacity_causes_host_waits_then_oom(replay, write_trace):
    (constrained,) = replay(
        "--allocator", "torch", "--capacity", "150MiB", write_trace(*GROWING_ROWS)
    )
    assert (constrained["finished"], constrained["host_waits"]) == (True, 1)
    for row in replay("--capacity", "118MiB", write_trace(*GROWING_ROWS)):
        assert (row["finished"], row["allocations"], row["ns_per_pair"]) == (False, 1, None)


def test_spilled_run_reports_no_waste(snugfit_cli, write_trace):
    arguments = [
        "replay",
        "--allocator",
        "snugfit",
        "--capacity",
        "100M",
        write_trace(*GROWING_ROWS),
    ]
    row = snugfit_cli(*arguments, env={"SNUGFIT_CONF": "spill:20M"}).stdout.splitlines()[-1]
    assert row.split()[:3] == ["snugfit", "100", "spilled"]


def test_alloc_conf_applies_to_torch_allocator(replay, write_trace):
    path = write_trace(f"alloc,1,{400 * MIB},0", "free,1", f"alloc,2,{130 * MIB},0")
    arguments = ["--allocator", "torch", "--allocator", "torch-expandable", path]
    rows = replay(*arguments, env={"PYTORCH_CUDA_ALLOC_CONF": "max_split_size_mb:128"})
    assert [row["peak_held_bytes"] for row in rows] == [530 * MIB, 400 * MIB]


@pytest.mark.parametrize(("middle_rows", "block_count"), [([], 2), (["step"], 1)])
def test_record_stream_defers_reuse_until_step_ends(replay, write_trace, middle_rows, block_count):
    rows = [f"alloc,1,{64 * MIB},0", "record_stream,1,,1", "free,1", *middle_rows]
    snugfit, torch, _ = replay(write_trace(*rows, f"alloc,2,{64 * MIB},0"))
    assert snugfit["peak_held_bytes"] // (64 * MIB) == block_count
    assert torch["peak_held_bytes"] == block_count * 64 * MIB


def test_pool_is_private_until_released(replay, write_trace):
    pooled = ["pool_begin,,,,0,1", f"alloc,1,{64 * MIB},0,0,1", "free,1", "pool_end,,,,0,1"]
    later_rows = ["empty_cache", f"alloc,2,{64 * MIB},0"]
    retained = write_trace(*pooled, *later_rows, name="kept.csv")
    released = write_trace(*pooled, "pool_release,,,,0,1", *later_rows, name="released.csv")
    rows = replay("--allocator", "torch", retained, released)
    assert [row["peak_held_bytes"] for row in rows] == [128 * MIB, 64 * MIB]


def test_replays_every_op_of_version_one(replay):
    sample = TESTS_DIRECTORY / "torch_plugin/trace/version1.csv"
    rows = replay("--allocator", "torch", "--allocator", "torch-expandable", sample)
    assert [(row["finished"], row["allocations"]) for row in rows] == [(True, 6)] * 2


def test_allocator_error_exits_with_status_1(snugfit_cli, write_trace):
    # PyTorch refuses to reopen a pool that was released while it still had a live block.
    begin, end = "pool_begin,,,,0,1", "pool_end,,,,0,1"
    path = write_trace(begin, "alloc,1,8,0,0,1", end, "pool_release,,,,0,1", begin)
    process = snugfit_cli("replay", "--allocator", "torch", path, expected_status=1)
    assert f"{path}: torch on a 81920 MiB device failed after 1 allocations" in process.stderr


def test_invalid_trace_does_not_suppress_other_results(snugfit_cli, write_trace, tmp_path):
    invalid_trace, valid_trace = (
        write_trace("alloc,1,8,0", "free,2", name="bad.csv"),
        write_trace(*GROWING_ROWS, name="$_$.csv"),
    )
    plot_path = tmp_path / "memory.svg"
    process = snugfit_cli(
        "replay",
        "--allocator",
        "torch",
        "--plot",
        plot_path,
        invalid_trace,
        valid_trace,
        expected_status=2,
    )
    assert f"{invalid_trace}:3: block 2 is not live" in process.stderr
    assert process.stdout.startswith("Simulated")
    assert process.stdout.splitlines()[-1].split()[:5] == ["torch", "220", "100", "0.2", "0"]
    assert "peak 220.00 MiB" in plot_path.read_text()


def test_invalid_plot_path_is_rejected_before_replay(snugfit_cli, write_trace, tmp_path):
    process = snugfit_cli(
        "replay",
        "--plot",
        tmp_path / "absent" / "a.png",
        write_trace(*GROWING_ROWS),
        expected_status=2,
    )
    assert "cannot plot to" in process.stderr
    assert not process.stdout


def make_history_entry(action, address, size, time):
    return {"action": action, "addr": address, "size": size, "stream": 0, "time_us": time}


def test_snapshot_conversion_allocates_preexisting_blocks_first(tmp_path):
    def make_block(requested, state="active_allocated"):
        return {"size": 512, "requested_size": requested, "state": state}

    blocks = [make_block(11), make_block(22, "inactive"), make_block(33)]
    history = [
        make_history_entry("alloc", 1024, 33, time=1),
        make_history_entry("free_requested", 512, 22, time=2),
        make_history_entry("free_completed", 512, 22, time=4),
    ]
    content = {
        "segments": [{"device": 1, "address": 0, "stream": 7, "blocks": blocks}],
        "device_traces": [[], history],
        "external_annotations": [{"name": "Optimizer.step#SGD.step", "stage": "END", "time_us": 3}],
    }
    (tmp_path / "in").write_bytes(pickle.dumps(content))
    snapshot.convert_to_trace(tmp_path / "in", tmp_path / "out")
    rows = (tmp_path / "out").read_text().splitlines()[1:]
    assert rows == ["alloc,0,11,7,1", "alloc,1,22,0,1", "alloc,2,33,0,1", "free,1", "step"]


@pytest.mark.parametrize(
    ("content", "expected_message"),
    [
        (pickle.dumps([1, 2]), "not what torch.cuda.memory"),
        (pickle.dumps({"segments": [], "device_traces": [[]]}), "no history"),
        (
            pickle.dumps({"device_traces": [[make_history_entry("alloc", 0, "8\nstep", 0)]]}),
            "not what torch",
        ),
        (pickle.dumps({"segments": list(range(99))})[:-9], "truncated"),
        (b"\x80\x04Nr\xff\xff\xff\x7f.", "corrupt"),  # Requests a memo of two billion entries.
    ],
)
def test_invalid_snapshot_is_rejected(tmp_path, content, expected_message):
    (tmp_path / "in").write_bytes(content)
    with pytest.raises(SnugfitError, match=expected_message):
        snapshot.convert_to_trace(tmp_path / "in", tmp_path / "out")


def test_snapshot_loading_executes_no_code(snugfit_cli, tmp_path):
    class CreatesDirectory:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "made"),)

    (tmp_path / "in.pickle").write_bytes(pickle.dumps({"segments": CreatesDirectory()}))
    process = snugfit_cli("replay", tmp_path / "in.pickle", expected_status=2)
    assert "references the Python object 'posix.mkdir'" in process.stderr
    assert not (tmp_path / "made").exists()


# Batch sizes vary, so that the allocator splits, merges and adds segments.
SNAPSHOT_SCRIPT = """
import json, os, torch

torch.cuda.memory._record_memory_history(context=None)
layers = [torch.nn.Linear(1024, 1024, device="cuda") for _ in range(4)]
model = torch.nn.Sequential(*layers)
optimizer = torch.optim.AdamW(model.parameters())
for batch_size in 100, 3000, 700, 9000, 5000, 20000, 40:
    model(torch.ones(batch_size, 1024, device="cuda")).square().mean().backward()
    optimizer.step()
torch.cuda.memory._dump_snapshot(os.environ["SNAPSHOT_PATH"])
stats = torch.cuda.memory_stats()
print(json.dumps([stats["requested_bytes.all.peak"], stats["reserved_bytes.all.peak"]]))
"""


@pytest.mark.parametrize(
    ("allocator", "setting"), [("torch", ""), ("torch-expandable", "expandable_segments:True")]
)
def test_snapshot_replay_matches_pytorch_statistics(simulate, replay, tmp_path, allocator, setting):
    path = tmp_path / "snapshot.pickle"
    env = {"SNAPSHOT_PATH": str(path), "PYTORCH_CUDA_ALLOC_CONF": setting}
    live_bytes, reserved_bytes = simulate(SNAPSHOT_SCRIPT, "--allocator", "torch", env=env).json
    (row,) = replay("--allocator", allocator, "--fit", path)
    assert (row["peak_live_bytes"], row["peak_held_bytes"]) == (live_bytes, reserved_bytes)
    assert live_bytes < row["fit_bytes"] <= reserved_bytes
    for capacity, is_finished in (row["fit_bytes"], True), (row["fit_bytes"] - 2 * MIB, False):
        (limited,) = replay("--allocator", allocator, "--capacity", f"{capacity // MIB}MiB", path)
        assert limited["finished"] == is_finished
