"""Record the workloads on the simulated GPU, into build/traces."""

import argparse

from bench.workloads import WORKLOADS
from bench.workloads.record import record_trace


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench.workloads", description=__doc__)
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help=f"record these even if a trace exists: {', '.join(WORKLOADS)}",
    )
    names = parser.parse_args().names
    if unknown_names := [name for name in names if name not in WORKLOADS]:
        parser.error(f"unknown workload {unknown_names[0]}; choose from {', '.join(WORKLOADS)}")
    for workload in WORKLOADS.values():
        if workload.name in names or not (names or workload.trace_path.exists()):
            record_trace(workload)


main()
