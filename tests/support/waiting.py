"""Waiting for something to become true, instead of sleeping."""

import time
from contextlib import suppress
from pathlib import Path

from mmclient import platform

PATIENCE_SECONDS = 30


def wait_until(condition, seconds=PATIENCE_SECONDS):
    """The first true value of `condition()`."""
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, f"still false after {seconds} s: {condition}"
        time.sleep(0.005)
    return value


def next_tick():
    """Wait for the clock that stamps files, so that a change from now on is dated after now."""
    now = time.time_ns()
    wait_until(lambda: platform.file_time_ns() > now)


def is_running(pid):
    """Whether the process exists and is not a zombie."""
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] not in "ZX"
    except OSError:
        return False


def open_files(pid):
    """The paths that a process has open. It may close some meanwhile."""
    found = []
    for descriptor in Path(f"/proc/{pid}/fd").iterdir():
        with suppress(FileNotFoundError):
            found.append(descriptor.readlink())
    return found


def processes_in(folder):
    """The command lines of the processes that work in this folder."""
    return list(_command_lines(folder).values())


def sleepers_in(folder):
    """The ids of the `sleep` processes there. `$$` in a sandbox would give its own numbers."""
    return [pid for pid, line in _command_lines(folder).items() if line.startswith("sleep\0")]


def _command_lines(folder):
    found = {}
    for process in Path("/proc").glob("[0-9]*"):
        with suppress(OSError):
            if (process / "cwd").readlink() == folder:
                found[int(process.name)] = (process / "cmdline").read_text()
    return found


def children(mm, module):
    """The ids of the living processes below the daemon whose command line names this module."""
    family, found = [mm.pid], []
    for pid in family:
        with suppress(OSError):
            family += map(int, Path(f"/proc/{pid}/task/{pid}/children").read_text().split())
            if module in Path(f"/proc/{pid}/cmdline").read_text():
                found.append(pid)
    return found
