"""Starts the daemon for a client that found none."""

import _socket
import fcntl
import os
import subprocess
import sys
import time
from collections.abc import Callable
from contextlib import suppress
from io import FileIO

from mmclient import contract
from mmclient.failure import Failure
from mmclient.locks import SOCKET_GONE, daemon_exists

START_SECONDS = 60
_LEAVE_SECONDS = 6
"""A daemon that is stopping holds the lock without a socket, but not for this long."""
_POLL_SECONDS = 0.005
_EXIT_SECONDS = 2
_REASON_BYTES = 4096


class Launch:
    """One client's attempt to get a daemon running."""

    def __init__(self) -> None:
        self._child: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    def until(self, dial: Callable[[], _socket.socket | None]) -> _socket.socket:
        """Start a daemon, unless another client is doing so, and wait for `dial` to work."""
        try:
            for path in (contract.socket_path(), contract.log_path()):
                _make_private_folder(os.path.dirname(path))
            with _open_log() as log:
                return self._await_daemon(dial, log)
        except OSError as error:
            raise Failure(f"cannot start the daemon: {error}") from None

    def explain_hangup(self) -> None:
        """The daemon listens before it has fully started, so it can still fail after that."""
        if self._child:
            with suppress(subprocess.TimeoutExpired):
                if self._child.wait(_EXIT_SECONDS):
                    self._check_child()

    def _await_daemon(
        self, dial: Callable[[], _socket.socket | None], log: FileIO
    ) -> _socket.socket:
        began, patient = time.monotonic(), True
        while (waited := time.monotonic() - began) < START_SECONDS:
            # Racing clients take turns by locking the log, so that only one pays for a start.
            my_turn = self._child is None and contract.try_lock(log.fileno(), fcntl.LOCK_EX)
            if socket := dial():
                return socket
            if my_turn and not daemon_exists():
                self._spawn()
            self._check_child()
            if patient and waited > _LEAVE_SECONDS:
                patient = False
                if daemon_exists() and not os.path.exists(contract.socket_path()):
                    raise Failure(SOCKET_GONE)
            time.sleep(_POLL_SECONDS)
        raise Failure(f"the daemon did not listen within {START_SECONDS} s; see `mmctl logs`")

    def _spawn(self) -> None:
        with _open_log() as log:  # Opened anew, or the daemon would inherit the lock.
            self._log_start = log.tell()
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "mmd.main"],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env=contract.minimal_environment(),
                start_new_session=True,
            )

    def _check_child(self) -> None:
        """Raise the daemon's own reason if it has failed, unless it only lost to another."""
        if self._child is None or (status := self._child.poll()) is None:
            return
        self._child = None
        if not daemon_exists():
            with _open_log() as log:
                log.seek(max(self._log_start, log.tell() - _REASON_BYTES))
                lines = log.readall().decode(errors="replace").splitlines()
            reason = lines[-1].removeprefix("mmd: ") if lines else f"it ended with status {status}"
            raise Failure(f"the daemon did not start: {reason}")


def _make_private_folder(path: str) -> None:
    """Unlike `os.makedirs`, this makes the missing parents private too."""
    if not os.path.isdir(path):
        _make_private_folder(os.path.dirname(path))
        os.makedirs(path, 0o700, exist_ok=True)


def _open_log() -> FileIO:
    return FileIO(contract.log_path(), "a+", opener=lambda path, flags: os.open(path, flags, 0o600))
