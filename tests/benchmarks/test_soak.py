"""The soak still runs and passes its own checks. No time is asserted."""

import subprocess
import sys

import pytest

from tests.support import ROOT


@pytest.mark.sandbox
@pytest.mark.parametrize(
    ("part", "figure"), [("endurance", "Processes"), ("isolation", "A module floods")]
)
def test_each_part_runs_to_its_last_figure(part, figure):
    command = [sys.executable, "-m", "benchmarks.soak", "--smoke", "--in-place", part]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert figure in done.stdout.splitlines()[-1]
