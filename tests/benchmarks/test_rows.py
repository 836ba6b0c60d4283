"""The benchmark's rows still run and pass their own checks. No time is asserted."""

import shutil
import subprocess
import sys
from xml.etree import ElementTree

import pytest

from benchmarks import publish, work
from benchmarks.daemon import Daemon
from benchmarks.figures import Wrong, faster
from benchmarks.lab import Lab, Settings
from benchmarks.rows import GROUPS
from tests.support import ROOT


@pytest.mark.sandbox
@pytest.mark.parametrize("group", GROUPS)
def test_every_row_gives_a_figure(group):
    command = [sys.executable, "-m", "benchmarks", "--smoke", "--no-peers", "--in-place", group]
    done = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    shown = {line[8:].split()[0] for line in done.stdout.splitlines()}
    assert shown == {row.__name__ for row in GROUPS[group].ROWS}


def test_a_run_that_skips_its_work_does_not_count():
    with Lab("skipping", Settings(smoke=True)) as lab:
        without_bash = work.turn(Daemon(lab), "bash-2", tools=[])
        with pytest.raises(Wrong, match="0 results"):
            without_bash()


def test_publishing_replaces_only_the_figures(tmp_path):
    page = tmp_path / "performance.md"
    shutil.copy(publish.PAGE, page)
    for seconds in (0.001, 0.002):
        figures = [faster("a & b", seconds, "one", 0.004, 3), faster("c", 1, "other", None, 3)]
        publish.publish(figures, page)
    text = page.read_text()
    assert text.count("| a & b |") == 1
    assert "| a & b | 2 ms | one: 4 ms (mm is 2.0× faster) | 3× faster: **missed** |" in text
    assert "| c | 1 s | other | 3× faster: missing |" in text
    assert text.endswith(publish.PAGE.read_text().split(publish.END)[1])
    assert "mm, 2 ms" in ElementTree.parse(page.with_suffix(".svg")).getroot().itertext()
