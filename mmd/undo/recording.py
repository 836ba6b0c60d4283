"""Records one question. A large project is scanned while the model thinks, so nobody waits."""

import asyncio
import math
import os
import time
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import NamedTuple, Protocol

from mmd.errors import MmError
from mmd.messages import excerpt
from mmd.paths import relative_to
from mmd.processes import Child
from mmd.undo.disk import MAX_FILE_BYTES
from mmd.undo.patch import quoted
from mmd.undo.pauses import Pauses
from mmd.undo.records import Record, RecordFile
from mmd.undo.scan import MAX_COPIED_BYTES, Project, Stopped
from mmd.undo.service import UndoService

FRESH_SECONDS = 2
"""How long the scan of a large project is trusted. A small one is always scanned again."""
_THINKING_SECONDS = 0.02
_HEARTBEAT_SECONDS = 1
_MAX_NAMED = 3
_MAX_NOTES = 100


class Subject(Protocol):
    """What a recording needs to know of its session."""

    root: str | None

    def project(self) -> Project:
        """Return the project to record. Raise `MmError` if there is none."""

    def has_late_hooks(self) -> bool:
        """Return whether hooks may change files when no call is running."""

    def question(self) -> str: ...

    def notify(self, text: str) -> None: ...


class _Ahead(NamedTuple):
    """A snapshot that was taken before it was needed."""

    id: bytes
    taken: float
    steps: int
    """How many steps had begun by then."""


class Recording:
    def __init__(self, service: UndoService, session: str, subject: Subject) -> None:
        self.record = Record(b"", "")
        self.pauses = Pauses()
        self._service = service
        self._store = service.store
        self._session = session
        self._subject = subject
        self._project: Project | None = None
        self._opening: asyncio.Task[None] | None = None
        self._file: RecordFile | None = None
        self._ahead: _Ahead | None = None
        self._is_abandoned = False
        self._begun = 0
        """How many steps have begun since the record was opened."""
        self._running = 0
        self._left_jobs: set[Child] = set()
        """The question's commands whose background jobs may still be running."""
        self._timer: asyncio.TimerHandle | None = None
        self._heartbeat: asyncio.TimerHandle | None = None
        self._path = ""
        """The path of the open record, whose time the heartbeat sets."""

    @property
    def is_small(self) -> bool:
        """Whether the project is known to need no scan ahead."""
        return self._subject.root in self._store.small_projects

    def scan_soon(self) -> None:
        """Have the project scanned, unless the model answers almost at once."""
        self._schedule(_THINKING_SECONDS, self._scan_ahead)

    @asynccontextmanager
    async def step(
        self, *, changes: bool, left_jobs: Callable[[], set[Child]] = set
    ) -> AsyncIterator[None]:
        """Surround a call. The first that `changes` the project opens the record.

        From then on every call counts, since its hooks may change files too. A call that
        adds to `left_jobs` counts as running until those jobs have ended.
        """
        if changes and not self._opening:
            self._schedule(0, None)
            self._opening = asyncio.create_task(self._open())
        if self._opening:
            await asyncio.shield(self._opening)
            self._begun += 1
        self._running += 1
        self.pauses.end()
        if self._path:
            self._schedule(0, None)
        self._beat()
        earlier = left_jobs()
        try:
            yield
        finally:
            self._running -= 1
            self._beat()
            self._left_jobs |= left_jobs() - earlier
            self._pause_if_idle(_THINKING_SECONDS)

    def note_written(self, path: str) -> None:
        """Take note of a file that a tool saves, by its absolute path."""
        if relative := relative_to(self._subject.root or "/", path):
            self.record.written.add(os.fsencode(relative))

    def note_outside(self, what: str, subject: str) -> None:
        """Name something that was done beyond the project, and that undo can't take back."""
        _add_note(self.record.outside, what, subject)

    def note_unseen(self, what: str, subject: str = "") -> None:
        """Name a place where more may have changed. A record with only such notes is blank."""
        _add_note(self.record.unseen, what, subject)

    async def finish(self) -> None:
        """Complete the record. This goes on if it is cancelled."""
        self._schedule(0, None)
        if self._heartbeat:
            self._heartbeat.cancel()
        if not self._opening:
            self._is_abandoned = True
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
        if self._subject.has_late_hooks():
            self.pauses.stop()
        try:
            project = self._project = self._project or self._subject.project()
            self.record.root = project.root
            self.record.question = self._subject.question()
            too_large = await self._service.submit(self._session, lambda: self._open_file(project))
        except MmError as error:
            self._subject.notify(f"changes here can't be undone: {error}")
        else:
            if too_large:
                self._subject.notify(_too_large_notice(too_large))

    def _pause_if_idle(self, retry_seconds: float) -> None:
        if self._running:
            return
        self._left_jobs = {command for command in self._left_jobs if command.has_job}
        if self._left_jobs:
            longer = min(2 * retry_seconds, _HEARTBEAT_SECONDS)
            self._schedule(retry_seconds, partial(self._pause_if_idle, longer))
            return
        self.pauses.begin()
        if self._file and not self.pauses.is_stopped:
            self.scan_soon()

    def _schedule(self, seconds: float, callback: Callable[[], None] | None) -> None:
        if self._timer:
            self._timer.cancel()
        self._timer = callback and asyncio.get_running_loop().call_later(seconds, callback)

    def _beat(self) -> None:
        """Note the time. If the daemon dies, what changes later is not this question's."""
        if self._path:
            with suppress(OSError):
                os.utime(self._path)
            if self._running and not self._heartbeat:
                loop = asyncio.get_running_loop()
                self._heartbeat = loop.call_later(_HEARTBEAT_SECONDS, self._beat_again)

    def _beat_again(self) -> None:
        self._heartbeat = None
        if self._running:
            self._beat()

    def _scan_ahead(self) -> None:
        root, scanning = self._subject.root, self._service.scanning_ahead
        if root is None or (not self._file and (self.is_small or root in scanning)):
            return
        project = self._project = self._project or self._subject.project()
        take = partial(self._take_ahead, project, self._begun, self.pauses.latest)
        scan = self._service.submit(self._session, take)
        if not self._file:
            scanning.add(root)
            scan.add_done_callback(lambda _: scanning.discard(root))
        self._service.sweep_if_due()

    # These run in threads, one after the other.

    def _take_ahead(self, project: Project, begun: int, pause: int) -> None:
        def is_useless() -> bool:
            return self._is_abandoned or self._begun != begun

        with suppress(OSError, MmError, Stopped):  # the scan that is needed will report it
            taken = self._store.scan_ahead(project, self._file, self.pauses, is_useless)
            self.pauses.scanned.add(pause)
            self._ahead = _Ahead(taken, time.monotonic(), begun)

    def _reusable(self, seconds: float) -> bytes:
        ahead = self._ahead
        if ahead is None or ahead.steps != self._begun or self.is_small:
            return b""
        return ahead.id if time.monotonic() - ahead.taken < seconds else b""

    def _open_file(self, project: Project) -> list[bytes]:
        reuse, pause = self._reusable(FRESH_SECONDS), self.pauses.latest
        self._file, too_large = self._store.open(self._session, project, self.record, reuse)
        self._path = str(self._file.path)
        if not reuse:
            self.pauses.scanned.add(pause)
        return too_large

    def _close(self) -> None:
        if self._file and self._project:
            # What has changed since the last step is not the question's, unless a job may run on.
            reuse = self._reusable(math.inf) if self._begun and not self.pauses.is_stopped else b""
            self._store.close(self._file, self._project, self.record, reuse, self.pauses)


def _add_note(notes: list[tuple[str, str]], what: str, subject: str) -> None:
    note = (what, excerpt(subject))
    if note not in notes and len(notes) < _MAX_NOTES:
        notes.append(note)


def _too_large_notice(paths: list[bytes]) -> str:
    named = ", ".join(map(quoted, sorted(paths)[:_MAX_NAMED]))
    more = f" and {len(paths) - _MAX_NAMED:,} more" if len(paths) > _MAX_NAMED else ""
    limits = f"{MAX_FILE_BYTES >> 20} MiB a file, {MAX_COPIED_BYTES >> 20} MiB a project"
    return f"changes to {named}{more} can't be undone: too large to record ({limits})"
