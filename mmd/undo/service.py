"""Runs the undo store's blocking work in threads: for each session, in the order asked for."""

import asyncio
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import Literal, TypeVar
from weakref import WeakValueDictionary

from mmd.errors import MmError
from mmd.undo import report, retention
from mmd.undo.report import Report
from mmd.undo.scan import Stopped
from mmd.undo.store import Direction, Store

_THREADS = 16
_SWEEP_SECONDS = 600
_SWEEP_BYTES = 256 << 20
_SWEEP_DELAY_SECONDS = 2
_HOUSEKEEPING = ""

Action = Literal["diff", "undo", "redo"]
T = TypeVar("T")


class UndoService:
    def __init__(self, folder: str) -> None:
        self.store = Store(Path(folder))
        self.scanning_ahead: set[str] = set()
        """The roots that some question is scanning before its first change."""
        self._threads = ThreadPoolExecutor(_THREADS, "undo")
        self._queues: WeakValueDictionary[str, asyncio.Lock] = WeakValueDictionary()
        self._tasks: set[asyncio.Task[object]] = set()
        self._next_sweep = 0.0

    def submit(self, session: str, work: Callable[[], T]) -> asyncio.Future[T]:
        """Start work that goes on even if its result is cancelled. A failure is an `MmError`."""
        task = asyncio.create_task(
            self._run(self._queues.setdefault(session, asyncio.Lock()), work)
        )
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)
        return asyncio.shield(task)

    async def perform(self, session: str, action: Action, *, anywhere: bool = False) -> Report:
        """`anywhere` says that the user means the project's last question, in any session."""
        return await self.submit(session, lambda: self._perform(session, action, anywhere))

    async def latest_session(self, cwd: str, action: Action) -> str | None:
        direction: Direction = "redo" if action == "redo" else "undo"
        return await asyncio.to_thread(self.store.latest_session, cwd, direction)

    def take_news(self, session: str) -> str:
        """Return, once, what the session's model has yet to hear of an undo or a redo."""
        return self.store.records(session).take_news()

    async def remove(self, sessions: Sequence[str]) -> None:
        await self.submit(_HOUSEKEEPING, lambda: retention.remove_sessions(self.store, sessions))

    def sweep_if_due(self) -> None:
        if time.monotonic() >= self._next_sweep or self.store.added_bytes > _SWEEP_BYTES:
            self._next_sweep = time.monotonic() + _SWEEP_SECONDS
            self.store.added_bytes = 0
            # Not at once, since an undo that follows its question would have to wait.
            loop = asyncio.get_running_loop()
            loop.call_later(_SWEEP_DELAY_SECONDS, self.submit, _HOUSEKEEPING, self._sweep)

    async def close(self) -> None:
        """End the scans, and wait for any restore."""
        self.store.stopping = True
        if self._tasks:
            await asyncio.wait(self._tasks)

    async def _run(self, queue: asyncio.Lock, work: Callable[[], T]) -> T:
        async with queue:
            try:
                return await asyncio.get_running_loop().run_in_executor(self._threads, work)
            except OSError as error:
                raise MmError(error.strerror or str(error)) from error
            except Stopped:
                raise MmError("the daemon is stopping") from None

    def _perform(self, session: str, action: Action, anywhere: bool) -> Report:
        blanks = [] if action == "redo" else self.store.skipped(session, anywhere=anywhere)
        skipped = report.about_skipped(blanks[-1].read().question, len(blanks)) if blanks else ""
        if action == "diff":
            found = self.store.diff(session)
            return report.of_diff(*found, skipped) if found else report.of_nothing("diff")
        if not blanks:
            return self._restore(session, action)
        for blank in blanks:
            blank.remove()
        return report.of_skipped(skipped, self.store.next_question(session))

    def _restore(self, session: str, direction: Direction) -> Report:
        if not (found := self.store.restore(session, direction)):
            return report.of_nothing(direction)
        result = report.of_restore(*found, direction)
        if result.files:
            self.store.records(session).leave_news(report.for_model(result, direction))
        return result

    def _sweep(self) -> None:
        with suppress(OSError, MmError):  # the next sweep tries again
            retention.sweep(self.store)
