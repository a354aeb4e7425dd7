"""Real PyTorch on the simulated GPU, loaded through LD_PRELOAD without `snugfit run`.

test_plugin_features.py runs PyTorch's default allocator there. This adds its expandable segments.
"""

import os
import sys

from snugfit import _native

SCRIPT = """
import os, torch, torch.multiprocessing as mp

def write_shared(queue):
    tensor, event = queue.get()
    event.wait()
    print(torch.cuda.get_allocator_backend(), tensor[3].item(), flush=True)
    tensor.copy_(torch.full((8,), 9.0))
    torch.cuda.synchronize()

if __name__ == "__main__":
    start, end = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    start.record()
    torch.ones(8, device="cuda")
    end.record()
    assert not end.query()
    while not end.query():
        pass
    assert start.elapsed_time(end) > 0

    source, graph = torch.arange(8.0).cuda(), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        tensor = source.clone()
    graph.replay()
    assert all(segment["is_expandable"] for segment in torch.cuda.memory_snapshot())
    assert torch.equal(tensor.to("cuda:1").cpu(), source.cpu())

    event = torch.cuda.Event(interprocess=True)
    event.record()
    os.environ["SNUGFIT"] = "1"
    context = mp.get_context("spawn")
    queue = context.Queue()
    child = context.Process(target=write_shared, args=(queue,))
    child.start()
    queue.put((tensor, event))
    child.join()
    print(torch.cuda.get_allocator_backend(), tensor[3].item())
"""


def test_expandable_segments_tensor_can_be_shared_with_snugfit(run_command, tmp_path):
    library = _native.get_simulator_library()
    env = {
        "LD_PRELOAD": library.name,
        "LD_LIBRARY_PATH": os.pathsep.join(
            filter(None, [str(library.parent), os.environ.get("LD_LIBRARY_PATH")])
        ),
        "SNUGFIT_SIM_GPUS": "2",
        "SNUGFIT_SIM_QUIET": "0",
        "PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True",
    }
    (tmp_path / "script.py").write_text(SCRIPT)
    process = run_command(sys.executable, tmp_path / "script.py", env=env)
    assert process.stdout == "snugfit 3.0\nnative 9.0\n"
    assert "snugfit simulator: 2 simulated GPUs of 80 GiB" in process.stderr
    assert "not simulated" not in process.stderr
