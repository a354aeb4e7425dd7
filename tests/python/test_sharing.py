"""`install()` and child processes. features/sharing.py tests the shared tensors themselves."""

import sys

import pytest

SPAWN_AFTER_INSTALL = """
import snugfit, torch

def receive_tensor(rank, tensor):
    print(torch.cuda.get_allocator_backend(), tensor.tolist())

if __name__ == "__main__":
    snugfit.install()
    torch.multiprocessing.spawn(receive_tensor, args=(torch.tensor([3, 5]).cuda(),))
"""


@pytest.mark.parametrize(("env", "backend"), [({}, "snugfit"), ({"SNUGFIT": "0"}, "native")])
def test_spawned_child_inherits_install_unless_snugfit_variable_is_set(simulate, env, backend):
    assert (
        simulate(SPAWN_AFTER_INSTALL, simulator_only=True, env=env).stdout == f"{backend} [3, 5]\n"
    )


def test_no_library_is_loaded_while_snugfit_is_off(run_command):
    script = "import torch; print('libsnugfit' in open('/proc/self/maps').read())"
    assert run_command(sys.executable, "-c", script, env={"SNUGFIT": "0"}).stdout == "False\n"
