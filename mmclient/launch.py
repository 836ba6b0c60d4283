"""Starts a daemon for a client that found none."""

import _socket
import fcntl
import os
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from io import FileIO

from mmclient import contract
from mmclient.contract import Failure
from mmclient.locks import SOCKET_GONE, daemon_exists, describe_suspension, try_lock

_LEAVE_SECONDS = 6
"""A daemon that is stopping holds the lock without a socket, but not for this long."""
_POLL_SECONDS = 0.005
_EXIT_SECONDS = 2
_REASON_BYTES = 4096

Dial = Callable[[str], _socket.socket | None]


class Launch:
    """One client's attempt to get a daemon running. A `private` daemon ends when it is idle."""

    def __init__(self, env: Mapping[str, str], *, private: bool) -> None:
        self._env = contract.minimal_environment(env)
        self._socket_path = contract.socket_path(env)
        self._log_path = contract.log_path(env)
        self._options = ["--until-idle"] if private else []
        self._child: subprocess.Popen[bytes] | None = None
        self._log_start = 0

    def until(self, dial: Dial) -> _socket.socket:
        """Start a daemon, unless another client is doing so, and wait for `dial` to work."""
        try:
            for path in (self._socket_path, self._log_path):
                _make_private_folder(os.path.dirname(path))
            with self._open_log() as log:
                return self._await_daemon(dial, log)
        except OSError as error:
            raise Failure(f"cannot start the daemon: {error}") from None

    def explain_hangup(self) -> None:
        """Raise the daemon's reason if it failed after it had begun to listen."""
        if self._child:
            with suppress(subprocess.TimeoutExpired):
                if self._child.wait(_EXIT_SECONDS):
                    self._check_child()

    def _await_daemon(self, dial: Dial, log: FileIO) -> _socket.socket:
        began = time.monotonic()
        is_explained = False
        while (waited := time.monotonic() - began) < contract.START_SECONDS:
            # Racing clients take turns by locking the log, so that only one pays for a start.
            my_turn = self._child is None and try_lock(log.fileno(), fcntl.LOCK_EX)
            if socket := dial(self._socket_path):
                return socket
            if my_turn and not daemon_exists(self._socket_path):
                self._spawn()
            self._check_child()
            if waited > _LEAVE_SECONDS and not is_explained:
                is_explained = True
                self._explain_delay()
            time.sleep(_POLL_SECONDS)
        raise Failure(
            f"the daemon did not listen within {contract.START_SECONDS} s; see `mmctl logs`"
        )

    def _explain_delay(self) -> None:
        if daemon_exists(self._socket_path) and not os.path.exists(self._socket_path):
            raise Failure(describe_suspension(self._socket_path) or SOCKET_GONE)

    def _spawn(self) -> None:
        with self._open_log() as log:  # A new descriptor, which does not hold the lock.
            self._log_start = log.tell()
            self._child = subprocess.Popen(
                [sys.executable, "-P", "-m", "mmd.main", *self._options],
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                cwd="/",
                env=self._env,
                start_new_session=True,
            )
        # A program that outlives its daemon would otherwise keep it as a zombie.
        threading.Thread(target=self._child.wait, name="mmd", daemon=True).start()

    def _check_child(self) -> None:
        """Raise the daemon's own reason if it has failed, unless it only lost to another."""
        if self._child is None or (status := self._child.returncode) is None:
            return
        self._child = None
        if not daemon_exists(self._socket_path):
            with self._open_log() as log:
                log.seek(max(self._log_start, log.tell() - _REASON_BYTES))
                lines = log.readall().decode(errors="replace").splitlines()
            reason = lines[-1].removeprefix("mmd: ") if lines else f"it ended with status {status}"
            raise Failure(f"the daemon did not start: {reason}")

    def _open_log(self) -> FileIO:
        return FileIO(self._log_path, "a+", opener=lambda path, flags: os.open(path, flags, 0o600))


def _make_private_folder(path: str) -> None:
    """Make a folder and, unlike `os.makedirs`, make its missing parents private too."""
    if not os.path.isdir(path):
        _make_private_folder(os.path.dirname(path))
        os.makedirs(path, 0o700, exist_ok=True)
