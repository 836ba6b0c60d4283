"""What one row works with: a scratch folder, the model server, daemons and a stopwatch."""

import http.client
import itertools
import os
import select
import statistics
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from benchmarks.client import PATIENCE_SECONDS
from benchmarks.figures import Wrong, check
from benchmarks.installs import PROGRAMS
from mmclient import platform

PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
_SLICE_SECONDS = 0.1
_EXIT_SECONDS = 10


@dataclass(frozen=True)
class Settings:
    bin: Path = Path(sys.executable).parent
    """The folder of `mm`, `mmctl` and their `python`."""
    peers: bool = False
    smoke: bool = False
    profiler: str | None = None
    profiles: Path = Path()


class Lab(ExitStack):
    """Whatever a row starts here ends with the row."""

    def __init__(self, name, settings):
        super().__init__()
        self.name, self.settings = name, settings
        self.numbers = itertools.count(1)
        self._root = Path(self.enter_context(tempfile.TemporaryDirectory(prefix="mm-")))
        server = self.spawn(sys.executable, PROGRAMS / "model_server.py", env={}, **PIPES)
        port = int(server.stdout.readline())
        self.origin = f"http://127.0.0.1:{port}"
        self._tally = http.client.HTTPConnection("127.0.0.1", port)
        self.callback(self._tally.close)

    def folder(self):
        return Path(tempfile.mkdtemp(dir=self._root))

    def environment(self, **variables):
        """An empty home folder, and nothing of the user's."""
        bare = {"PATH": "/usr/bin:/bin", "HOME": str(self.folder()), "LANG": "C.UTF-8"}
        return bare | {"SHELL": "/bin/bash"} | variables

    def peer(self, install):
        return install() if self.settings.peers else None

    def sized(self, full, smoke):
        return smoke if self.settings.smoke else full

    def spawn(self, *command, **options):
        process = self.enter_context(subprocess.Popen(command, **options))
        self.callback(_end, process)
        return process

    def tally(self):
        """How many completions were asked for so far, and the bytes of the last request."""
        self._tally.request("GET", "/tally")
        return tuple(map(int, self._tally.getresponse().read().split()))

    @contextmanager
    def expecting(self, requests):
        before, _ = self.tally()
        yield
        check("requests to the model", self.tally()[0] - before, requests)

    def race(self, *contestants, rounds=15):
        """The median of what each contestant returns. One that is None, being missing, gets None.

        They take turns, for a tenth of a second or one run, so that a change in the machine's
        speed falls on all alike. The first round is warm-up.
        """
        samples = {run: [] for run in contestants if run}
        for number in self.sized(range(rounds + 1), [1]):
            for run, kept in samples.items():
                deadline = time.monotonic() + self.sized(_SLICE_SECONDS, 0)
                taken = [run()]
                while time.monotonic() < deadline:
                    taken.append(run())
                kept += taken if number else []
        return [statistics.median(samples[run]) if run else None for run in contestants]


def _end(process):
    process.terminate()
    try:
        process.wait(_EXIT_SECONDS)
    except subprocess.TimeoutExpired:
        process.kill()


def run_command(command, env, cwd, stdin=os.devnull):
    """The seconds from starting a command to its exit, and what it printed."""
    with (
        open(stdin) as source,
        tempfile.TemporaryFile("w+") as output,
        tempfile.TemporaryFile("w+") as errors,
    ):
        began = time.perf_counter()
        process = subprocess.Popen(
            command, env=env, cwd=cwd, stdin=source, stdout=output, stderr=errors
        )
        exited = platform.open_process(process.pid)  # `wait` with a time-out would poll
        if not select.select([exited], [], [], PATIENCE_SECONDS)[0]:
            process.kill()
        seconds = time.perf_counter() - began
        os.close(exited)
        output.seek(0)
        errors.seek(0)
        if process.wait():
            said = (errors.read() or output.read())[-500:]
            raise Wrong(f"{Path(command[0]).name} exited with {process.returncode}: {said}")
        return seconds, output.read()
