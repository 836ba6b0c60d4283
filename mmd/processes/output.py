"""Where a child's output goes."""

import asyncio
import os
from collections.abc import Callable
from typing import ClassVar

STDERR_TAIL_BYTES = 2000
MAX_BACKGROUND_PIPES = 1024
_BACKGROUND_PAUSE_SECONDS = 0.01
_READ_BYTES = 1 << 16
_MAX_PIPE_READS = 17  # a pipe holds 1 MiB at most

Sink = Callable[[bytes], object]
"""Takes a child's output as it comes. An exception that it raises ends the child."""


class Tail:
    """A sink that keeps the end of what it is given."""

    def __init__(self) -> None:
        self._kept = b""

    def __call__(self, chunk: bytes) -> None:
        self._kept = (self._kept + chunk)[-STDERR_TAIL_BYTES:]

    def __str__(self) -> str:
        return self._kept.decode(errors="replace").strip()


class Pipe:
    """A pipe that feeds a sink from the event loop."""

    _lingering: ClassVar[dict["Pipe", None]] = {}
    """The pipes that only background jobs still hold, oldest first."""

    def __init__(self, sink: Sink, on_error: Callable[[Exception], None]) -> None:
        self._sink: Sink | None = sink
        self._on_error = on_error
        self._loop = asyncio.get_running_loop()
        self._reading, self.writing = os.pipe()
        os.set_blocking(self._reading, False)
        self._listen()

    @property
    def is_open(self) -> bool:
        return self._reading >= 0

    def finish(self, background: Sink | None = None) -> bool:
        """Deliver what is waiting, and return whether a background job still holds the pipe.

        What the job writes goes to `background`, followed by `b""`, or is dropped.
        """
        for _ in range(_MAX_PIPE_READS):
            if not self.is_open or not self._read():
                break
        self._sink = None
        if self.is_open:
            self._sink = background
            self._lingering[self] = None
            if len(self._lingering) > MAX_BACKGROUND_PIPES:
                next(iter(self._lingering))._close()
        return self.is_open

    def _listen(self) -> None:
        if self.is_open:
            self._loop.add_reader(self._reading, self._read)

    def _read(self) -> bool:
        try:
            chunk = os.read(self._reading, _READ_BYTES)
        except BlockingIOError:
            return False
        if not chunk:
            self._close()
            return False
        self._deliver(chunk)
        if self in self._lingering:  # or a `yes &` would keep the daemon busy for good
            self._loop.remove_reader(self._reading)
            self._loop.call_later(_BACKGROUND_PAUSE_SECONDS, self._listen)
        return True

    def _deliver(self, chunk: bytes) -> None:
        if self._sink:
            try:
                self._sink(chunk)
            except Exception as error:
                self._sink = None
                self._on_error(error)

    def _close(self) -> None:
        if self in self._lingering:
            del self._lingering[self]
            self._deliver(b"")
        self._loop.remove_reader(self._reading)
        os.close(self._reading)
        self._reading = -1
