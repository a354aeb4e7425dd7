"""Snapshots, history, observers and the profiler."""

import ctypes
import json
import pickle
import tempfile

import torch
from support import (
    MIB,
    allocate_mib,
    expect_error,
    find_segment,
    fragment_memory,
    get_driver_bytes,
    get_stat,
    limit_free_memory,
    load_probe_library,
    override_settings,
    record_history,
    run_on_new_thread,
    skip_before_pytorch,
    stall_device,
    uses_pages,
)
from torch.cuda import _gpu_trace, _memory_viz
from torch.cuda.memory import _snapshot

BLOCK_ACTIONS = ("alloc", "free_requested", "free_completed")
STAT_BY_SEGMENT_FIELD = {
    "total_size": "reserved_bytes",
    "allocated_size": "allocated_bytes",
    "active_size": "active_bytes",
    "requested_size": "requested_bytes",
}
RESERVED_SIGN_BY_ACTION = {
    "segment_alloc": 1,
    "segment_map": 1,
    "segment_free": -1,
    "segment_unmap": -1,
}


def get_trace_entries(*actions):
    entries = _snapshot()["device_traces"][0]
    return [entry for entry in entries if not actions or entry["action"] in actions]


def get_caller_name(record):
    return next(
        (frame["name"] for frame in record.get("frames", ()) if frame["filename"] == __file__), None
    )


def populate_heap():
    """Small and large blocks on two streams, a pending free, and (in snugfit) a remapped block."""
    side_stream = torch.cuda.Stream()
    retained = [
        *fragment_memory(),
        allocate_mib(100),
        *(allocate_mib(size / 100) for size in range(1, 60, 7)),
    ]
    with torch.cuda.stream(side_stream):
        retained += fragment_memory(4, 3)
    retained.pop(0).record_stream(side_stream)
    return retained


def check_blocks_tile_their_segments():
    with stall_device():
        retained = populate_heap()
        segments = torch.cuda.memory_snapshot()
        stats = torch.cuda.memory_stats()
    end, blocks = 0, []
    for segment in segments:
        assert segment["address"] >= end
        end = segment["address"]
        for block in segment["blocks"]:
            assert block["address"] == end
            end += block["size"]
        assert end == segment["address"] + segment["total_size"]
        blocks += segment["blocks"]
    for field, name in STAT_BY_SEGMENT_FIELD.items():
        assert sum(segment[field] for segment in segments) == stats[f"{name}.all.current"]
    assert stats["reserved_bytes.all.current"] == get_driver_bytes()
    live = {b["address"]: b["requested_size"] for b in blocks if b["state"] == "active_allocated"}
    assert live == {tensor.data_ptr(): len(tensor) for tensor in retained}
    assert find_segment(retained[-1])["stream"] != 0 == find_segment(retained[0])["stream"]
    return sorted(segments[0]), sorted(blocks[0]), sorted({block["state"] for block in blocks})


def check_a_snapshot_agrees_with_the_statistics_for_each_size():
    with stall_device():
        retained = populate_heap()
        for _ in range(3):
            segments, stats = torch.cuda.memory_snapshot(), torch.cuda.memory_stats()
            for kind in "small", "large":
                matching_segments = [
                    segment for segment in segments if segment["segment_type"] == kind
                ]
                for field, name in STAT_BY_SEGMENT_FIELD.items():
                    total = sum(segment[field] for segment in matching_segments)
                    assert total == stats[f"{name}.{kind}_pool.current"], (kind, field)
            del retained[::2]


def check_history_records_each_block_event():
    def allocate_tensors():
        return allocate_mib(3), allocate_mib(0.001)

    def free_tensors(tensors):
        tensors.clear()

    results = {}
    for context in None, "state", "alloc", "all":
        with record_history(context=context):
            tensors = list(allocate_tensors())
            blocks = find_segment(tensors[0])["blocks"]
            (owner,) = (get_caller_name(b) for b in blocks if b["address"] == tensors[0].data_ptr())
            free_tensors(tensors)
            events = [
                (e["action"], e["size"], get_caller_name(e))
                for e in get_trace_entries(*BLOCK_ACTIONS)
            ]
            results[str(context)] = owner, events
    assert results["all"][1][-1] == ("free_completed", 3 * MIB, "free_tensors")
    assert not torch._C._cuda_isHistoryEnabled()
    return results, get_trace_entries()


def check_a_free_block_keeps_its_last_requested_size():
    with record_history(context=None):
        address = allocate_mib(1 / 16).data_ptr()
        snapshot = _snapshot()
    (segment,) = snapshot["segments"]
    assert segment["requested_size"] == 0
    blocks = [block for block in segment["blocks"] if block["address"] == address]
    return [(block["state"], block["requested_size"]) for block in blocks]


def check_freed_small_tensors_leave_stacks_only_in_the_trace():
    def allocate_tensor():
        return allocate_mib(48 / MIB)

    results = {}
    for context in "alloc", "all", "state":
        torch.cuda.empty_cache()
        with record_history(context=context):
            allocate_tensor()
            snapshot = _snapshot()
        results[context] = [
            "allocate_tensor" in str(snapshot[key]) for key in ("segments", "device_traces")
        ]
    assert results["state"] == [False, False]
    return results


def check_annotating_a_freed_block_is_a_runtime_error():
    skip_before_pytorch("2.14")
    with record_history():
        message = expect_error(
            RuntimeError, torch._C._cuda_annotateMemory, allocate_mib(1).data_ptr(), "note"
        )
    assert "no live allocation" in message


def check_history_has_native_frames_and_release_frames():
    with record_history(stacks="all"):
        tensor = torch.rand(1000, device="cuda")
        native = "::rand" in str(find_segment(tensor)["blocks"])
        del tensor
        torch.cuda.empty_cache()
        last = get_trace_entries(*RESERVED_SIGN_BY_ACTION)[-1]
    return native, RESERVED_SIGN_BY_ACTION[last["action"]], "empty_cache" in str(last["frames"])


def check_history_applies_its_options():
    with record_history(max_entries=4):
        for size in range(1, 9):
            allocate_mib(size / 1024)
        newest = [(entry["action"], entry["size"]) for entry in get_trace_entries()]
    with record_history(skip_actions=["free_requested", "snapshot", *RESERVED_SIGN_BY_ACTION]):
        torch.cuda.memory._set_memory_metadata('<a "note">')
        allocate_mib(1)
        other_thread_metadata = run_on_new_thread(torch.cuda.memory._get_memory_metadata)
        torch.cuda.memory._set_memory_metadata("")
        labelled = [(entry["action"], entry["user_metadata"]) for entry in get_trace_entries()]
        fields = sorted(get_trace_entries()[0])
        torch.cuda.memory._record_memory_history(stacks="python", clear_history=True)
        cleared = get_trace_entries(*BLOCK_ACTIONS)
    return newest, labelled, other_thread_metadata, fields, cleared


def check_history_includes_annotations_and_compiled_regions():
    with record_history(compile_context=True, global_record_annotations=True):
        with torch.profiler.record_function("## forward ##"):
            allocate_mib(1)
        with torch._C._profiler._RecordFunctionFast("Torch-Compiled Region: 0/0"):
            allocate_mib(1)
        annotations = _snapshot()["external_annotations"]
        entries = get_trace_entries("alloc")
    assert annotations[0]["time_us"] <= entries[0]["time_us"] <= annotations[1]["time_us"]
    return [(n["name"], n["stage"]) for n in annotations], [e["compile_context"] for e in entries]


def rewind_trace(snapshot):
    """Rewinds the trace from the final segments, as PyTorch's viewer does in the browser."""
    ranges = [[s["address"], s["address"] + s["total_size"]] for s in snapshot["segments"]]
    for entry in reversed(snapshot["device_traces"][0]):
        begin = entry.get("addr", 0)
        end = begin + entry["size"]
        if RESERVED_SIGN_BY_ACTION.get(entry["action"]) == 1:
            (mapped_range,) = (
                mapped_range
                for mapped_range in ranges
                if mapped_range[0] <= begin and end <= mapped_range[1]
            )
            ranges.remove(mapped_range)
            ranges += [
                part
                for part in ([mapped_range[0], begin], [end, mapped_range[1]])
                if part[0] < part[1]
            ]
        elif RESERVED_SIGN_BY_ACTION.get(entry["action"]) == -1:
            assert not any(
                mapped_range[0] < end and begin < mapped_range[1] for mapped_range in ranges
            )
            for mapped_range in [
                mapped_range
                for mapped_range in ranges
                if mapped_range[1] == begin or mapped_range[0] == end
            ]:
                ranges.remove(mapped_range)
                begin, end = min(begin, mapped_range[0]), max(end, mapped_range[1])
            ranges.append([begin, end])
        elif entry["action"] == "alloc":
            assert sum(max(0, min(end, b) - max(begin, a)) for a, b in ranges) == entry["size"]
    return ranges


def check_pytorchs_viewer_draws_a_snapshot():
    with record_history(), tempfile.NamedTemporaryFile() as file:
        initial_snapshot = _snapshot()
        retained = populate_heap()
        del retained[::3]
        torch.cuda.empty_cache()
        retained += populate_heap()
        torch.cuda.memory._dump_snapshot(file.name)
        snapshot = pickle.load(file)
    growth = sum(
        RESERVED_SIGN_BY_ACTION.get(e["action"], 0) * e["size"]
        for e in snapshot["device_traces"][0]
    )
    assert growth == get_driver_bytes()
    assert rewind_trace(snapshot) == []
    assert "total_allocated" in _memory_viz.segsum(snapshot)
    assert "TOTAL MEM" in _memory_viz.trace(snapshot)
    # The default would download a script to draw the lines.
    for draw in _memory_viz.segments, _memory_viz.memory:
        assert "populate_heap" in draw(snapshot, format_flamegraph=str)
    assert "populate_heap" in _memory_viz.compare(
        initial_snapshot["segments"], snapshot["segments"], format_flamegraph=str
    )
    for plot in _memory_viz.trace_plot, _memory_viz.segment_plot:
        assert "add_local_files" in plot(snapshot)
    assert any(get_caller_name(segment) for segment in snapshot["segments"])
    return sorted(snapshot), sorted(snapshot["allocator_settings"])


def check_an_oom_observer_can_take_a_snapshot():
    results = []

    def observe_oom(device, size, limit, free_bytes):
        if not results:  # An observer cannot be detached.
            (entry,) = get_trace_entries("oom")
            assert entry["device_free"] == free_bytes == torch.cuda.mem_get_info()[0]
            results.extend([device, size, limit, entry["size"], get_caller_name(entry)])

    torch._C._cuda_attach_out_of_memory_observer(observe_oom)
    with record_history(), limit_free_memory(64):
        expect_error(torch.OutOfMemoryError, allocate_mib, 100)
    assert results
    return results


def check_profiler_records_allocations_and_ooms():
    options = {"profile_memory": True, "record_shapes": True, "with_stack": True}
    with torch.profiler.profile(**options) as profile:
        tensors = [allocate_mib(4), allocate_mib(0.001)]
        reserved = torch.cuda.memory_reserved()
        del tensors
        expect_error(torch.OutOfMemoryError, allocate_mib, 1 << 20)
    with tempfile.NamedTemporaryFile(suffix=".json") as file:
        profile.export_chrome_trace(file.name)
        with open(file.name) as exported:
            events = json.load(exported)["traceEvents"]
    assert "add_local_files" in _memory_viz.profile_plot(profile)
    events = [event for event in events if event["name"] in ("[memory]", "[OutOfMemory]")]
    assert events[1]["args"]["Total Reserved"] == reserved
    return [(e["name"], e["args"]["Bytes"], e["args"]["Total Allocated"]) for e in events]


def check_cache_info_and_base_allocations():
    library = load_probe_library()
    library.get_largest_free_block.restype = library.get_expandable_bytes.restype = ctypes.c_size_t
    free_bytes = torch.cuda.mem_get_info()[0]
    assert library.get_largest_free_block() == free_bytes
    allocate_mib(free_bytes / MIB * 0.75)
    assert free_bytes * 0.75 <= library.get_largest_free_block() <= free_bytes
    torch.cuda.empty_cache()
    with override_settings("expandable_segments:False"):
        first, second = allocate_mib(2), allocate_mib(2)
        base, size = ctypes.c_void_p(), ctypes.c_size_t()
        library.get_base_allocation(
            ctypes.c_void_p(second.data_ptr()), ctypes.byref(base), ctypes.byref(size)
        )
    assert base.value == first.data_ptr()
    large_tensor = allocate_mib(100)
    assert (library.get_expandable_bytes() >= len(large_tensor)) == uses_pages()
    return size.value


def check_free_memory_callbacks_run_before_the_heap_grows():
    spare = [allocate_mib(100)]

    @ctypes.CFUNCTYPE(ctypes.c_bool)
    def free_spare_tensor():
        had_any = bool(spare)
        spare.clear()
        return had_any

    load_probe_library().set_free_memory_callback(free_spare_tensor)
    tensor = allocate_mib(100)
    load_probe_library().set_free_memory_callback(None)
    assert torch.cuda.memory_reserved() < 2 * len(tensor)
    return spare


# The listeners attached below cannot be detached, so later modules bypass the fast path.


def check_trace_trackers_receive_every_segment_and_block_event():
    library = load_probe_library()
    library.get_tracked_bytes.restype = ctypes.c_int64
    library.start_tracking()
    retained = populate_heap()
    for _ in range(2):
        torch.cuda.synchronize()
        torch.cuda.empty_cache()
        totals = {
            a: library.get_tracked_bytes(a.encode())
            for a in (*BLOCK_ACTIONS, *RESERVED_SIGN_BY_ACTION)
        }
        assert (
            sum(sign * totals[action] for action, sign in RESERVED_SIGN_BY_ACTION.items())
            == get_driver_bytes()
        )
        assert totals["alloc"] - totals["free_completed"] == get_stat("requested_bytes.all.current")
        retained.clear()
    return [totals[action] for action in BLOCK_ACTIONS]


def check_gpu_trace_hooks_receive_each_block_event():
    results = []
    torch._C._activate_gpu_trace()
    _gpu_trace.register_callback_for_memory_allocation(
        lambda address: results.append(("allocate", address))
    )
    _gpu_trace.register_callback_for_memory_deallocation(
        lambda address: results.append(("free", address))
    )
    pointer = allocate_mib(1).data_ptr()
    assert results == [("allocate", pointer), ("free", pointer)]
