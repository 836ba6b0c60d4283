"""The pid files, by which clients know of daemons without connecting to them."""

import fcntl
import os
import zlib
from io import FileIO

from mmclient import contract, platform

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Mapping

SOCKET_GONE = "a daemon holds the lock, but its socket is gone; `mmctl stop` ends it"


def try_lock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def daemon_exists(socket_path: str) -> bool:
    """Tell whether a daemon holds this socket's pid file. It may be starting or stopping."""
    try:
        with FileIO(contract.pid_path(socket_path)) as file:
            return not try_lock(file.fileno(), fcntl.LOCK_SH)
    except FileNotFoundError:
        return False


def recorded_pid(socket_path: str) -> int:
    """Return the number in the pid file. Raise `OSError` or `ValueError` if there is none."""
    with FileIO(contract.pid_path(socket_path)) as file:
        return int(file.readall())


def describe_suspension(socket_path: str) -> str | None:
    """Say that this socket's daemon is suspended, if it is."""
    try:
        pid = recorded_pid(socket_path)
        if not platform.is_suspended(pid):
            return None
    except (OSError, ValueError):
        return None
    return (
        f"the daemon (pid {pid}) is stopped by a signal and does not answer; "
        f"`kill -CONT {pid}` wakes it, and `mmctl stop` ends it"
    )


def private_socket_path(env: "Mapping[str, str]", process: object) -> str:
    """Return the socket of the daemon for clients with this `describe_process` result."""
    # Not beside the main socket: a confined client may be unable to write there.
    name = f"{_private_prefix(env)}{_checksum(repr(process))}.sock"
    return os.path.join(contract.state_dir(env), name)


def private_socket_paths(env: "Mapping[str, str]") -> list[str]:
    """Return the sockets of the private daemons that run beside this environment's daemon."""
    folder = contract.state_dir(env)
    names = os.listdir(folder) if os.path.isdir(folder) else []
    prefix = _private_prefix(env)
    sockets = [name for name in names if name.startswith(prefix) and name.endswith(".sock")]
    return list(filter(daemon_exists, (os.path.join(folder, name) for name in sockets)))


def _private_prefix(env: "Mapping[str, str]") -> str:
    return f"mmd-{_checksum(contract.socket_path(env))}-"


def _checksum(text: str) -> str:
    return f"{zlib.crc32(os.fsencode(text)):08x}"
