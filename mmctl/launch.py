"""Starts the daemon for a client that found none."""

import _socket
import fcntl
import os
import subprocess
import sys
import time
from collections.abc import Callable
from io import FileIO

from mmctl import contract
from mmctl.failure import Failure

START_SECONDS = 60
_POLL_SECONDS = 0.005
_REASON_BYTES = 4096


def launch(dial: Callable[[], _socket.socket | None]) -> _socket.socket:
    """Start a daemon, unless another client is doing so, and return the first `dial` that works."""
    try:
        for path in (contract.socket_path(), contract.log_path()):
            _make_private_folder(os.path.dirname(path))
        with _open_log() as log:
            return _await_daemon(dial, log)
    except OSError as error:
        raise Failure(f"cannot start the daemon: {error.filename}: {error.strerror}") from None


def _await_daemon(dial: Callable[[], _socket.socket | None], log: FileIO) -> _socket.socket:
    deadline = time.monotonic() + START_SECONDS
    child = None
    while time.monotonic() < deadline:
        # Racing clients take turns by locking the log, so that only one pays for a start.
        my_turn = child is None and _try_lock(log, fcntl.LOCK_EX)
        if socket := dial():
            return socket
        if my_turn and not _daemon_exists():
            log.seek(0, os.SEEK_END)
            child = _spawn()
        elif child and child.poll() is not None:
            if not _daemon_exists():
                raise Failure(f"the daemon did not start: {_last_words(log, child.returncode)}")
            child = None
        time.sleep(_POLL_SECONDS)
    raise Failure(f"the daemon did not listen within {START_SECONDS} s; see `mmctl logs`")


def _spawn() -> subprocess.Popen[bytes]:
    with _open_log() as log:  # Opened anew, or the daemon would inherit the lock.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "mmd.main"],
            stdin=subprocess.DEVNULL,
            stdout=log,
            stderr=log,
            cwd="/",
            env=contract.minimal_environment(),
            start_new_session=True,
        )


def _make_private_folder(path: str) -> None:
    """Unlike `os.makedirs`, this makes the missing parents private too."""
    if not os.path.isdir(path):
        _make_private_folder(os.path.dirname(path))
        os.makedirs(path, 0o700, exist_ok=True)


def _open_log() -> FileIO:
    return FileIO(contract.log_path(), "a+", opener=lambda path, flags: os.open(path, flags, 0o600))


def _try_lock(file: FileIO, kind: int) -> bool:
    try:
        fcntl.flock(file, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def _daemon_exists() -> bool:
    """Whether a daemon holds the pid file. It may be starting or stopping."""
    try:
        with FileIO(contract.pid_path()) as file:
            return not _try_lock(file, fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def _last_words(log: FileIO, status: int) -> str:
    start = max(log.tell(), log.seek(0, os.SEEK_END) - _REASON_BYTES)
    lines = os.pread(log.fileno(), _REASON_BYTES, start).decode(errors="replace").splitlines()
    return lines[-1].removeprefix("mmd: ") if lines else f"it ended with status {status}"
