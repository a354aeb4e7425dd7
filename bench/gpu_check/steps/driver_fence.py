"""What does cuCtxRecordEvent cost, and which work does it cover?"""

from collections.abc import Callable
from ctypes import byref, c_uint64
from statistics import median

from bench.gpu_check import driver, kernels
from bench.gpu_check.step import note, require

LIMIT_S = 20

_KERNEL_MS = 200
_PER_THREAD_STREAM = 2


def _make_graph_launcher() -> Callable[[], None]:
    stream, graph = driver.create_stream(), c_uint64()
    driver.call("cuStreamBeginCapture_v2", stream, 0)
    kernels.launch_spin(stream, _KERNEL_MS)
    driver.call("cuStreamEndCapture", stream, byref(graph))
    executable = driver.call_for_result("cuGraphInstantiateWithFlags", graph, 0)
    return lambda: driver.call("cuGraphLaunch", executable, stream)


def _launch_on_destroyed_stream() -> None:
    stream = driver.create_stream()
    kernels.launch_spin(stream, _KERNEL_MS)
    driver.call("cuStreamDestroy_v2", stream)


def main() -> None:
    context = driver.initialize_context()
    kernels.launch_spin(0, 0)
    fence, side_stream, unrelated_stream = (
        driver.create_event(),
        driver.create_stream(),
        driver.create_stream(),
    )

    def measure_record_us() -> float:
        return driver.measure_us(driver.call, "cuCtxRecordEvent", context, fence)

    submitters: dict[str, Callable[[], None]] = {
        "the default stream": lambda: kernels.launch_spin(0, _KERNEL_MS),
        "a non-blocking stream": lambda: kernels.launch_spin(side_stream, _KERNEL_MS),
        "the per-thread stream": lambda: kernels.launch_spin(_PER_THREAD_STREAM, _KERNEL_MS),
        "another thread": lambda: driver.run_on_new_thread(
            lambda: kernels.launch_spin(side_stream, _KERNEL_MS)
        ),
        "a graph": _make_graph_launcher(),
        "a destroyed stream": _launch_on_destroyed_stream,
    }
    uncovered_names = []
    for name, submit in submitters.items():
        driver.synchronize()
        submit()
        record_us = measure_record_us()
        is_pending = driver.try_call("cuEventQuery", fence) == "CUDA_ERROR_NOT_READY"
        kernels.launch_spin(unrelated_stream, 0)
        later_work_us = driver.measure_us(driver.call, "cuStreamSynchronize", unrelated_stream)
        # If recording blocked until the kernel ended, a completed fence is correct.
        is_covered = is_pending or record_us > _KERNEL_MS * 500
        finding = {"covered": is_covered, "record_us": record_us, "later_work_us": later_work_us}
        note(f"a {_KERNEL_MS} ms kernel on {name}", finding)
        if not is_covered:
            uncovered_names.append(name)

    streams: list[int] = []
    for stream_count in (1, 8, 32, 128):
        streams += [driver.create_stream() for _ in range(stream_count - len(streams))]
        record_times, query_times = [], []
        for _ in range(20):
            for stream in streams:
                kernels.launch_spin(stream, 1)
            record_times.append(measure_record_us())
            query_times.append(driver.measure_us(driver.try_call, "cuEventQuery", fence))
            driver.synchronize()
        costs = {
            "record_us": round(median(record_times), 1),
            "query_us": round(median(query_times), 1),
        }
        note(f"{stream_count} busy streams", costs)
    require(not uncovered_names, f"the fence covers work on {', '.join(uncovered_names)}")
