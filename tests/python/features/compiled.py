"""torch.compile, whose CUDA graph trees share one pool through checkpoints."""

from unittest.mock import patch

import torch
from support import (
    create_small_model,
    get_call_count,
    get_driver_bytes,
    read_marker,
    reset_allocator_state,
    train_model,
    write_marker,
)
from torch._inductor.cudagraph_trees import get_manager


def count_graphs_in_tree():
    def count_nodes(node):
        return 1 + sum(
            count_nodes(child) for children in node.children.values() for child in children
        )

    return sum(map(count_nodes, get_manager(0).get_roots()))


def count_graphs_and_replays(**options):
    torch.compiler.reset()
    initial_launch_count = get_call_count("cudaGraphLaunch")
    train_model(torch.compile(create_small_model(), **options), step_count=4)
    assert count_graphs_in_tree() > 0
    return count_graphs_in_tree(), get_call_count("cudaGraphLaunch") - initial_launch_count


def check_cudagraphs_backend():
    return count_graphs_and_replays(backend="cudagraphs")


def check_reduce_overhead():
    return count_graphs_and_replays(mode="reduce-overhead")


def check_a_new_branch_restores_a_checkpoint():
    torch.compiler.reset()
    compile_ = torch.compile(backend="cudagraphs", dynamic=False)
    trunk = compile_(lambda x: (x.clone(), x.clone()))
    branches = [compile_(lambda x: [x.clone()]), compile_(lambda x: [x.clone() for _ in range(9)])]
    source = torch.empty(3 << 20, dtype=torch.uint8, device="cuda")
    restore = torch._C._cuda_setCheckpointPoolState
    strict_assertions = torch._inductor.config.patch("triton.slow_path_cudagraph_asserts", True)
    with (
        strict_assertions,
        patch("torch._C._cuda_setCheckpointPoolState", wraps=restore) as restore_mock,
    ):
        for value, branch in enumerate([0, 0, 0, 1, 1, 1, 0, 1]):
            torch.compiler.cudagraph_mark_step_begin()
            retained, branch_input = trunk(source)
            write_marker(retained, 100)
            results = branches[branch](write_marker(branch_input, value))
            assert (read_marker(retained), read_marker(results[-1])) == (100, value)
    assert restore_mock.call_count > 0
    return count_graphs_in_tree(), restore_mock.call_count


def check_compiler_reset_releases_its_pool():
    torch.compiler.reset()
    reset_allocator_state()
    return get_driver_bytes()
