"""A tiny process that ends what the daemon's children leave behind, even after `kill -9`.

It reads one order a line, and ends everything when its input closes:

    + MARK PID    a child with this mark leads the process session PID
    ~ MARK        the child has exited, but others of its group live on
    - MARK        the child and its group are gone
    ! PREFIX      end every process whose mark starts with PREFIX

A process is found by its session, or by the mark that it inherited in its environment. The mark
catches those that called `setsid`, and a child that the daemon died too soon to report.
"""

import os
import signal
import sys
import time
from contextlib import suppress

MARK_VARIABLE = "MM_PROCESS"
GRACE_SECONDS = 0.2
_MARK_ENTRY = f"\0{MARK_VARIABLE}=".encode()
_KILL_ROUNDS = 20
_EXEC_SECONDS = 0.1


def _mark_of(pid: int) -> bytes:
    with open(f"/proc/{pid}/environ", "rb", buffering=0) as environment:
        return (b"\0" + environment.read()).partition(_MARK_ENTRY)[2].partition(b"\0")[0]


def _signal_all(prefixes: tuple[bytes, ...], sessions: set[int], number: int) -> bool:
    found = False
    for pid in map(int, filter(str.isdigit, os.listdir("/proc"))):
        with suppress(OSError):
            if os.getsid(pid) in sessions or _mark_of(pid).startswith(prefixes):
                os.kill(pid, number)
                found = True
    return found


class _Reaper:
    def __init__(self) -> None:
        self.sessions: dict[bytes, int] = {}
        self.leaderless: set[bytes] = set()

    def obey(self, lines: list[bytes]) -> None:
        prefixes = []
        for order, mark, *pid in map(bytes.split, lines):
            if order == b"+":
                self.sessions[mark] = int(pid[0])
            elif order == b"~" and mark in self.sessions:
                self.leaderless.add(mark)
            elif order == b"-":
                self.sessions.pop(mark, None)
            elif order == b"!":
                prefixes.append(mark)
        if prefixes:
            self.end(tuple(prefixes))

    def end(self, prefixes: tuple[bytes, ...]) -> None:
        sessions = set()
        for mark in [mark for mark in self.sessions if mark.startswith(prefixes)]:
            session = self.sessions.pop(mark)
            # A leader that is alive again is a stranger who was given the same number.
            if mark not in self.leaderless or not os.path.exists(f"/proc/{session}"):
                sessions.add(session)
            self.leaderless.discard(mark)
        if _signal_all(prefixes, sessions, signal.SIGTERM):
            time.sleep(GRACE_SECONDS)
            for _ in range(_KILL_ROUNDS):  # a process may fork between the search and the kill
                if not _signal_all(prefixes, sessions, signal.SIGKILL):
                    break


def main(daemon_mark: bytes) -> None:
    reaper, unfinished = _Reaper(), b""
    while orders := os.read(0, 1 << 16):
        *lines, unfinished = (unfinished + orders).split(b"\n")
        reaper.obey(lines)
    reaper.end((daemon_mark,))
    time.sleep(_EXEC_SECONDS)  # a child shows no mark until it has started its program
    reaper.end((daemon_mark,))


if __name__ == "__main__":
    main(sys.argv[1].encode())
