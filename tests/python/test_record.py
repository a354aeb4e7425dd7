"""`snugfit run --record`, with real PyTorch on the simulator."""

import csv
import gzip
import json
import signal

import pytest

import snugfit
from snugfit import recording
from snugfit._errors import SnugfitError


def read_rows(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        assert file.readline() == "# snugfit trace 1\n"
        return list(csv.DictReader(file))


def read_allocation_sizes(path):
    return [int(row["bytes"]) for row in read_rows(path) if row["op"] == "alloc"]


TRAINING_SCRIPT = """
    import json, torch, snugfit

    def allocate_bytes(size):
        return torch.empty(size, dtype=torch.uint8, device="cuda")

    side_stream = torch.cuda.Stream()
    with torch.cuda.stream(side_stream):
        block = allocate_bytes(1001)
    block.record_stream(torch.cuda.current_stream())
    del block
    torch.cuda.caching_allocator_delete(torch.cuda.caching_allocator_alloc(1002))
    allocate_bytes(0)
    snugfit.mark_step()
    snugfit.mark_step()
    torch.cuda.empty_cache()

    model = torch.nn.Linear(256, 256, device="cuda")
    optimizer = torch.optim.AdamW(model.parameters())
    for batch in (8, 64, 16):
        model(torch.ones(batch, 256, device="cuda")).sum().backward()
        optimizer.step()
    stats = torch.accelerator.memory_stats()
    print(json.dumps([torch.cuda.get_allocator_backend(), stats["requested_bytes.all.peak"]]))
"""


@pytest.mark.parametrize(("allocator", "backend"), [("snugfit", "snugfit"), ("torch", "native")])
def test_records_with_either_allocator(simulate, snugfit_cli, tmp_path, allocator, backend):
    path = tmp_path / "run.csv.gz"
    actual_backend, peak_bytes = simulate(
        TRAINING_SCRIPT, "--allocator", allocator, "--record", path
    ).json
    assert actual_backend == backend
    assert list(tmp_path.iterdir()) == [path]
    rows = read_rows(path)
    assert [",".join(row.values()).rstrip(",") for row in rows[:7]] == [
        "alloc,1,1001,1,0",
        "record_stream,1,,0,0",
        "free,1",
        "alloc,2,1002,0,0",
        "free,2",
        "step",
        "empty_cache",
    ]
    assert [row["op"] for row in rows].count("step") == 4
    for line in snugfit_cli("replay", "--json", path).stdout.splitlines():
        result = json.loads(line)
        assert (result["finished"], result["peak_live_bytes"]) == (True, peak_bytes)


POOLS_SCRIPT = """
    import torch

    def allocate_bytes(size):
        return torch.empty(size, dtype=torch.uint8, device="cuda")

    shared = allocate_bytes(30 << 20)
    shared.record_stream(torch.cuda.Stream())
    del shared
    assert torch.cuda.memory_stats()["active_bytes.all.current"] == 30 << 20

    pool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(pool):
        pooled = allocate_bytes(1001)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = allocate_bytes(1002).zero_()
    plain = allocate_bytes(1003)

    state = torch._C._cuda_getCheckpointState(0, graph.pool())
    del captured
    torch._C._cuda_setCheckpointPoolState(0, state, [], [])
    del graph
    print(torch.cuda.max_memory_reserved())
"""


def test_records_pools_and_captures(simulate, snugfit_cli, tmp_path):
    path = tmp_path / "run.csv"
    reserved_bytes = simulate(POOLS_SCRIPT, "--allocator", "torch", "--record", path).json
    rows = read_rows(path)

    def get_pool_rows(pool):
        return [row["bytes"] or row["op"] for row in rows if row["pool"] == pool]

    assert get_pool_rows("1")[:5] == [
        "pool_create",
        "pool_begin",
        "1001",
        "pool_end",
        "pool_release",
    ]
    capture = ["pool_begin", "capture_begin", "1002", "pool_end"]
    restore = ["pool_begin", "1002", "pool_end", "pool_release"]
    assert get_pool_rows("2") == [*capture, *restore, "pool_release"]
    assert "1003" in get_pool_rows("")
    replayed = snugfit_cli("replay", "--json", "--allocator", "torch", path).json
    assert replayed["peak_held_bytes"] == reserved_bytes


MULTIPROCESS_SCRIPT = """
    import os, signal, torch

    def allocate(size):
        return torch.empty(size, dtype=torch.uint8, device="cuda")

    def run_in_child(function):
        if os.fork() == 0:
            function()
            os._exit(0)
        assert os.wait()[1] == 0

    def allocate_as_rank(rank):
        os.environ["RANK"] = str(rank)
        allocate(100 + rank)

    run_in_child(lambda: None)
    run_in_child(lambda: allocate_as_rank(1))
    os.environ["RANK"] = "0"
    live_tensors = [allocate(100)]
    for _ in range(20_000):
        allocate(7)
    run_in_child(live_tensors.clear)
    os.kill(os.getpid(), signal.SIGKILL)
"""


def test_each_process_writes_its_own_trace_even_if_killed(simulate, tmp_path):
    path = tmp_path / "run.csv"
    simulate(
        MULTIPROCESS_SCRIPT,
        "--allocator",
        "torch",
        "--record",
        path,
        expected_status=-signal.SIGKILL,
    )
    assert sorted(file.name for file in tmp_path.iterdir()) == ["run.csv", "run.rank1.csv"]
    assert read_allocation_sizes(tmp_path / "run.rank1.csv") == [101]
    assert read_allocation_sizes(path) == [100] + [7] * 20_000
    assert "free,1," not in path.read_text()


@pytest.mark.parametrize("name", ["absent/run.csv", "."])
def test_unwritable_path_fails_before_running_command(snugfit_cli, tmp_path, name):
    process = snugfit_cli(
        "run", "--record", tmp_path / name, "touch", tmp_path / "ran", expected_status=2
    )
    assert "cannot record to" in process.stderr
    assert not list(tmp_path.iterdir())


def test_empty_recording_does_not_overwrite_existing_file(snugfit_cli, tmp_path):
    path = tmp_path / "run.csv"
    path.write_text("existing content")
    assert "nothing was recorded" in snugfit_cli("run", "--record", path, "true").stderr
    assert (list(tmp_path.iterdir()), path.read_text()) == ([path], "existing content")


def test_recording_rejects_concurrent_run_and_ignores_stale_spool_files(tmp_path):
    path = tmp_path / "run.csv"
    (tmp_path / "run.csv.recording").mkdir()
    (tmp_path / "run.csv.recording" / "-1_1_1.csv").write_text("stale spool file")
    recording.prepare_recording(path)
    with pytest.raises(SnugfitError, match="another run is recording"):
        recording.prepare_recording(path)
    recording.finish_recording(path)
    assert [file.read_text() for file in tmp_path.rglob("*.csv")] == ["stale spool file"]
    assert not path.exists()


def test_mark_step_without_recording_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    snugfit.mark_step()
    assert not list(tmp_path.iterdir())
