"""Which daemon has a session open, where several with sockets of their own share one store."""

import fcntl
import os
import struct
import zlib

_FLOCK = struct.Struct("hhqqi4x")
"""`struct flock`: type, whence, start, length and pid."""


class Claims:
    """A claim is a lock on one byte of an empty file, and so ends with its daemon."""

    def __init__(self, path: str) -> None:
        self._file = os.open(path, os.O_RDWR | os.O_CREAT, 0o600)

    def take(self, session_id: str) -> bool:
        """False if another daemon has it."""
        try:
            self._lock(session_id, fcntl.F_WRLCK)
        except BlockingIOError:
            return False
        return True

    def release(self, session_id: str) -> None:
        self._lock(session_id, fcntl.F_UNLCK)

    def _lock(self, session_id: str, kind: int) -> None:
        # Not `lockf`, whose locks would all be lost if the `read` tool opened this file.
        byte = zlib.crc32(session_id.encode())
        fcntl.fcntl(self._file, fcntl.F_OFD_SETLK, _FLOCK.pack(kind, os.SEEK_SET, byte, 1, 0))
