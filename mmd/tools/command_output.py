"""Where a command's output goes: to the model, live to the user, and later to a log."""

import asyncio
import codecs
import itertools
import os
from collections.abc import Callable
from contextlib import suppress

from mmd.sandbox import Location
from mmd.tools.excerpt import MAX_OUTPUT_CHARACTERS, Excerpt

MAX_LOG_BYTES = 1 << 20
_LIVE_SECONDS = 0.05
_WHOLE_BYTES = 512 << 10
"""How much of a command's output is shown with no gap."""
_FLOOD_BYTES = 16 << 10
_EARLY_CHUNKS = 16
_DROPPED = b"[earlier output was dropped]\n"
_log_numbers = itertools.count(1)


class CommandOutput:
    """One command's output. As a string, it is what the model gets."""

    def __init__(
        self, show: Callable[[str], None] | None, log_folder: Callable[[], Location]
    ) -> None:
        self.log_note = ""
        """Tells the model where the output of the command's background jobs goes."""
        self._excerpt = Excerpt()
        self._live = _LiveOutput(show) if show else None
        self._log_folder = log_folder
        self._log: _JobLog | None = None
        self._early: list[bytes] = []
        """What jobs wrote between the command's end and the start of the log."""

    def __str__(self) -> str:
        return str(self._excerpt)

    def take(self, chunk: bytes) -> None:
        self._excerpt(chunk)
        if self._live:
            self._live(chunk)

    def take_later(self, chunk: bytes) -> None:
        """Take what background jobs write after the command's end, and `b""` when they are done."""
        if self._log:
            self._log(chunk)
        elif len(self._early) < _EARLY_CHUNKS or not chunk:
            self._early.append(chunk)

    def start_log(self) -> None:
        name = f"job-{next(_log_numbers)}.log"
        try:
            folder = self._log_folder()
            self._log = _JobLog(os.path.join(folder.real, name))
        except OSError as error:
            self.log_note = f"A background job's later output is lost: {error.strerror}."
            return
        self.log_note = f"A background job is running. Its output goes to {folder.path}/{name}"
        while self._early:
            self._log(self._early.pop(0))

    def close(self) -> None:
        """Call this when the command has ended."""
        if self._live:
            self._live.close()


class _LiveOutput:
    """A sink that passes output on a few times a second. Of a flood, it passes only the latest."""

    def __init__(self, show: Callable[[str], None]) -> None:
        self._show = show
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")
        self._waiting = bytearray()
        self._shown = 0
        self._left_out = 0
        self._timer: asyncio.TimerHandle | None = None

    def __call__(self, chunk: bytes) -> None:
        self._waiting += chunk
        room = max(_WHOLE_BYTES - self._shown, _FLOOD_BYTES)
        if (excess := len(self._waiting) - room) > 0:
            if self._shown < _WHOLE_BYTES:
                self._flush()
            else:
                del self._waiting[:excess]
                self._left_out += excess
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(_LIVE_SECONDS, self._on_timer)

    def close(self) -> None:
        """Pass on the rest, unless the command was so brief that its result says it all."""
        if self._timer:
            self._timer.cancel()
        if self._shown or len(self._waiting) > MAX_OUTPUT_CHARACTERS:
            self._flush()

    def _on_timer(self) -> None:
        self._timer = None
        self._flush()

    def _flush(self) -> None:
        gap = f"\n[{self._left_out:,} bytes are left out]\n" if self._left_out else ""
        text = gap + self._decoder.decode(bytes(self._waiting))
        self._shown += len(self._waiting)
        self._waiting.clear()
        self._left_out = 0
        if text:
            self._show(text)


class _JobLog:
    """A sink that keeps the latest output in a file. It closes the file when it is given `b""`."""

    def __init__(self, path: str) -> None:
        self._descriptor = os.open(path, os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o600)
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
