"""What one tree of sessions writes to the store."""

import asyncio
import itertools
import time
from contextlib import suppress

import msgspec
from msgspec.structs import astuple, replace

from mmd.errors import MmError
from mmd.messages import Entry
from mmd.store.database import Database, Statement
from mmd.store.records import GuardedEvent, SessionRecord, Span

SOON_SECONDS = 0.003
"""Enough for a request to leave first, so that the commit falls in the wait for the model."""

_SAVE_SESSION = """
    INSERT INTO sessions VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO UPDATE SET
    (cwd, file, agent, model, hooks_digest, title, updated) = (
        excluded.cwd, excluded.file, excluded.agent, excluded.model, excluded.hooks_digest,
        excluded.title, excluded.updated
    )"""
_SAVE_SPAN = "REPLACE INTO spans VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)"


class Journal:
    """Gathers changes and commits them together. With no database it keeps nothing."""

    def __init__(self, database: Database | None, tree: str) -> None:
        self.tree = tree
        self._database = database
        self._statements: list[Statement] = []
        self._sessions: dict[str, SessionRecord] = {}
        self._spans: dict[int, Span] = {}
        self._timer: asyncio.TimerHandle | None = None
        self.span_numbers = itertools.count()

    @property
    def saves(self) -> bool:
        return self._database is not None

    @property
    def committed(self) -> bool:
        return not (self._statements or self._sessions or self._spans)

    def continue_trace(self, database: Database) -> None:
        ((last,),) = database.look_up("SELECT max(number) FROM spans WHERE tree = ?", self.tree)
        self.span_numbers = itertools.count((last or 0) + 1)

    def save_session(self, session: SessionRecord) -> None:
        session.updated = time.time()
        if self.saves:
            self._sessions[session.id] = session

    def save_span(self, span: Span) -> None:
        if self.saves:
            self._spans[span.number] = span

    def add_entry(self, session: str, entry: Entry) -> None:
        if self.saves:
            values = (session, msgspec.json.encode(entry))
            self._statements.append(("INSERT INTO messages VALUES (?, ?)", values))

    def add_event(self, event: GuardedEvent) -> None:
        if self.saves:
            values = (self.tree, event.at, msgspec.json.encode(event))
            self._statements.append(("INSERT INTO guarded_events VALUES (?, ?, ?)", values))

    def remember(self, session: str, callee: str, conversation: str) -> None:
        if self.saves:
            values = (session, callee, conversation)
            self._statements.append(("REPLACE INTO remembered VALUES (?, ?, ?)", values))

    def commit_soon(self) -> None:
        """For changes that nothing waits on."""
        if not (self._timer or self.committed):
            self._timer = asyncio.get_running_loop().call_later(SOON_SECONDS, self.try_commit)

    def try_commit(self) -> None:
        """A failure is left for the next commit to report."""
        with suppress(MmError):
            self.commit()

    def commit(self) -> None:
        """If this fails, the changes stay here, and the next commit tries them again."""
        if self._timer:
            self._timer.cancel()
            self._timer = None
        if not self._database or self.committed:
            return
        self._database.commit(
            itertools.chain(
                ((_SAVE_SESSION, astuple(session)) for session in self._sessions.values()),
                ((_SAVE_SPAN, (self.tree, *astuple(span))) for span in self._spans.values()),
                self._statements,
            )
        )
        self._statements, self._sessions, self._spans = [], {}, {}


class WordlessJournal(Journal):
    """For a branch of a tree that must not be stored. The trace gets its steps, with no text."""

    def __init__(self, outer: Journal) -> None:
        super().__init__(None, outer.tree)
        self._outer, self.span_numbers = outer, outer.span_numbers

    def save_span(self, span: Span) -> None:
        detail = "" if span.kind in ("question", "tool") else span.detail
        self._outer.save_span(replace(span, detail=detail, reason=None))

    def commit(self) -> None:
        self._outer.commit()
