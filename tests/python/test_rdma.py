"""The first allocation after an RDMA library is loaded is a segment, even with pages cached."""

import json
import sysconfig

import pytest

LOG_LINE = "new memory comes from cudaMalloc segments"
EXTENSION_SOURCE = """
#include <Python.h>
#include <dlfcn.h>

static int execute_module(PyObject* module) {
#ifdef LIBRARY_TO_OPEN
  if (dlopen(LIBRARY_TO_OPEN, RTLD_NOW) == NULL) return -1;
#endif
  return 0;
}
static PyModuleDef_Slot slots[] = {{Py_mod_exec, execute_module}, {0, NULL}};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "stub", .m_slots = slots};
PyMODINIT_FUNC INIT_FUNCTION(void) { return PyModuleDef_Init(&definition); }
"""
# Each case runs in a child that is forked before CUDA starts, so PyTorch is imported only once.
RUN_CASES_SCRIPT = """
import ctypes, importlib.util, json, os, sys, tempfile, traceback, warnings
import snugfit, torch
from torch.distributed.rpc import init_rpc

directory, cases = json.loads(os.environ["CASES"])
sys.path.insert(0, directory)
cuda = ctypes.CDLL("libcuda.so.1")

def get_next_backing():
    tensor = torch.empty(1024, device="cuda")
    handle = ctypes.create_string_buffer(64)
    is_segment = cuda.cudaIpcGetMemHandle(handle, ctypes.c_void_p(tensor.data_ptr())) == 0
    cuda.cudaGetLastError()
    return "segment" if is_segment else "pages"

def start_rpc():
    # The stub backend opens no connection.
    rpc = torch.distributed.rpc
    def abort_init(**_):
        raise NotImplementedError
    backend = rpc.backend_registry.register_backend("STUB", None, abort_init)
    options = rpc.TensorPipeRpcBackendOptions(init_method=f"file://{directory}/store")
    try:
        init_rpc("worker", backend, 0, 1, options)
    except NotImplementedError:
        pass

def run_case(before_install, after_install):
    exec(before_install)
    snugfit.install()
    backings = [get_next_backing(), get_next_backing()]  # The second takes the fast path.
    exec(after_install)
    return [*backings, get_next_backing()]

results = {}
for name, statements in cases.items():
    with tempfile.TemporaryFile("w+") as output, tempfile.TemporaryFile("w+") as log:
        if os.fork() == 0:
            os.dup2(log.fileno(), 2)
            try:
                print(*run_case(*statements), file=output, flush=True)
            except BaseException:
                traceback.print_exc()
            os._exit(0)
        os.wait()
        output.seek(0), log.seek(0)
        results[name] = output.read().split(), log.read()
print(json.dumps(results))
"""
# Statements that run after install(), and the reason that the log line must give.
TRIGGERS = {
    "ctypes": ("ctypes.CDLL(f'{directory}/libucp.so')", "libucp.so"),
    "load_library": ("torch.ops.load_library(f'{directory}/libucp.so')", "libucp.so"),
    "linked_extension": ("import links_nixl", "libnixl.so"),
    "extension_that_calls_dlopen": ("import opens_ucp", "libucp.so"),
    "package": ("import nixl, ucxx", "nixl is imported"),
    "package_with_cuda_suffix": ("importlib.import_module('nixl_cu13')", "nixl_cu13 is imported"),
    "namespace_package": ("import mooncake.store", "mooncake is imported"),
    "rpc": ("start_rpc()", "torch.distributed.rpc has started"),
}
# Statements that run before install().
EARLY_TRIGGERS = {"early_library": TRIGGERS["ctypes"], "early_package": ("import ucxx", "ucxx")}
NON_TRIGGERS = {
    "probe": "assert importlib.util.find_spec('nixl')",
    "unrelated_code": "import unrelated, nixl_helper; ctypes.CDLL('libm.so.6')",
    "loader_type": "import nixl_helper as m; assert type(m.__loader__) is type(json.__loader__)",
    "import_warning": """
with warnings.catch_warnings(record=True) as caught:
    import warns_importer
assert [warning.filename for warning in caught] == ["<string>"]
""",
}


@pytest.fixture(scope="module")
def stub_directory(run_command, tmp_path_factory):
    directory = tmp_path_factory.mktemp("rdma")

    def compile_library(name, source, *flags):
        command = "cc", "-shared", "-fPIC", "-o", directory / f"{name}.so", *flags, "-xc", "-"
        run_command(*command, input=source)

    for name in "libnixl", "libucp":
        compile_library(name, "int stub;")
    for name, flags in {
        "links_nixl": [f"-L{directory}", f"-Wl,-rpath,{directory},--no-as-needed", "-lnixl"],
        "opens_ucp": [f'-DLIBRARY_TO_OPEN="{directory}/libucp.so"'],
        "unrelated": [],
    }.items():
        include = f"-I{sysconfig.get_path('include')}"
        compile_library(name, EXTENSION_SOURCE, include, f"-DINIT_FUNCTION=PyInit_{name}", *flags)
    (directory / "mooncake").mkdir()
    for name in "nixl", "nixl_cu13", "nixl_helper", "ucxx", "mooncake/store":
        (directory / f"{name}.py").touch()
    (directory / "warns_importer.py").write_text("import warnings; warnings.warn('', stacklevel=2)")
    return directory


@pytest.fixture(scope="module")
def results(simulate, stub_directory):
    """By case: the backings of two allocations before its statement and one after, and the log."""
    cases = {name: ("", statement) for name, (statement, _) in TRIGGERS.items()}
    cases |= {name: (statement, "") for name, (statement, _) in EARLY_TRIGGERS.items()}
    cases |= {name: ("", statement) for name, statement in NON_TRIGGERS.items()}
    env = {"CASES": json.dumps([str(stub_directory), cases])}
    return simulate(RUN_CASES_SCRIPT, simulator_only=True, env=env).json


@pytest.mark.parametrize("name", TRIGGERS | EARLY_TRIGGERS)
def test_next_allocation_is_a_segment_and_reason_is_logged_once(results, name):
    backings, log = results[name]
    initial_backing = "pages" if name in TRIGGERS else "segment"
    assert backings == [initial_backing, initial_backing, "segment"], log
    (line,) = (line for line in log.splitlines() if LOG_LINE in line)
    assert (TRIGGERS | EARLY_TRIGGERS)[name][1] in line


@pytest.mark.parametrize("name", NON_TRIGGERS)
def test_other_imports_are_unaffected(results, name):
    backings, log = results[name]
    assert backings == ["pages"] * 3, log
    assert LOG_LINE not in log
