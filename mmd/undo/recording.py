"""Records one question. A large project is scanned while the model thinks, so nobody waits."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import NamedTuple, Protocol

from mmd.errors import MmError
from mmd.messages import excerpt
from mmd.undo.disk import MAX_FILE_BYTES
from mmd.undo.patch import quoted
from mmd.undo.records import Record, RecordFile
from mmd.undo.scan import MAX_COPIED_BYTES, Project, Stopped
from mmd.undo.service import UndoService

FRESH_SECONDS = 2
"""For how long a slow scan stands for the project's state. A quick one is always done again."""
_SLOW_SCAN_SECONDS = 0.03
_THINKING_SECONDS = 0.02
_HEARTBEAT_SECONDS = 1
_MAX_NAMED = 3
_MAX_NOTES = 100


class Subject(Protocol):
    """What a recording needs to know of its session."""

    def project(self) -> Project:
        """Return the project to record. Raise `MmError` if there is none."""

    def describe(self, record: Record) -> None:
        """Fill in the question, and the `write` folders."""

    def notify(self, text: str) -> None: ...


class _Ahead(NamedTuple):
    """A snapshot that was taken before it was needed."""

    id: bytes
    taken: float
    changes: int
    """How many changes had begun by then."""


class Recording:
    def __init__(self, service: UndoService, session: str, subject: Subject) -> None:
        self.record = Record(b"", "")
        self._service = service
        self._store = service.store
        self._session = session
        self._subject = subject
        self._project: Project | None = None
        self._opening: asyncio.Task[None] | None = None
        self._file: RecordFile | None = None
        self._ahead: _Ahead | None = None
        self._is_slow = False
        self._begun = 0
        self._running = 0
        self._timer: asyncio.TimerHandle | None = None

    def scan_soon(self) -> None:
        """Have the project scanned, unless the model answers almost at once."""
        self._schedule(_THINKING_SECONDS, self._scan_ahead)

    @asynccontextmanager
    async def changing(self) -> AsyncIterator[None]:
        """Surround work that may change the project."""
        if not self._opening:
            self._schedule(0, None)
            self._opening = asyncio.create_task(self._open())
        await asyncio.shield(self._opening)
        self._begun += 1
        self._running += 1
        self._beat()
        try:
            yield
        finally:
            self._running -= 1
            self._beat()
            if self._is_slow and self._file and not self._running:
                self.scan_soon()

    def note_outside(self, what: str, subject: str) -> None:
        """Name something that was done beyond the project, and that undo can't take back."""
        note = (what, excerpt(subject))
        if note not in self.record.outside and len(self.record.outside) < _MAX_NOTES:
            self.record.outside.append(note)

    async def finish(self) -> None:
        """Complete the record. This goes on if it is cancelled."""
        self._schedule(0, None)
        if not self._opening:
            return
        closed = self._service.submit(self._session, self._close)
        if not self._begun:  # cancelled during the first scan, which nobody should wait for
            closed.cancel()
            return
        try:
            await closed
        except MmError as error:
            self._subject.notify(f"this question's changes could not be recorded for undo: {error}")
        self._service.sweep_if_due()

    async def _open(self) -> None:
        try:
            project = self._project = self._project or self._subject.project()
            self.record.root = project.root
            self._subject.describe(self.record)
            too_large = await self._service.submit(self._session, lambda: self._open_file(project))
        except MmError as error:
            self._subject.notify(f"changes here can't be undone: {error}")
        else:
            if too_large:
                self._subject.notify(_too_large_notice(too_large))

    def _schedule(self, seconds: float, callback: Callable[[], None] | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = callback and asyncio.get_running_loop().call_later(seconds, callback)

    def _beat(self) -> None:
        """Note the time. If the daemon dies, what changes later is not this question's."""
        if self._file:
            with suppress(OSError):
                os.utime(self._file.path)
            self._schedule(_HEARTBEAT_SECONDS, self._beat if self._running else None)

    def _scan_ahead(self) -> None:
        with suppress(MmError):
            project = self._project = self._project or self._subject.project()
            begun = self._begun
            self._service.submit(self._session, lambda: self._take_ahead(project, begun))
            self._service.sweep_if_due()

    # These run in threads, one after the other.

    def _take_ahead(self, project: Project, begun: int) -> None:
        started = time.monotonic()
        with suppress(OSError, MmError, Stopped):  # the scan that is needed will report it
            taken = self._store.scan_ahead(project, self._file, lambda: self._begun != begun)
            self._ahead = _Ahead(taken, time.monotonic(), begun)
            self._is_slow = self._ahead.taken - started > _SLOW_SCAN_SECONDS

    def _reusable(self) -> bytes:
        ahead = self._ahead
        if not (ahead and self._is_slow and ahead.changes == self._begun):
            return b""
        return ahead.id if time.monotonic() - ahead.taken < FRESH_SECONDS else b""

    def _open_file(self, project: Project) -> list[bytes]:
        started, reuse = time.monotonic(), self._reusable()
        self._file, too_large = self._store.open(self._session, project, self.record, reuse)
        self._is_slow |= time.monotonic() - started > _SLOW_SCAN_SECONDS
        return too_large

    def _close(self) -> None:
        if self._file and self._project:
            reuse = self._reusable() if self._begun else b""
            self._store.close(self._file, self._project, self.record, reuse)


def _too_large_notice(paths: list[bytes]) -> str:
    named = ", ".join(map(quoted, sorted(paths)[:_MAX_NAMED]))
    more = f" and {len(paths) - _MAX_NAMED:,} more" if len(paths) > _MAX_NAMED else ""
    limits = f"{MAX_FILE_BYTES >> 20} MiB a file, {MAX_COPIED_BYTES >> 20} MiB a project"
    return f"changes to {named}{more} can't be undone: too large to record ({limits})"
