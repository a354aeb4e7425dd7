"""Invalid calls to the C API return a status and a message, and have no side effects."""

import pytest

INVALID_CALLS_SCRIPT = """
    import ctypes, json, snugfit
    from ctypes import byref, c_size_t, c_void_p

    core = ctypes.CDLL(snugfit.library_path())
    core.snugfit_last_error.restype = ctypes.c_char_p

    def get_usage():
        usage = (c_size_t * 4)()
        assert core.snugfit_usage(0, usage) == 0
        return list(usage)

    def allocate(size, pointer, device=0):
        return core.snugfit_allocate(byref(pointer), c_size_t(size), device, None)

    def get_error(status):
        return status, core.snugfit_last_error().decode()

    live, freed, unused = c_void_p(), c_void_p(), c_void_p()
    assert allocate(1000, live) == allocate(1000, freed) == core.snugfit_deallocate(freed) == 0
    before = get_usage()
    errors = {
        "double free": get_error(core.snugfit_deallocate(freed)),
        "interior pointer": get_error(core.snugfit_deallocate(c_void_p(live.value + 512))),
        "foreign pointer": get_error(core.snugfit_deallocate(byref(unused))),
        "stream on a freed block": get_error(core.snugfit_record_stream(freed, 0, None)),
        "stream of a nonexistent device": get_error(core.snugfit_record_stream(live, 1, None)),
        "nonexistent device": get_error(allocate(8, unused, device=-1)),
        "null output pointer": get_error(core.snugfit_usage(0, None)),
        "largest size": get_error(allocate(2**64 - 1, unused)),
    }
    after = get_usage()
    assert core.snugfit_deallocate(live) == core.snugfit_empty_cache() == 0
    print(json.dumps([errors, before, after, get_usage()]))
"""
OUT_OF_MEMORY, MISUSE = 1, 2
EXPECTED_ERRORS = {
    "double free": (MISUSE, "freed already"),
    "interior pointer": (MISUSE, "points inside a block"),
    "foreign pointer": (MISUSE, "came from another allocator"),
    "stream on a freed block": (MISUSE, "not the start of a live allocation"),
    "stream of a nonexistent device": (MISUSE, "there is no GPU 1"),
    "nonexistent device": (MISUSE, "there is no GPU -1"),
    "null output pointer": (MISUSE, "is null"),
    "largest size": (OUT_OF_MEMORY, "Tried to allocate more than 1EB"),
}


def test_invalid_call_fails_without_side_effects(simulate):
    errors, before, after, final_usage = simulate(INVALID_CALLS_SCRIPT).json
    for case_name, (status, cause) in EXPECTED_ERRORS.items():
        assert errors[case_name][0] == status, case_name
        assert cause in errors[case_name][1], case_name
    reserved_bytes = before[1]
    assert before == after == [1024, reserved_bytes, 2048, reserved_bytes]
    assert final_usage == [0, 0, 2048, reserved_bytes]


ENVIRONMENT_SCRIPT = """
    import ctypes, json, snugfit

    getenv = ctypes.CDLL(None).getenv
    getenv.restype = ctypes.c_char_p
    core = ctypes.CDLL(snugfit.library_path())
    values = [getenv(b"NCCL_GRAPH_REGISTER")]
    pointer = ctypes.c_void_p()
    assert core.snugfit_allocate(ctypes.byref(pointer), ctypes.c_size_t(8), 0, None) == 0
    values.append(getenv(b"NCCL_GRAPH_REGISTER"))
    print(json.dumps([value and value.decode() for value in values]))
"""


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        ({}, "0"),
        ({"NCCL_GRAPH_REGISTER": "1"}, "1"),
        ({"SNUGFIT_CONF": "expandable_segments:False"}, None),
    ],
)
def test_nccl_variable_is_set_at_load_and_not_by_allocation(simulate, variables, expected):
    assert simulate(ENVIRONMENT_SCRIPT, simulator_only=True, env=variables).json == [
        expected,
        expected,
    ]
