"""Tests initialization between `import torch` and the first CUDA call."""

import pytest

GIB = 1 << 30
PRELUDE = """
import ctypes, json, os, torch

def allocate_bytes(size):
    return torch.empty(size, dtype=torch.uint8, device="cuda")

def get_settings():
    return torch.cuda.memory._snapshot()["allocator_settings"]
"""


def test_install_serves_torch_cuda_and_torch_accelerator(simulate):
    script = """
import snugfit
snugfit.install()
actual = {"started": torch.cuda.is_initialized(), "backend": torch.cuda.get_allocator_backend()}
for api in torch.cuda, torch.accelerator:
    tensor = allocate_bytes(1 << 30)
    counters = [api.memory_allocated(), api.memory_reserved() >= 1 << 30]
    del tensor
    api.empty_cache()
    actual[api.__name__] = [*counters, api.memory_reserved(), api.max_memory_allocated()]
actual["expandable"] = get_settings()["expandable_segments"]
actual["variables"] = [name for name in os.environ if name.endswith("ALLOC_CONF")]
actual["fractions"] = [torch.cuda.get_per_process_memory_fraction()]
for fraction in 1.0, 0.25:
    torch.cuda.set_per_process_memory_fraction(fraction)
    actual["fractions"].append(torch.cuda.get_per_process_memory_fraction())
tensor = allocate_bytes(3 << 29)
try:
    allocate_bytes(1 << 30)
except torch.OutOfMemoryError as error:
    actual["error"] = str(error)
print(json.dumps(actual))
"""
    actual = simulate(
        PRELUDE + script, simulator_only=True, env={"SNUGFIT_CONF": "limit:4GiB"}
    ).json
    error = actual.pop("error")
    assert actual == {
        "started": False,
        "backend": "snugfit",
        "torch.cuda": [GIB, True, 0, GIB],
        "torch.accelerator": [GIB, True, 0, GIB],
        "expandable": True,
        "variables": [],  # vLLM's sleep mode refuses to start if one says expandable_segments:True.
        "fractions": [0.5, 0.5, 0.25],  # A program cannot raise the SNUGFIT_CONF limit.
    }
    assert error.startswith("CUDA out of memory. Tried to allocate 1024.00 MiB. GPU 0 has a total")
    assert "1536.0 MiB  allocated" in error
    assert "reserved" in error


@pytest.mark.parametrize("allocator", ["torch", "snugfit"])
def test_settings_changed_after_import_apply(simulate, allocator):
    script = """
os.environ["PYTORCH_CUDA_ALLOC_CONF"] = (
    "expandable_segments:False,per_process_memory_fraction:0.5,pinned_num_register_threads:4"
)
tensor = allocate_bytes(1)
(segment,) = torch.cuda.memory_snapshot()
fraction = torch.cuda.get_per_process_memory_fraction()
thread_count = get_settings()["pinned_num_register_threads"]
print(json.dumps([segment["is_expandable"], fraction, thread_count]))
"""
    assert simulate(PRELUDE + script, "--allocator", allocator).json == [False, 0.5, 4]


@pytest.mark.parametrize("allocator", ["torch", "snugfit"])
def test_no_caching_variable_applies_in_child_forked_before_cuda_init(simulate, allocator):
    script = """
if os.fork() == 0:
    cuda = ctypes.CDLL("libcuda.so.1")
    for size in 1, 100, 1 << 30:
        allocate_bytes(size)
    malloc_count = cuda.snugfit_sim_calls(b"cudaMalloc")
    reserved_bytes = cuda.snugfit_sim_held_bytes(0)
    print(json.dumps([malloc_count, reserved_bytes, torch.cuda.memory_reserved()]))
else:
    os.wait()
"""
    env = {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    assert simulate(PRELUDE + script, "--allocator", allocator, env=env).json == [3, 0, 0]


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "0"),
        ({"NCCL_GRAPH_REGISTER": "1"}, "1"),
        ({"SNUGFIT_CONF": "expandable_segments:False"}, "unset"),
    ],
)
def test_nccl_graph_registration_is_disabled_by_default_for_pages(simulate, variables, expected):
    script = """
import os, snugfit
snugfit.install()
os.system("echo ${NCCL_GRAPH_REGISTER-unset}")
"""
    assert simulate(script, simulator_only=True, env=variables).stdout.strip() == expected


def test_capture_may_span_devices_in_plugin_mode(simulate):
    script = """
joined_stream, *other_streams = (torch.cuda.Stream(1) for _ in range(3))
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    capture_stream = torch.cuda.current_stream()
    joined_stream.wait_stream(capture_stream)
    for stream in other_streams * 40:  # Free blocks on several streams trigger fences.
        with torch.cuda.stream(stream):
            torch.empty(40 << 20, dtype=torch.uint8, device="cuda:1")
    capture_stream.wait_stream(joined_stream)
graph.replay()
print(torch.cuda.get_allocator_backend())
"""
    process = simulate(PRELUDE + script, "--gpus", "2", simulator_only=True, env={"SNUGFIT": "1"})
    assert process.stdout.strip() == "snugfit"


@pytest.mark.parametrize(
    ("variable", "statement", "expected_name"),
    [
        ("backend:native", "", "native"),
        ("", "os.environ['PYTORCH_CUDA_ALLOC_CONF'] = 'backend : native'", "native"),
        ("", "torch._C._accelerator_setAllocatorSettings('backend:native')", "native"),
        ("max_split_size_mb:64", "", "snugfit"),
    ],
)
def test_backend_name_is_native_only_on_request(simulate, variable, statement, expected_name):
    script = f"""
import snugfit
{statement}
names = [torch.cuda.get_allocator_backend()]
tensor = allocate_bytes(1 << 30)
torch._C._accelerator_setAllocatorSettings("max_split_size_mb:128")
snugfit.install()
names.append(torch.cuda.get_allocator_backend())
print(json.dumps([names, snugfit.report()["format"]]))
"""
    process = simulate(PRELUDE + script, env={"PYTORCH_CUDA_ALLOC_CONF": variable})
    assert process.json == [[expected_name] * 2, "snugfit-report"]
    assert "GPU 0, snugfit: peak live 1.00 GiB" in process.stderr


@pytest.mark.parametrize("allocator", ["torch", "snugfit"])
@pytest.mark.parametrize(("text", "fraction"), [("0.0", 0), ("0.25%", 0.25)])
def test_program_overrides_fraction_from_pytorch_variable(simulate, allocator, text, fraction):
    script = """
torch.cuda.init()
fractions = [torch.cuda.get_per_process_memory_fraction()]
torch.cuda.set_per_process_memory_fraction(0.75)
tensor = allocate_bytes(4 << 30)
print(json.dumps([*fractions, torch.cuda.get_per_process_memory_fraction()]))
"""
    env = {"PYTORCH_CUDA_ALLOC_CONF": f"per_process_memory_fraction:{text},max_split_size_mb:-1"}
    assert simulate(PRELUDE + script, "--allocator", allocator, env=env).json == [fraction, 0.75]


FORKED_CHILD_SCRIPT = """
def inspect_allocator():
    snapshot = torch.cuda.memory._snapshot()
    blocks = [block for segment in torch.cuda.memory_snapshot() for block in segment["blocks"]]
    results = {
        "live_sizes": [block["requested_size"] for block in blocks if block["state"] != "inactive"],
        "actions": [e["action"] for e in snapshot["device_traces"][0] if e["action"] == "alloc"],
        "cuda": [torch.cuda.memory_stats(), torch.cuda.memory_allocated()],
        "accelerator": [torch.accelerator.memory_allocated(device) for device in (0, 1)],
    }
    torch.cuda.empty_cache()
    torch.cuda.reset_peak_memory_stats(0)
    torch.cuda.reset_accumulated_memory_stats(1)
    torch.cuda.memory._record_memory_history(None)
    torch._C._accelerator_setAllocatorSettings("expandable_segments:False")
    return results

torch.cuda.memory._record_memory_history(stacks="python")
tensor = allocate_bytes(100 << 20)
if os.fork() == 0:
    print(json.dumps(inspect_allocator()), flush=True)
    os._exit(0)
assert os.wait()[1] == 0
"""


@pytest.mark.parametrize("allocator", ["torch", "snugfit"])
def test_forked_child_can_inspect_the_allocator(simulate, allocator):
    process = simulate(PRELUDE + FORKED_CHILD_SCRIPT, "--gpus", "2", "--allocator", allocator)
    assert process.json == {
        "live_sizes": [100 << 20],
        "actions": ["alloc"],
        "cuda": [{}, 0],
        "accelerator": [100 << 20, 0],
    }


EXPLICIT_EXPANDABLE_SCRIPT = """
set_settings = torch._C._accelerator_setAllocatorSettings
results = []

def record_backings():
    pool = torch.cuda.MemPool()
    tensors = [allocate_bytes(30 << 20)]
    with torch.cuda.use_mem_pool(pool):
        tensors.append(allocate_bytes(30 << 20))
    by_pool = {s["segment_pool_id"]: s["is_expandable"] for s in torch.cuda.memory_snapshot()}
    results.append([by_pool[0, 0], by_pool[pool.id]])
    del tensors, pool
    torch.cuda.empty_cache()

record_backings()
saved = get_settings()["PYTORCH_CUDA_ALLOC_CONF"]
for text in saved + ",max_split_size_mb:64", "expandable_segments:True", "", saved:
    set_settings(text)
    record_backings()
print(json.dumps(results))
"""


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, [False, False, True, True, False]),
        ({"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}, [True] * 5),
        ({"SNUGFIT_CONF": "expandable_segments:true"}, [True] * 5),
    ],
)
def test_private_pools_use_pages_only_on_explicit_request(simulate, variables, expected):
    results = simulate(PRELUDE + EXPLICIT_EXPANDABLE_SCRIPT, env=variables).json
    assert results == [[True, is_pool_expandable] for is_pool_expandable in expected]


def test_fraction_out_of_range_gets_pytorchs_message(simulate):
    env = {"SNUGFIT": "1", "PYTORCH_CUDA_ALLOC_CONF": "per_process_memory_fraction:1.1"}
    process = simulate(
        "import torch; torch.cuda.init()", simulator_only=True, env=env, expected_status=1
    )
    assert "per_process_memory_fraction is invalid" in process.stderr
