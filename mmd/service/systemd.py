"""systemd's protocols: sd_listen_fds(3), sd_notify(3) and the journal's stream."""

import os
import socket
from contextlib import suppress

from mmd.errors import MmError

_FIRST_DESCRIPTOR = 3


def activated_socket() -> socket.socket | None:
    """Return the socket that systemd listens on for this process, if any."""
    pid, count = os.environ.pop("LISTEN_PID", ""), os.environ.pop("LISTEN_FDS", "")
    if pid != str(os.getpid()) or not count:
        return None
    listener = socket.socket(fileno=_FIRST_DESCRIPTOR)
    listener.set_inheritable(False)
    if (
        (count, listener.family, listener.type) != ("1", socket.AF_UNIX, socket.SOCK_STREAM)
        or not listener.getsockopt(socket.SOL_SOCKET, socket.SO_ACCEPTCONN)
        or not isinstance(listener.getsockname(), str)
    ):
        raise MmError("the socket unit must have one ListenStream=, a file's path, and Accept=no")
    return listener


def notify(state: str) -> None:
    """Tell the service manager of a state such as `READY=1`, if one is listening."""
    if address := os.environ.get("NOTIFY_SOCKET"):
        with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as manager:
            abstract = address.startswith("@")
            manager.sendto(state.encode(), f"\0{address[1:]}" if abstract else address)


def is_journal(descriptor: int) -> bool:
    stream = os.fstat(descriptor)
    return os.environ.get("JOURNAL_STREAM") == f"{stream.st_dev}:{stream.st_ino}"
