"""The socket, and the lock that makes one daemon its only owner."""

import fcntl
import grp
import os
import pwd
import socket
import stat
import time
from contextlib import ExitStack, suppress

from mmclient import contract, platform
from mmclient.locks import try_lock
from mmd.errors import MmError
from mmd.service import systemd

_PROBE_SECONDS = 5
_RETRY_SECONDS = 0.002


class Address:
    """While entered, this process is the daemon, and `listener` takes connections."""

    def __enter__(self) -> "Address":
        inherited = systemd.activated_socket()
        if inherited:
            os.environ["MM_SOCKET"] = inherited.getsockname()
        self.is_activated = inherited is not None
        self.path = contract.socket_path()
        _require_private_folder(os.path.dirname(self.path))
        with ExitStack() as held:
            # The file is never removed: two daemons could then each lock one of that name.
            lock = os.open(
                contract.pid_path(self.path), os.O_RDWR | os.O_CREAT | os.O_NOFOLLOW, 0o600
            )
            held.callback(os.close, lock)
            _take(lock, self.path)
            self._leaving = held.enter_context(ExitStack())
            self.listener = inherited or self._bind()
            os.chmod(self.path, 0o600)
            self._held = held.pop_all()
        return self

    def __exit__(self, *_: object) -> None:
        self._held.close()

    def withdraw(self) -> None:
        """Remove the socket, so that new clients wait for the lock and start the next daemon."""
        self._leaving.close()

    def _bind(self) -> socket.socket:
        with suppress(FileNotFoundError):
            if not stat.S_ISSOCK(os.lstat(self.path).st_mode):
                raise MmError(f"{self.path} is not a socket: move it, or set MM_SOCKET")
            os.unlink(self.path)
        listener = socket.socket(socket.AF_UNIX)
        try:
            platform.use_socket_path(listener.bind, self.path)
        except OSError as error:
            raise MmError(f"cannot listen on {self.path}: {error}") from error
        listener.listen(platform.BACKLOG)
        self._leaving.callback(self._unlink, os.lstat(self.path))
        return listener

    def _unlink(self, bound: os.stat_result) -> None:
        with suppress(OSError):
            if os.path.samestat(os.lstat(self.path), bound):  # systemd may have put its own there
                os.unlink(self.path)


def _require_private_folder(folder: str) -> None:
    os.makedirs(folder, 0o700, exist_ok=True)
    found = os.stat(folder)
    shared = found.st_mode & stat.S_IWOTH or (
        found.st_mode & stat.S_IWGRP and not _is_personal_group(found.st_gid)
    )
    if shared or found.st_uid != os.geteuid():
        raise MmError(
            f"other users can write in {folder}, so it cannot hold the socket: "
            "make it yours alone, or set MM_SOCKET"
        )


def _is_personal_group(gid: int) -> bool:
    """Tell whether only this user is in the group. Many systems let it write in new folders."""
    try:
        group, user = grp.getgrgid(gid), pwd.getpwuid(os.geteuid())
    except KeyError:
        return False
    return gid == user.pw_gid and {group.gr_name, *group.gr_mem} == {user.pw_name}


def _take(lock: int, path: str) -> None:
    """Lock the pid file. A client that tests the lock shares it for a moment: wait for that."""
    deadline = time.monotonic() + _PROBE_SECONDS
    while not try_lock(lock, fcntl.LOCK_EX):
        if not try_lock(lock, fcntl.LOCK_SH):
            raise MmError(f"a daemon is already running on {path}; see `mmctl status`")
        fcntl.flock(lock, fcntl.LOCK_UN)
        if time.monotonic() > deadline:
            raise MmError(f"another process keeps {contract.pid_path(path)} locked")
        time.sleep(_RETRY_SECONDS)
    os.ftruncate(lock, 0)
    os.pwrite(lock, b"%d\n" % os.getpid(), 0)
