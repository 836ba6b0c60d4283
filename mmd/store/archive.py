"""Finding, reading and removing what is stored."""

import math
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from typing import Any

import msgspec
from msgspec.structs import replace

from mmd.errors import UnknownSession
from mmd.messages import Entry, Image, Json, Usage
from mmd.store.database import Database, Statement
from mmd.store.records import Audit, GuardedEvent, SessionRecord, Span

_EVENTS_PER_PAGE = 128
_TREES_PER_PAGE = 128
_ROWS_PER_DELETE = 16

_decode_audit = msgspec.json.Decoder(Audit).decode
_decode_event = msgspec.json.Decoder(GuardedEvent).decode


def _span(tree: str, *columns: Any) -> Span:
    audit = _decode_audit(columns[-1] or b"{}")
    return replace(Span(*columns[:-1]), audit=audit)


def _usage(agent: str, tokens: int, audit: bytes | None) -> tuple[str, Usage]:
    """Format 1 kept only each request's total."""
    return agent, _decode_audit(audit or b"{}").usage or Usage(tokens, estimated=True)


def _some_rows(table: str, column: str, value: str, order: str = "rowid") -> Statement:
    """Delete from the end, so that an interrupted removal leaves a valid, earlier state."""
    mine = f"FROM {table} WHERE {column} = ?1"
    last = f"SELECT {order} {mine} ORDER BY {order} DESC LIMIT {_ROWS_PER_DELETE}"
    return f"DELETE {mine} AND {order} IN ({last})", (value,)


def _removal(sessions: Sequence[tuple[str, str]]) -> Iterator[Statement]:
    """A top session's row goes last, so that a removal that was cut short can be run again."""
    for session, tree in sessions:
        yield _some_rows("messages", "session", session)
        yield "DELETE FROM remembered WHERE session = ?", (session,)
        if session == tree:
            yield _some_rows("guarded_events", "tree", tree)
            yield _some_rows("images", "tree", tree)
            yield _some_rows("spans", "tree", tree, "number")
        yield "DELETE FROM sessions WHERE id = ?", (session,)


class Archive:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._being_removed: set[str] = set()

    async def _sessions(self, clauses: str, *values: object) -> list[SessionRecord]:
        query = f"SELECT * FROM sessions WHERE {clauses}"
        return await self._database.scan(query, values, SessionRecord)

    def find(self, session_id: str) -> SessionRecord | None:
        rows = self._database.look_up("SELECT * FROM sessions WHERE id = ?", session_id)
        record = SessionRecord(*rows[0]) if rows else None
        return record if record and record.tree not in self._being_removed else None

    def session(self, session_id: str) -> SessionRecord:
        if record := self.find(session_id):
            return record
        raise UnknownSession(f"there is no stored session {session_id}; see `mmctl sessions`")

    async def recent(self, limit: int, before: float = math.inf) -> list[SessionRecord]:
        """Return top sessions of any kind, newest first."""
        clauses = "parent IS NULL AND recency < ? ORDER BY recency DESC LIMIT ?"
        return await self._sessions(clauses, before, limit)

    async def chats(
        self, cwd: str | None, file: str | None, limit: int, before: float = math.inf
    ) -> list[SessionRecord]:
        """Return the conversations that can be continued, newest first."""
        where = "cwd = ?1" if cwd else "parent IS NULL"
        of_file = "AND file = ?2" if file else ""
        return await self._sessions(
            f"{where} {of_file} AND kind = 'chat' AND title != '' AND recency < ?3"
            " ORDER BY recency DESC LIMIT ?4",
            *(cwd, file, before, limit),
        )

    async def callees(self, trees: Sequence[str]) -> list[SessionRecord]:
        """Return the sessions below these top ones, oldest first."""
        clauses = "tree IN (SELECT value FROM json_each(?)) AND parent IS NOT NULL ORDER BY recency"
        return await self._sessions(clauses, msgspec.json.encode(trees).decode())

    def remembered(self, session_id: str) -> dict[str, str]:
        query = "SELECT callee, conversation FROM remembered WHERE session = ?"
        return dict(self._database.look_up(query, session_id))

    async def entries(self, session: SessionRecord) -> list[Entry]:
        """Return a conversation's entries, with their images."""
        images: list[Image] = []

        def decode_image(_: type, stored: Json) -> Image:
            images.append(Image(stored["mimeType"], b"", stored["digest"]))
            return images[-1]

        decode: Callable[[bytes], Entry] = msgspec.json.Decoder(Entry, dec_hook=decode_image).decode
        query = "SELECT body FROM messages WHERE session = ? ORDER BY rowid"
        entries = await self._database.scan(query, (session.id,), decode)
        if images:
            query = "SELECT digest, data FROM images WHERE tree = ?"
            data = dict(await self._database.scan(query, (session.tree,), lambda *row: row))
            for image in images:
                image.data = data[image.digest]
        return entries

    async def usage(self, tree: str) -> list[tuple[str, Usage]]:
        """Return the agent and the usage of each request of a tree."""
        query = (
            "SELECT iif(kind = 'relay', name, agent), tokens, audit FROM spans"
            " WHERE tree = ? AND tokens > 0"
        )
        return await self._database.scan(query, (tree,), _usage)

    def next_span_number(self, tree: str) -> int:
        ((last,),) = self._database.look_up("SELECT max(number) FROM spans WHERE tree = ?", tree)
        return int(last or 0) + 1

    async def spans(self, tree: str) -> list[Span]:
        query = "SELECT * FROM spans WHERE tree = ? ORDER BY number"
        return await self._database.scan(query, (tree,), _span)

    async def guarded_events(self, since: float) -> tuple[int, AsyncIterator[GuardedEvent]]:
        """Return the number of events since a time, and an iterator over them."""
        query = "SELECT count(*), max(rowid) FROM guarded_events WHERE at >= ?"
        ((count, last),) = await self._database.scan(query, (since,), lambda *row: row)

        async def read() -> AsyncIterator[GuardedEvent]:
            position = 0
            while page := await self._database.scan(
                "SELECT rowid, body FROM guarded_events"
                " WHERE rowid > ? AND rowid <= ? AND at >= ? ORDER BY rowid LIMIT ?",
                (position, last, since, _EVENTS_PER_PAGE),
                lambda rowid, body: (rowid, body),
            ):
                position = page[-1][0]
                for _, body in page:
                    yield _decode_event(body)

        return count, read()

    async def remove(self, tree: str) -> None:
        self._database.claim(tree)
        await self._erase([tree])

    async def prune(self, before: float, in_use: Callable[[str], bool]) -> list[str]:
        """Remove the trees last used before a time, and name them."""
        removed: list[str] = []
        clauses = "parent IS NULL AND updated < ? AND recency < ? ORDER BY recency DESC LIMIT ?"
        position = math.inf
        while page := await self._sessions(clauses, before, position, _TREES_PER_PAGE):
            position = page[-1].recency
            # One may have been used while the page was read.
            trees = [top.id for top in page if not in_use(top.id) and self.find(top.id) == top]
            trees = list(filter(self._database.claims.take, trees))
            await self._erase(trees)
            removed += trees
        return removed

    async def _erase(self, trees: Sequence[str]) -> None:
        self._being_removed.update(trees)
        try:
            callees = [(callee.id, callee.tree) for callee in await self.callees(trees)]
            await self._database.erase(_removal([*callees, *((tree, tree) for tree in trees)]))
        finally:
            self._being_removed.difference_update(trees)
            for tree in trees:
                self._database.claims.release(tree)
