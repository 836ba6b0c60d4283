"""A daemon of one's own, with default settings and an empty store."""

import json
import signal
import socket
import subprocess
import time
from contextlib import suppress
from pathlib import Path

from benchmarks.client import Client
from benchmarks.figures import Wrong
from benchmarks.lab import run_command


class Daemon:
    def __init__(self, lab, **variables):
        self.lab, self.bin = lab, lab.settings.bin
        self.home, self.cwd = lab.folder(), lab.folder()
        self.env = lab.environment(MM_HOME=str(self.home), OLLAMA_HOST=lab.origin, **variables)
        self._profiler = None
        lab.callback(self.stop)
        self.start()

    def start(self):
        settings = self.lab.settings
        profile = settings.profiles / f"{self.lab.name}-{next(self.lab.numbers)}"
        if settings.profiler == "cprofile":
            self._start_under_cprofile(f"{profile}.prof")
        self.run("mmctl", "start")
        if settings.profiler == "py-spy":
            options = ("--nonblocking", "--rate=500", "--format=raw", f"--output={profile}.txt")
            command = ("py-spy", "record", f"--pid={self.pid}", *options)
            self._profiler = subprocess.Popen(command, stdout=subprocess.DEVNULL)

    def _start_under_cprofile(self, output):
        command = (self.bin / "python", "-P", "-m", "cProfile", "-o", output, "-m", "mmd.main")
        self._profiler = subprocess.Popen(command, env=self.env, stderr=subprocess.DEVNULL)
        while not (self.home / "mmd.sock").exists():
            if self._profiler.poll() is not None:
                raise Wrong("the daemon did not start under cProfile")
            time.sleep(0.01)

    def stop(self):
        if self._profiler and self.lab.settings.profiler == "py-spy":
            self._profiler.send_signal(signal.SIGINT)
            self._profiler.wait()
        seconds, _ = self.run("mmctl", "stop")
        if self._profiler:
            self._profiler.wait()
        return seconds

    def run(self, program, *arguments, **options):
        """Run `mm`, `mmctl` or their `python`: the seconds taken, and the output."""
        return run_command([self.bin / program, *arguments], self.env, self.cwd, **options)

    def agent(self, script="say", **keys):
        """Write an agent file whose model follows one of the model server's scripts."""
        model = {"provider": "openai", "name": script, "baseUrl": f"{self.lab.origin}/v1"}
        path = self.cwd / f"agent{next(self.lab.numbers)}.yaml"
        path.write_text(json.dumps({"model": model} | keys, default=str, indent=1))
        return str(path)

    def callees(self, count, script="say"):
        return {f"callee{number}": {"path": self.agent(script)} for number in range(count)}

    def connect(self, agent, **hello):
        connection = socket.socket(socket.AF_UNIX)
        connection.connect(str(self.home / "mmd.sock"))
        client = Client(connection, self.cwd)
        self.lab.callback(client.close)
        usual = {"agent": agent, "env": self.env, "cwd": str(self.cwd), "approvals": False}
        client.call("_mm/hello", **usual | {"yolo": True} | hello)
        return client

    @property
    def pid(self):
        return int((self.home / "mmd.sock.pid").read_text())

    def family(self):
        """The /proc folders of the daemon and of every process below it."""
        folders = [Path(f"/proc/{self.pid}")]
        for folder in folders:
            for line in _lines_of_threads(folder, "children"):
                folders += [Path("/proc", pid) for pid in line.split()]
        return folders

    def memory(self, field="VmRSS", with_children=True, file="status"):
        """Resident bytes. `VmHWM` gives the peak."""
        family = self.family() if with_children else self.family()[:1]
        lines = (line for folder in family for line in _lines(folder / file))
        return sum(int(line.split()[1]) * 1024 for line in lines if line.startswith(field))

    def cpu_seconds(self):
        lines = (line for each in self.family() for line in _lines_of_threads(each, "schedstat"))
        return sum(int(line.split()[0]) for line in lines) / 1e9


def _lines_of_threads(process, name):
    with suppress(FileNotFoundError, ProcessLookupError):
        return [line for thread in (process / "task").iterdir() for line in _lines(thread / name)]
    return []


def _lines(path):
    """None, of a process that has just ended."""
    with suppress(FileNotFoundError, ProcessLookupError):
        return path.read_text().splitlines()
    return []
