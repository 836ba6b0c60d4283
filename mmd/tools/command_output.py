"""Sinks for a command's output: live for the user, and a log for its background jobs."""

import asyncio
import codecs
import os
from collections.abc import Callable
from contextlib import suppress

MAX_LOG_BYTES = 1 << 20
_LIVE_SECONDS = 0.05
_LIVE_BYTES = 16 << 10
_DROPPED = b"[earlier output was dropped]\n"


class LiveOutput:
    """A sink that passes on the latest output a few times a second, however much there is."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._waiting = b""
        self._timer: asyncio.TimerHandle | None = None

    def __call__(self, chunk: bytes) -> None:
        self._waiting = (self._waiting + chunk[-_LIVE_BYTES:])[-_LIVE_BYTES:]
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_LIVE_SECONDS, self._flush)

    def close(self) -> None:
        """Drop what is waiting: the call's result follows at once, and has it."""
        if self._timer:
            self._timer.cancel()

    def _flush(self) -> None:
        text = self._decoder.decode(self._waiting)
        self._waiting = b""
        self._timer = None
        if text:
            self._show(text)


class JobLog:
    """A sink that keeps the latest output in a file. It closes the file when it is given `b""`."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._size = 0

    def __call__(self, chunk: bytes) -> None:
        if not chunk:
            os.close(self._descriptor)
            return
        with suppress(OSError):  # a full disk must not end the job
            if self._size + len(chunk) > MAX_LOG_BYTES:
                self._drop_older_half()
            self._size += os.pwrite(self._descriptor, chunk, self._size)

    def _drop_older_half(self) -> None:
        newer = os.pread(self._descriptor, self._size // 2, self._size - self._size // 2)
        whole_lines = newer[newer.find(b"\n") + 1 :]
        self._size = os.pwrite(self._descriptor, _DROPPED + whole_lines, 0)
        os.ftruncate(self._descriptor, self._size)
