"""File locks, by which clients know of a daemon without connecting to it."""

import fcntl
from io import FileIO

from mmclient import contract

SOCKET_GONE = "a daemon holds the lock, but its socket is gone; `mmctl stop` ends it"


def daemon_exists() -> bool:
    """Whether a daemon holds the pid file. It may be starting or stopping."""
    try:
        with FileIO(contract.pid_path()) as file:
            return not contract.try_lock(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False
