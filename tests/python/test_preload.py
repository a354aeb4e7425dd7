"""Unmodified programs under `LD_PRELOAD=$(snugfit path)`. tests/env/preload has the unit tests."""

import ctypes.util
import re
import shutil
import sys
import sysconfig
from pathlib import Path

import pytest

from snugfit import _native, _pytorch

ROOT = Path(__file__).parents[2]
PROGRAMS = ROOT / "tests/env/preload/programs"
ONE_GIB_LIMIT = {"SNUGFIT_CONF": "limit:1GiB"}
SYMBOL_NOT_FOUND = 500


def find_runtime_library():
    (path,) = Path(sysconfig.get_path("platlib")).glob("nvidia/cu13/lib/libcudart.so.*")
    return path


@pytest.fixture(scope="module")
def preload(snugfit_cli):
    return snugfit_cli("path").stdout.strip()


@pytest.fixture(scope="module")
def run_preloaded(run_command, preload):
    """Runs a command on a simulated 4 GiB GPU. `libraries` replaces the preload library."""

    def run(*command, libraries=preload, env=None, **options):
        variables = {
            "LD_PRELOAD": f"{libraries} {_native.get_simulator_library()}",
            "SNUGFIT_SIM_CARD_BYTES": str(4 << 30),
            "SNUGFIT_SIM_QUIET": "1",
        }
        return run_command(*command, env=variables | (env or {}), **options)

    return run


@pytest.fixture(scope="module")
def dynamic_driver(run_command, cuda_includes, tmp_path_factory):
    program = tmp_path_factory.mktemp("dynamic_driver") / "dynamic_driver"
    run_command("cc", *cuda_includes, PROGRAMS / "dynamic_driver.c", "-o", program, "-ldl")
    return program


WORKER_SCRIPT = """
import ctypes, os, torch

MIB = 1 << 20
torch.distributed.init_process_group("gloo")
torch.empty(3500 * MIB, dtype=torch.uint8, device="cuda")  # Freed at once, so it is cached.
block = ctypes.c_void_p()
status = ctypes.CDLL(None).cudaMalloc(ctypes.byref(block), ctypes.c_size_t(2048 * MIB))

import snugfit

(library,) = snugfit.report()["libraries"]
results = torch.cuda.get_allocator_backend(), status, library["name"][:6], library["bytes"] // MIB
os.write(1, f"{results}\\n".encode())
torch.distributed.destroy_process_group()
"""


def test_torchrun_workers_install_adapter_and_release_idle_memory(run_preloaded, tmp_path):
    (tmp_path / "rank.py").write_text(WORKER_SCRIPT)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2"]
    loopback = ["--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"]
    result = run_preloaded(
        *torchrun, *loopback, tmp_path / "rank.py", env={"GLOO_SOCKET_IFNAME": "lo"}
    )
    assert result.stdout == "('snugfit', 0, 'libffi', 2048)\n" * 2


@pytest.mark.parametrize(("flag", "backend"), [("", "snugfit"), ("0", "native")])
def test_installs_adapter_without_package_autoload(run_preloaded, flag, backend):
    script = "import torch; torch.ones(1).cuda(); print(torch.cuda.get_allocator_backend())"
    env = {"TORCH_DEVICE_BACKEND_AUTOLOAD": "0", "SNUGFIT": flag}
    result = run_preloaded(sys.executable, "-c", script, env=env)
    assert (result.stdout, result.stderr) == (f"{backend}\n", "")


def test_libtorch_program_gets_adapter_and_summary(run_preloaded, snugfit_cli, libtorch_program):
    assert run_preloaded(libtorch_program, libraries="").stdout == "native\n"
    assert run_preloaded(libtorch_program).stdout == "snugfit\n"
    summary = snugfit_cli("run", "--simulate", "1G", libtorch_program).stderr
    assert "(libtorch_program), GPU 0, snugfit: peak live 100.0 MiB" in summary


def test_libtorch_option_validates_directory(snugfit_cli, preload, tmp_path):
    assert (
        snugfit_cli("path", "--libtorch", _pytorch.find_installed().directory).stdout.strip()
        == preload
    )

    def get_error_message():
        return snugfit_cli("path", "--libtorch", tmp_path, expected_status=2).stderr

    assert "is not a LibTorch directory" in get_error_message()
    (tmp_path / "build-version").write_text("2.9.1+cu128\n")
    assert "built without CUDA" in get_error_message()
    (tmp_path / "lib").mkdir()
    (tmp_path / "lib" / "libc10_cuda.so").touch()
    assert "2.9.1+cu128 is older than 2.11" in get_error_message()


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_limits_nvcc_program_with_shared_runtime(run_preloaded, run_command, tmp_path):
    program = tmp_path / "neighbour"
    run_command(
        "nvcc", "-cudart=shared", ROOT / "bench/gpu_check/external_allocator.cu", "-o", program
    )
    env = ONE_GIB_LIMIT | {"LD_LIBRARY_PATH": str(Path(shutil.which("nvcc")).parents[1] / "lib64")}
    baseline, intercepted = (
        run_preloaded(program, libraries="", env=env),
        run_preloaded(program, env=env),
    )
    assert (baseline.json["total_mib"], baseline.json["largest_mib"]) == (4096, 4096)
    assert (intercepted.json["total_mib"], intercepted.json["largest_mib"]) == (1024, 1024)
    assert (
        intercepted.stderr.count("neighbour failed to allocate device memory") == 1
    )  # 10 failures


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_static_runtime_resolves_hooks(run_preloaded, run_command, tmp_path):
    """The simulator rejects the static runtime, but only after the driver is resolved."""
    run_command("nvcc", ROOT / "bench/gpu_check/external_allocator.cu", "-o", tmp_path / "static")
    result = run_preloaded(tmp_path / "static", env={"LD_DEBUG": "libs"}, expected_status=1)
    assert re.search(r"calling init: \S+preload_service", result.stderr)
    assert "\ncudaErrorNotSupported\n" in result.stderr


def test_intercepts_dynamically_resolved_driver(run_preloaded, dynamic_driver):
    # Total MiB, cuMemAlloc calls in 100 iterations, and the status of a 2 GiB request.
    assert run_preloaded(dynamic_driver, libraries="", env=ONE_GIB_LIMIT).json == [4096, 100, 0]
    assert run_preloaded(dynamic_driver, env=ONE_GIB_LIMIT).json == [1024, 1, 2]


@pytest.mark.parametrize("flag", ["0", "false", " 'Off' ", "NO"])
def test_disabled_shim_forwards_without_service(
    run_preloaded, preload, dynamic_driver, tmp_path, flag
):
    shim_copy = shutil.copy(preload, tmp_path)
    env = ONE_GIB_LIMIT | {"SNUGFIT": flag, "LD_DEBUG": "libs"}
    result = run_preloaded(dynamic_driver, libraries=shim_copy, env=env)
    assert result.json == [4096, 100, 0]
    assert "libsnugfit_preload_service" not in result.stderr


def test_disabled_shim_runs_libtorch_without_service(
    run_preloaded, preload, libtorch_program, tmp_path
):
    result = run_preloaded(
        libtorch_program, libraries=shutil.copy(preload, tmp_path), env={"SNUGFIT": "0"}
    )
    assert (result.stdout, result.stderr) == ("native\n", "")


def test_enabled_shim_names_missing_service(run_preloaded, preload, dynamic_driver, tmp_path):
    result = run_preloaded(
        dynamic_driver, libraries=shutil.copy(preload, tmp_path), expected_status=1
    )
    assert "libsnugfit_preload_service.so: cannot open" in result.stderr


def test_legacy_ipc_opens_tensors_at_right_offset(run_preloaded):
    results = run_preloaded(sys.executable, PROGRAMS / "ipc_exporter.py").json
    assert results["small"] == {"value": 100, "bytes": 1024}
    assert results["large"] == {"value": 11_000_000, "bytes": 44 << 20}
    assert results["written"] == [-100, -11_000_000]
    # Without the library, with the library disabled, and with a corrupt handle.
    assert [error["open_status"] == error["last_error"] != 0 for error in results["errors"]] == [
        True
    ] * 3


@pytest.fixture(scope="module")
def memory_saver():
    return Path(sysconfig.get_path("platlib"), "torch_memory_saver_hook_mode_preload_cu13.abi3.so")


PAUSE_AND_RESUME = """
import ctypes, json, torch
from torch_memory_saver import torch_memory_saver as saver

cuda = ctypes.CDLL(None)
cuda.snugfit_sim_held_bytes.restype = ctypes.c_uint64
MIB = 1 << 20

def allocate_library_block():
    block = ctypes.c_void_p()
    assert cuda.cudaMalloc(ctypes.byref(block), ctypes.c_size_t(32 * MIB)) == 0
    return block

torch.empty(1, device="cuda")
assert cuda.cudaFree(allocate_library_block()) == 0
with saver.region(enable_cpu_backup=True):
    weights = torch.full((600 * MIB,), 7, dtype=torch.uint8).cuda()
    allocate_library_block()
torch.cuda.synchronize()
reintercepted_bytes = cuda.snugfit_sim_held_bytes(0)
saver.pause()
released_mib = (reintercepted_bytes - cuda.snugfit_sim_held_bytes(0)) // MIB
saver.resume()
print(json.dumps([torch.cuda.get_allocator_backend(), released_mib, weights[-1:].cpu().item()]))
"""


@pytest.mark.parametrize("order", ["{snugfit}:{saver}", "{saver}:{snugfit}"])
def test_memory_saver_pauses_and_resumes(run_preloaded, preload, memory_saver, order):
    """Under a 1 GiB limit, resume() fails if the 600 MiB segment is counted twice."""
    preload_list = order.format(snugfit=preload, saver=memory_saver) + ":"
    result = run_preloaded(
        sys.executable, "-c", PAUSE_AND_RESUME, libraries=preload_list, env=ONE_GIB_LIMIT
    )
    assert result.json == ["snugfit", 632, 7]


@pytest.mark.parametrize("order", ["{snugfit}:{other}", "{other}:{snugfit}"])
def test_interposer_chain_reaches_real_runtime(run_command, preload, tmp_path, order):
    """A preloaded simulator would hide the search for libcudart. A null result always fails."""
    interposer, runtime = tmp_path / "interposer.so", find_runtime_library()
    link_flags = ["-Wl,--no-as-needed", runtime]
    run_command("cc", "-shared", "-fPIC", PROGRAMS / "interposer.c", "-o", interposer, *link_flags)
    env = {
        "LD_PRELOAD": order.format(snugfit=preload, other=interposer),
        "LD_LIBRARY_PATH": f"{runtime.parent}:{_native.get_simulator_library().parent}",
    }
    script = "import ctypes; print(ctypes.CDLL(None).cudaMalloc(None, ctypes.c_size_t(1)))"
    assert run_command(sys.executable, "-c", script, env=env).json not in (0, SYMBOL_NOT_FOUND)


@pytest.mark.skipif(not ctypes.util.find_library("jemalloc"), reason="needs libjemalloc2")
@pytest.mark.parametrize("order", ["libjemalloc.so.2 {}", "{} libjemalloc.so.2"])
def test_coexists_with_jemalloc(run_preloaded, preload, dynamic_driver, libtorch_program, order):
    options = {"libraries": order.format(preload)}
    env = ONE_GIB_LIMIT | {"MALLOC_CONF": "stats_print:true"}
    result = run_preloaded(dynamic_driver, env=env, **options)
    assert result.json == [1024, 1, 2]
    assert "Begin jemalloc statistics" in result.stderr
    assert run_preloaded(libtorch_program, **options).stdout == "snugfit\n"


@pytest.mark.parametrize(
    "command",
    [
        ["bash", "-c", "echo $((6 * 7)) | cat"],
        ["git", "hash-object", __file__],
        ["cc", "-xc", "-S", "-o-", "/dev/null"],
        [sys.executable, "-c", "import ctypes, sqlite3, ssl; print(ctypes.CDLL(None).abs(-1))"],
    ],
    ids=["shell", "git", "compiler", "python"],
)
def test_has_no_effect_without_cuda(run_command, preload, command):
    def run_and_list_libraries(library):
        env = {"LD_PRELOAD": library, "LD_DEBUG": "libs", "SNUGFIT_CONF": "never read"}
        result = run_command(*command, env=env)
        return result.stdout, set(re.findall(r"calling init: (\S+)", result.stderr))

    output, libraries = run_and_list_libraries("")
    assert run_and_list_libraries(preload) == (output, libraries | {preload})


def test_exports_only_its_hooks(run_command, preload):
    def list_exports(library):
        listing = run_command("nm", "--dynamic", "--defined-only", "--format=posix", library)
        return {line.split()[0] for line in listing.stdout.splitlines()}

    hooks = re.findall(r"^  X\((\w+),", (ROOT / "env/preload/hooks.h").read_text(), re.MULTILINE)
    assert list_exports(preload) == {
        *hooks,
        "dlsym",
        "snugfit_preload_claim_plugin",
        "snugfit_preload_is_active",
    }
    service = Path(preload).with_name("libsnugfit_preload_service.so")
    assert list_exports(service) == {"snugfit_preload_service"}


def test_hooks_every_capture_function_of_installed_runtime(run_command, preload):
    def list_capture_functions(library):
        listing = run_command("nm", "--dynamic", "--defined-only", library).stdout
        return set(re.findall(r"\bcudaStream(?:Begin|End)\w*", listing))

    runtime = find_runtime_library()
    assert set() < list_capture_functions(runtime) <= list_capture_functions(preload)
