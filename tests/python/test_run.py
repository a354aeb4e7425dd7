"""`snugfit run` and `snugfit settings`."""

import os
import pty
import re
import signal
import subprocess
import sys

import pytest

RUN_COMMAND = [sys.executable, "-m", "snugfit", "run", "--"]
PEAKS_PATTERN = re.compile(r"GPU (\d), (.+): peak live ([\d.]+) MiB, peak reserved ([\d.]+) MiB")


def test_forwards_streams_arguments_and_exit_status(snugfit_cli):
    script = 'cat; echo "$@"; echo problem >&2; exit 7'
    arguments = ["sh", "-c", script, "sh", "--", "--gpus", "$HOME *"]
    result = snugfit_cli("run", "--", *arguments, input="input\n", expected_status=7)
    assert result.stdout == "input\n-- --gpus $HOME *\n"
    assert result.stderr.startswith("problem\nsnugfit: no process used the allocator")


@pytest.mark.parametrize("fatal_signal", [signal.SIGINT, signal.SIGKILL, signal.SIGPIPE])
def test_propagates_terminating_signal(snugfit_cli, fatal_signal):
    result = snugfit_cli(
        "run", "sh", "-c", f"kill -{fatal_signal.value} $$", expected_status=-fatal_signal
    )
    assert result.stderr.startswith("snugfit: no process")


PRINT_SIGNALS_SCRIPT = """
import signal, sys
awaited = {signal.SIGINT, signal.SIGUSR1, signal.SIGTERM}
signal.pthread_sigmask(signal.SIG_BLOCK, awaited)
print("ready", flush=True)
while (number := signal.sigwait(awaited)) != signal.SIGTERM:
    print(signal.Signals(number).name, flush=True)
sys.exit(9)
"""


def test_each_signal_reaches_the_command_once():
    pty_master, pty_slave = pty.openpty()
    command = ["setsid", "--ctty", *RUN_COMMAND, sys.executable, "-c", PRINT_SIGNALS_SCRIPT]
    with subprocess.Popen(command, stdin=pty_slave, stdout=subprocess.PIPE, text=True) as run:
        assert run.stdout.readline() == "ready\n"
        for sent_signal in (signal.SIGUSR1, signal.SIGINT):
            run.send_signal(sent_signal)
            assert run.stdout.readline() == f"{sent_signal.name}\n"
        # While snugfit is stopped, so that a second copy could not merge with the first.
        run.send_signal(signal.SIGSTOP)
        os.waitpid(run.pid, os.WUNTRACED)
        os.write(pty_master, b"\x03")
        assert run.stdout.readline() == "SIGINT\n"
        run.send_signal(signal.SIGCONT)
        run.terminate()
        assert (run.stdout.read(), run.wait()) == ("", 9)
    os.close(pty_master)
    os.close(pty_slave)


def test_reports_spawn_failure(snugfit_cli, tmp_path):
    missing = snugfit_cli("run", "--", "no-such-program", expected_status=127)
    assert missing.stderr == "snugfit: no-such-program: command not found\n"
    assert "try: python train.py" in snugfit_cli("run", "train.py", expected_status=127).stderr
    assert "Permission denied" in snugfit_cli("run", "--", tmp_path, expected_status=126).stderr
    assert "give a command" in snugfit_cli("run", "--", expected_status=2).stderr


@pytest.mark.parametrize(
    ("flags", "settings", "expected_message"),
    [
        ("", "limit:6", "SNUGFIT_CONF: limit: '6' needs a unit"),
        ("--simulate 6", "", "--simulate: '6' needs a unit"),
        ("--gpus 2", "", "--gpus describes a simulated GPU"),
        ("--held-by-others 0", "", "--held-by-others describes a simulated GPU"),
        ("--simulate 1G --gpus 0", "", "--gpus must be from 1"),
        ("--simulate 1G --held-by-others 2G", "", "exceeds the capacity"),
        ("--record missing/trace.csv", "", "cannot record to"),
    ],
)
def test_rejects_invalid_options_before_spawning(
    snugfit_cli, tmp_path, flags, settings, expected_message
):
    arguments = ["run", *flags.split(), "--", "echo", "started"]
    result = snugfit_cli(
        *arguments, env={"SNUGFIT_CONF": settings}, expected_status=2, cwd=tmp_path
    )
    assert expected_message in result.stderr
    assert result.stdout == ""


def test_simulates_only_when_asked_and_keeps_the_users_preload(snugfit_cli):
    print_environment = [
        "sh",
        "-c",
        'echo "$LD_PRELOAD" $SNUGFIT_SIM_CARD_BYTES $SNUGFIT_SIM_OTHERS_BYTES',
    ]
    env = {"LD_PRELOAD": "libm.so.6"}
    unsimulated = snugfit_cli("run", *print_environment, env=env)
    assert re.fullmatch(r"libm.so.6:[^:]*libsnugfit_preload.so\n", unsimulated.stdout)
    assert (
        snugfit_cli("run", "--allocator", "torch", *print_environment, env=env).stdout
        == "libm.so.6\n"
    )
    assert "simulated" not in unsimulated.stderr
    flags = ["--simulate", "1.5 gb", "--held-by-others", "2M"]
    simulated = snugfit_cli("run", *flags, *print_environment, env=env)
    assert re.fullmatch(
        r"libm.so.6:.*preload.so:.*libcuda.so.1 1610612736 2097152\n", simulated.stdout
    )
    assert (
        "simulated GPU (1 x 1.50 GiB, 2.0 MiB of each used by other processes)" in simulated.stderr
    )


@pytest.mark.parametrize(
    ("allocator", "backend", "label"),
    [("snugfit", "snugfit", "snugfit"), ("torch", "native", "PyTorch's allocator")],
)
def test_summary_has_the_lifetime_peaks_of_each_device(simulate, allocator, backend, label):
    script = """
        import snugfit, torch
        snugfit.install()
        for device, reset in enumerate([torch.cuda, torch.accelerator]):
            torch.empty(100 * (device + 1) << 20, dtype=torch.uint8, device=device)
            torch.cuda.empty_cache()
            reset.reset_peak_memory_stats(device)
            assert torch.cuda.max_memory_allocated(device) == 0
        print(torch.cuda.get_allocator_backend())
    """
    result = simulate(script, "--gpus", "3", "--allocator", allocator, env={"SNUGFIT": "1"})
    assert result.stdout == f"{backend}\n"
    rows = PEAKS_PATTERN.findall(result.stderr)
    assert [row[:3] for row in rows] == [("0", label, "100.0"), ("1", label, "200.0")]
    assert all(0 <= float(reserved) - float(live) < 64 for _, _, live, reserved in rows)


def test_summary_lists_each_process_that_used_cuda(simulate):
    result = simulate("""
        import multiprocessing, os, torch

        def allocate(mib, callback=lambda: None):
            torch.empty(mib << 20, dtype=torch.uint8, device="cuda")
            callback()

        def run_in_fork(*arguments, target=allocate):
            worker = multiprocessing.get_context("fork").Process(target=target, args=arguments)
            worker.start()
            worker.join()

        run_in_fork(30)
        run_in_fork(40, lambda: os._exit(0))
        allocate(50)
        run_in_fork(target=print)  # Like a DataLoader worker, it inherits the parent's statistics.
    """)
    assert sorted(row[1:3] for row in PEAKS_PATTERN.findall(result.stderr)) == [
        ("snugfit", "30.0"),
        ("snugfit", "50.0"),
    ]
    assert result.stderr.count("wrote no statistics") == 1


def test_settings_lists_the_options_and_checks_the_environment(snugfit_cli):
    assert "\nlimit: SIZE" in snugfit_cli("settings").stdout
    result = snugfit_cli(
        "settings", env={"PYTORCH_ALLOC_CONF": "max_split_size_mb:1"}, expected_status=2
    )
    assert "PYTORCH_ALLOC_CONF: max_split_size_mb: '1' is out of range" in result.stderr
