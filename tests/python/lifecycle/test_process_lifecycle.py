"""A process exits with its own status, without a hang or a crash. See scenarios.py."""

import re
import signal
import sys
from pathlib import Path

import pytest

SCENARIOS_PATH = Path(__file__).with_name("scenarios.py")
SCENARIO_EXIT_STATUS = 7
WRITE_WARNING = r"snugfit: warning: report_dir: cannot write \S+: "

# (exit status, pattern for the whole output). Other scenarios exit normally and print nothing.
EXPECTED_OUTCOMES = {
    "sigint_terminates_process": (-signal.SIGINT, r"Traceback.*KeyboardInterrupt\n"),
    "report_directory_is_full": (SCENARIO_EXIT_STATUS, WRITE_WARNING + "No space left on device\n"),
    "report_directory_is_read_only": (SCENARIO_EXIT_STATUS, WRITE_WARNING + "Permission denied\n"),
    "file_descriptors_are_exhausted": (
        SCENARIO_EXIT_STATUS,
        WRITE_WARNING + "Too many open files\n",
    ),
    "summary_directory_is_full": (
        SCENARIO_EXIT_STATUS,
        r"snugfit: [^\n]*No space left on device\n",
    ),
}


@pytest.fixture(scope="module")
def outcomes(snugfit_cli, tmp_path_factory):
    report_directory = tmp_path_factory.mktemp("reports")
    env = {
        "SNUGFIT_CONF": f"idle_release:1ms,report_dir:'{report_directory}'",
        "SNUGFIT_SIM_QUIET": "1",
        "REPORT_DIR": str(report_directory),
    }
    return snugfit_cli(
        "run", "--simulate", "1G", "--", sys.executable, SCENARIOS_PATH, env=env
    ).json


@pytest.mark.parametrize(
    "scenario", re.findall(r"^def scenario_(\w+)", SCENARIOS_PATH.read_text(), re.MULTILINE)
)
def test_scenario_exit_status_and_output(outcomes, scenario):
    exit_status, output = outcomes[scenario]
    expected_status, pattern = EXPECTED_OUTCOMES.get(scenario, (SCENARIO_EXIT_STATUS, ""))
    assert exit_status == expected_status, output
    assert re.fullmatch(pattern, output, re.DOTALL), output
