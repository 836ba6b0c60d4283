"""A tiny process that ends what the daemon's children leave behind, even after `kill -9`.

It reads one order a line, and ends everything when its input closes:

    + MARK PID    a child with this mark leads the process session PID
    ~ MARK        the child has exited, but others of its group live on
    - MARK        the child and its group are gone
    ! PREFIX      end every process whose mark starts with PREFIX
    x PATH        remove this folder last of all; PATH is in hexadecimal

A process is found by its session, or by the mark that it inherited in its environment. The mark
catches those that called `setsid`, and a child that the daemon died too soon to report.
"""

import os
import select
import signal
import sys
import time
from contextlib import suppress

from mmclient import platform

MARK_VARIABLE = "MM_PROCESS"
GRACE_SECONDS = 0.2
_KILL_ROUNDS = 20
_REST_SECONDS = 0.04
"""Between two searches of all processes, so that a busy daemon's orders share one."""
_NAP_SECONDS = 0.02
"""Lets orders gather: waking this process for each would cost the daemon more than writing it."""


def remove_tree(path: str) -> None:
    """Remove a folder with all that it holds, whatever the modes, and follow no link."""
    import shutil  # the reaper stays small until then

    with suppress(OSError, RecursionError):
        _make_writable(path)
        for _, folders, _, parent in os.fwalk(path):
            for name in folders:
                _make_writable(name, parent)
        shutil.rmtree(path, ignore_errors=True)


def _make_writable(folder: str, parent: int | None = None) -> None:
    with suppress(OSError):
        flags = platform.O_PATH | os.O_DIRECTORY | os.O_NOFOLLOW
        descriptor = os.open(folder, flags, dir_fd=parent)
        try:
            os.chmod(platform.descriptor_path(descriptor), 0o700)
        finally:
            os.close(descriptor)


class _Ending:
    """SIGTERM at once, and SIGKILL after the grace.

    The second search is made even if the first found nothing, since a process shows no mark while
    it starts a program. It is repeated, since one may fork between the search and the kill.
    """

    def __init__(self, prefix: bytes, sessions: set[int]) -> None:
        self.prefix = prefix
        self.sessions = sessions
        self.due = time.monotonic()
        self._rounds = 0

    def signal(self, pids: list[int]) -> bool:
        """Signal the processes that were found, and return whether to search again."""
        first = not self._rounds
        for pid in pids:
            with suppress(OSError):
                os.kill(pid, signal.SIGTERM if first else signal.SIGKILL)
        self._rounds += 1
        self.due = time.monotonic() + (GRACE_SECONDS if first else 0)
        return first or (bool(pids) and self._rounds <= _KILL_ROUNDS)


def _search(endings: list[_Ending]) -> dict[_Ending, list[int]]:
    found: dict[_Ending, list[int]] = {ending: [] for ending in endings}
    leaders = {session: ending for ending in endings for session in ending.sessions}
    prefixes = tuple(ending.prefix for ending in endings)
    for pid in platform.process_ids():
        with suppress(OSError):
            if ending := leaders.get(os.getsid(pid)):
                found[ending].append(pid)
            elif (mark := platform.process_variable(pid, MARK_VARIABLE)).startswith(prefixes):
                found[next(each for each in endings if mark.startswith(each.prefix))].append(pid)
    return found


class _Reaper:
    def __init__(self) -> None:
        self.folders: list[str] = []
        self._sessions: dict[bytes, int] = {}
        self._leaderless: set[bytes] = set()
        self._endings: list[_Ending] = []
        self._rested = 0.0

    def obey(self, order: bytes, mark: bytes, pid: bytes = b"") -> None:
        if order == b"+":
            self._sessions[mark] = int(pid)
        elif order == b"~" and mark in self._sessions:
            self._leaderless.add(mark)
        elif order == b"-":
            self._sessions.pop(mark, None)
        elif order == b"!":
            self._endings.append(_Ending(mark, self._take_sessions(mark)))
        elif order == b"x":
            self.folders.append(os.fsdecode(bytes.fromhex(mark.decode())))

    def _take_sessions(self, prefix: bytes) -> set[int]:
        sessions = set()
        for mark in [mark for mark in self._sessions if mark.startswith(prefix)]:
            session = self._sessions.pop(mark)
            # A leader that is alive again is a stranger who was given the same number.
            if mark not in self._leaderless or session not in platform.process_ids():
                sessions.add(session)
            self._leaderless.discard(mark)
        return sessions

    def work(self) -> float | None:
        """Do what is due. Return the seconds until the next search, or None if there is none."""
        now = time.monotonic()
        if now >= self._rested and (due := [each for each in self._endings if each.due <= now]):
            over = {ending for ending, pids in _search(due).items() if not ending.signal(pids)}
            self._endings = [ending for ending in self._endings if ending not in over]
            now = time.monotonic()
            self._rested = now + _REST_SECONDS
        if not self._endings:
            return None
        return max(now, self._rested, min(ending.due for ending in self._endings)) - now


def main() -> None:
    """Obey orders, and never sleep for long: a full pipe would block the daemon's loop."""
    daemon_mark = sys.argv[1].encode()
    reaper = _Reaper()
    unfinished = b""
    while True:
        if select.select([0], [], [], reaper.work())[0]:
            if not (orders := os.read(0, 1 << 16)):
                break
            *lines, unfinished = (unfinished + orders).split(b"\n")
            for line in lines:
                reaper.obey(*line.split())
            if b"!" not in orders:
                time.sleep(_NAP_SECONDS)
    reaper.obey(b"!", daemon_mark)
    while (seconds := reaper.work()) is not None:
        time.sleep(seconds)
    for folder in reaper.folders:
        remove_tree(folder)
