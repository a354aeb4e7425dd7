"""`snugfit replay` rejects corrupt and malicious files, within a memory limit."""

import gzip
import pickle
import resource

import pytest

MEMORY_LIMIT_BYTES = 256 << 20
HEADER = b"op,id,bytes,stream\n"


def make_gzip_bomb(line, million_count, prefix=HEADER + b"alloc,1,8,0\n"):
    return gzip.compress(prefix) + gzip.compress(line * 1_000_000) * million_count


def make_trace_with_colliding_ids():
    """All IDs hash to one bucket of a libstdc++ unordered_map with this many elements."""
    rows = [b"alloc,%d,1,0\n" % (index * 351061) for index in range(350_000)]
    return HEADER + b"".join(rows) + b"free,1\n"


def make_snapshot(segments):
    entry = {"action": "alloc", "addr": 0, "size": 8, "stream": 0}
    return pickle.dumps({"device_traces": [[entry]], "segments": segments})


def make_snapshot_with_repeated_blocks():
    blocks = [{"state": "inactive", "size": 512}] * 100_000
    return make_snapshot([{"device": 0, "address": 0, "blocks": blocks}] * 100_000)


MALFORMED_FILES = {
    "too many lines": (lambda: make_gzip_bomb(b"step\n", 101), "over the limit of 100000000 lines"),
    "truncated gzip": (lambda: make_gzip_bomb(b"step\n", 30)[:-9], "gzip data is truncated"),
    "exceeds the memory limit": (lambda: make_gzip_bomb(b"step\n", 30), "not enough memory"),
    "oversized line": (lambda: make_gzip_bomb(b"9", 10_000), ":3: the line is over the limit"),
    "null bytes": (lambda: make_gzip_bomb(b"\0", 10_000, prefix=b""), "not UTF-8 text"),
    "truncated row": (lambda: HEADER + b"alloc,1,8,0\nalloc,2,40", ":3: alloc needs a value"),
    "colliding ids": (make_trace_with_colliding_ids, "block 1 is not live"),
    "truncated snapshot": (lambda: make_snapshot([])[:-20], "truncated"),
    "oversized string": (lambda: b"\x80\x04\x8e" + (1 << 40).to_bytes(8, "little"), "corrupt"),
    "deeply nested key": (lambda: b"\x80\x04}N" + b"\x85" * 10**6 + b"Ns.", "corrupt"),
    "one block listed ten billion times": (make_snapshot_with_repeated_blocks, "corrupt"),
}


def set_resource_limits():
    resource.setrlimit(resource.RLIMIT_DATA, (MEMORY_LIMIT_BYTES, MEMORY_LIMIT_BYTES))
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))


@pytest.fixture
def get_replay_error(snugfit_cli):
    def run(path):
        process = snugfit_cli("replay", path, expected_status=2, preexec_fn=set_resource_limits)
        (line,) = process.stderr.splitlines()
        assert line.startswith(f"snugfit: {path}:")
        return line

    return run


@pytest.mark.parametrize("name", MALFORMED_FILES)
def test_malformed_file_is_rejected(get_replay_error, tmp_path, name):
    make_content, expected_message = MALFORMED_FILES[name]
    (tmp_path / "file").write_bytes(make_content())
    assert expected_message in get_replay_error(tmp_path / "file")


@pytest.mark.parametrize("prefix", [HEADER, pickle.PROTO])
def test_oversized_file_is_rejected_before_reading(get_replay_error, tmp_path, prefix):
    with (tmp_path / "file").open("wb") as file:
        file.write(prefix)
        file.truncate(5 << 30)
    assert "over the limit" in get_replay_error(tmp_path / "file")
