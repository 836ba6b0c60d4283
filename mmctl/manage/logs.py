"""`mmctl logs`."""

import os
import time
from collections import deque
from collections.abc import Iterator
from contextlib import suppress

from mmclient import contract
from mmclient.contract import Failure
from mmclient.text import inert
from mmctl.manage import service
from mmctl.manage.output import show, show_json
from mmctl.stdio import warn

_POLL_SECONDS = 0.2


def logs(lines: int, follow: bool, as_json: bool) -> None:
    if follow and as_json:
        raise Failure("--follow and --json don't go together", contract.BAD_USAGE)
    if service.is_enabled():
        _from_journal(lines, follow, as_json)
        return
    path = contract.log_path()
    tail = deque[str](maxlen=lines)
    position = 0
    for file in (f"{path}.1", path):
        with suppress(FileNotFoundError), open(file, "rb") as log:
            tail.extend(map(_text, log))
            position = log.tell() if file == path else 0
    if as_json:
        show_json({"source": path, "lines": list(tail)})
        return
    if not tail:
        warn(f"mmctl: nothing has been logged in {path}")
    show(*tail)
    if follow:
        for line in _new_lines(path, position):
            show(_text(line))


def _text(line: bytes) -> str:
    return inert(line.decode(errors="replace").removesuffix("\n"))


def _new_lines(path: str, position: int) -> Iterator[bytes]:
    """Follow the file by its name, since the daemon starts a new file when one is full."""
    while True:
        time.sleep(_POLL_SECONDS)
        with suppress(FileNotFoundError), open(path, "rb") as log:
            log.seek(position if position <= log.seek(0, os.SEEK_END) else 0)
            yield from log
            position = log.tell()


def _from_journal(lines: int, follow: bool, as_json: bool) -> None:
    # Not `--user`: root's entries, and all those of a volatile journal, are in the system's files.
    command = ["journalctl", "--user-unit=mmd.service", "--quiet", "--no-pager", f"--lines={lines}"]
    if not as_json:
        os.execvp(command[0], [*command, "--follow"] if follow else command)
    import subprocess

    done = subprocess.run(command, stdout=subprocess.PIPE, check=False)
    if done.returncode:
        raise Failure(f"journalctl exited with status {done.returncode}")
    show_json({"source": "journal", "lines": list(map(_text, done.stdout.splitlines()))})
