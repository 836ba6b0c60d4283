"""What one tree of sessions writes to the store."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import suppress

import msgspec
from msgspec.structs import astuple

from mmd.errors import MmError
from mmd.messages import Entry, Image, Json
from mmd.store.database import Database, Statement, StoreLocked
from mmd.store.records import GuardedEvent, SessionRecord, Span

SOON_SECONDS = 0.003
"""Enough for a request to leave first, so that the commit falls in the wait for the model."""
LOCK_SECONDS = 60
"""How long a commit waits for another program's write lock."""
_RETRY_SECONDS = 0.005

_SAVE_SESSION = """
    INSERT INTO sessions VALUES (
        ?1, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10,
        max(?12, (SELECT coalesce(max(recency), 0) + 1e-6 FROM sessions WHERE parent IS NULL)), ?12
    ) ON CONFLICT DO UPDATE SET
    (cwd, file, agent, model, hooks_digest, title, recency, updated) = (
        excluded.cwd, excluded.file, excluded.agent, excluded.model, excluded.hooks_digest,
        excluded.title, excluded.recency, excluded.updated
    )"""
_SAVE_SPAN = "REPLACE INTO spans VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"


class Journal:
    """Gathers changes and commits them together. With no database it keeps nothing."""

    def __init__(self, database: Database | None, tree: str) -> None:
        self.tree = tree
        self._database = database
        self._statements: list[Statement] = []
        self._sessions: dict[str, SessionRecord] = {}
        self._spans: dict[int, Span] = {}
        self._timer: asyncio.TimerHandle | None = None

    @property
    def saves(self) -> bool:
        return self._database is not None

    @property
    def committed(self) -> bool:
        return not (self._statements or self._sessions or self._spans)

    def save_session(self, session: SessionRecord) -> None:
        session.updated = time.time()
        if self.saves:
            self._sessions[session.id] = session

    def save_span(self, span: Span) -> None:
        if self.saves:
            self._spans[span.number] = span

    def add_entry(self, session: str, entry: Entry) -> None:
        if self.saves:
            values = (session, msgspec.json.encode(entry, enc_hook=self._add_image))
            self._statements.append(("INSERT INTO messages VALUES (?, ?)", values))

    def _add_image(self, image: Image) -> Json:
        """Store an image's bytes once for the tree, and return what an entry holds instead."""
        values = (self.tree, image.digest, image.data)
        self._statements.append(("INSERT OR IGNORE INTO images VALUES (?, ?, ?)", values))
        return {"mimeType": image.mime_type, "digest": image.digest}

    def add_event(self, event: GuardedEvent) -> None:
        if self.saves:
            values = (self.tree, event.at, msgspec.json.encode(event))
            self._statements.append(("INSERT INTO guarded_events VALUES (?, ?, ?)", values))

    def remember(self, session: str, callee: str, conversation: str) -> None:
        if self.saves:
            values = (session, callee, conversation)
            self._statements.append(("REPLACE INTO remembered VALUES (?, ?, ?)", values))

    def commit_soon(self) -> None:
        """Commit in a moment, for changes that nothing waits on."""
        if not (self._timer or self.committed):
            self._timer = asyncio.get_running_loop().call_later(SOON_SECONDS, self._join_group)

    async def commit_with_others(self) -> None:
        """Commit, in one transaction with the other journals that do so at this moment."""
        self._join_group()
        await asyncio.sleep(0)
        await self.commit()

    def _join_group(self) -> None:
        self._cancel_timer()
        if self._database and not self.committed:
            self._database.commit_in_group(self)

    def try_commit(self) -> None:
        """Commit if that works at once. A failure is left for the next commit to report."""
        with suppress(MmError):
            self._write()

    async def commit(self) -> None:
        """Commit, waiting while the store is locked. After a failure, the next commit retries."""
        deadline = time.monotonic() + LOCK_SECONDS
        while True:
            try:
                return self._write()
            except StoreLocked:
                if time.monotonic() > deadline:
                    raise
            await self._wait_for_lock()

    async def _wait_for_lock(self) -> None:
        assert self._database
        self._database.writers_waiting += 1
        try:
            await asyncio.sleep(_RETRY_SECONDS)
        finally:
            self._database.writers_waiting -= 1

    def _write(self) -> None:
        self._cancel_timer()
        if self._database and not self.committed:
            self._database.commit(self)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def clear(self) -> None:
        self._statements, self._sessions, self._spans = [], {}, {}

    def statements(self) -> Iterator[Statement]:
        for session in self._sessions.values():
            yield _SAVE_SESSION, astuple(session)
        for span in self._spans.values():
            *columns, audit = astuple(span)
            yield _SAVE_SPAN, (self.tree, *columns, msgspec.json.encode(audit))
        yield from self._statements


class PrivateJournal(Journal):
    """Keeps nothing of a branch that must not be stored, but still commits the tree's changes."""

    def __init__(self, outer: Journal) -> None:
        super().__init__(None, outer.tree)
        self._outer = outer

    def try_commit(self) -> None:
        self._outer.try_commit()

    async def commit(self) -> None:
        await self._outer.commit()
