"""Imports PyTorch once, then runs each received function in a forked child, under snugfit."""

import os
import pickle
import signal
import sys
import tempfile
import traceback

import pytest  # noqa: F401 (the functions' modules import it)
import torch._dynamo  # noqa: F401 (optimizers import it, which takes seconds)

import snugfit

TIMEOUT_SECONDS = 300


def run_in_child(call, environment, result_file, output_file):
    os.dup2(output_file.fileno(), 1)
    os.dup2(output_file.fileno(), 2)
    signal.alarm(TIMEOUT_SECONDS)
    try:
        os.environ.update(environment)
        snugfit.install()
        pickle.dump(pickle.loads(call)(), result_file)
        result_file.flush()
        sys.stdout.flush()
    except BaseException:
        traceback.print_exc()
        os._exit(1)
    os._exit(0)


while sys.stdin.buffer.peek():
    request = pickle.load(sys.stdin.buffer)
    with tempfile.TemporaryFile() as result, tempfile.TemporaryFile() as output:
        if (child := os.fork()) == 0:
            run_in_child(*request, result, output)
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        result.seek(0)
        output.seek(0)
        pickle.dump((status, result.read(), output.read()), sys.stdout.buffer)
        sys.stdout.flush()
