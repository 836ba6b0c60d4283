"""Finding, reading and removing what is stored."""

import asyncio
from collections.abc import AsyncIterator, Callable

import msgspec

from mmd.errors import UsageError
from mmd.messages import Entry
from mmd.store.database import Database
from mmd.store.records import GuardedEvent, SessionRecord, Span

_EVENTS_PER_PAGE = 128
_TREES_PER_PAGE = 512
_MEMBERS = "SELECT ?1 UNION ALL SELECT id FROM sessions WHERE tree = ?1 AND parent IS NOT NULL"
_REMOVE_TREE = (
    f"DELETE FROM messages WHERE session IN ({_MEMBERS})",
    f"DELETE FROM remembered WHERE session IN ({_MEMBERS})",
    f"DELETE FROM sessions WHERE id IN ({_MEMBERS})",
    "DELETE FROM spans WHERE tree = ?1",
    "DELETE FROM guarded_events WHERE tree = ?1",
)

_decode_entry: Callable[[bytes], Entry] = msgspec.json.Decoder(Entry).decode
_decode_event = msgspec.json.Decoder(GuardedEvent).decode


class Archive:
    def __init__(self, database: Database) -> None:
        self._database = database

    def _sessions(self, clauses: str, *values: object) -> list[SessionRecord]:
        rows = self._database.look_up(f"SELECT * FROM sessions WHERE {clauses}", *values)
        return [SessionRecord(*row) for row in rows]

    def find(self, session_id: str) -> SessionRecord | None:
        return next(iter(self._sessions("id = ?", session_id)), None)

    def session(self, session_id: str) -> SessionRecord:
        if record := self.find(session_id):
            return record
        raise UsageError(f"there is no stored session {session_id}; see `mmctl sessions`")

    def recent(self, limit: int) -> list[SessionRecord]:
        """Top sessions of any kind, newest first."""
        return self._sessions("parent IS NULL ORDER BY updated DESC LIMIT ?", limit)

    def chats(
        self, cwd: str | None, file: str | None, limit: int, before: float = float("inf")
    ) -> list[SessionRecord]:
        """Conversations that can be continued, newest first."""
        indexed = "cwd = ?1" if cwd else "parent IS NULL"
        return self._sessions(
            f"{indexed} AND kind = 'chat' AND title != '' AND (?2 IS NULL OR file = ?2)"
            " AND updated < ?3 ORDER BY updated DESC LIMIT ?4",
            *(cwd, file, before, limit),
        )

    def callees(self, tree: str) -> list[SessionRecord]:
        return self._sessions("tree = ? AND parent IS NOT NULL ORDER BY updated", tree)

    def remembered(self, session_id: str) -> dict[str, str]:
        query = "SELECT callee, conversation FROM remembered WHERE session = ?"
        return dict(self._database.look_up(query, session_id))

    async def entries(self, session_id: str) -> list[Entry]:
        query = "SELECT body FROM messages WHERE session = ? ORDER BY rowid"
        return await self._database.scan(query, (session_id,), _decode_entry)

    async def spans(self, tree: str) -> list[Span]:
        query = "SELECT * FROM spans WHERE tree = ? ORDER BY number"
        return await self._database.scan(query, (tree,), lambda tree, *columns: Span(*columns))

    async def guarded_events(self, since: float) -> tuple[int, AsyncIterator[GuardedEvent]]:
        """How many there are by now, and those, a page at a time."""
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
        self._delete(tree)
        await self._database.empty_log()

    async def prune(self, before: float, in_use: Callable[[str], bool]) -> int:
        """Remove the trees last used before a time, and count them."""
        removed = 0
        while page := self._sessions(
            "parent IS NULL AND updated < ? ORDER BY updated DESC LIMIT ?", before, _TREES_PER_PAGE
        ):
            for session in page:
                if not in_use(session.id):
                    self._delete(session.id)
                    removed += 1
                await asyncio.sleep(0)
            before = page[-1].updated
        await self._database.empty_log()
        return removed

    def _delete(self, tree: str) -> None:
        self._database.commit((sql, (tree,)) for sql in _REMOVE_TREE)
