"""Run workloads on the current CUDA device."""

import argparse
import importlib
import random

import torch

from bench.workloads import WORKLOADS, Workload


def run_workload(workload: Workload, step_count: int | None = None) -> None:
    torch.manual_seed(0)
    module = importlib.import_module(f"bench.workloads.{workload.module}")
    iterations = getattr(module, workload.name)(random.Random(workload.name))
    for _ in range(step_count or workload.step_count):
        next(iterations)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", choices=WORKLOADS)
    run_workload(WORKLOADS[parser.parse_args().name])
