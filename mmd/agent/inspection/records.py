"""Stored and running sessions, put together for `mmctl sessions` and `mmctl trace`."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from mmd.agent.runtime import Runtime
from mmd.errors import MmError
from mmd.messages import Json
from mmd.store.journal import WordlessJournal
from mmd.store.records import SessionRecord, Span


async def list_sessions(runtime: Runtime, limit: int) -> list[Json]:
    live = {
        session.id: session.record
        for session in runtime.sessions.values()
        if session.busy and not isinstance(session.journal, WordlessJournal)
    }
    found = {record.id: record for record in await runtime.archive.recent(limit)}
    found |= {record.id: record for record in live.values() if record.parent is None}
    tops = sorted(found.values(), key=lambda record: -record.updated)[:limit]
    rows = {top.id: _row(top, top.id in live) for top in tops}
    callees = {record.id: record for record in await runtime.archive.callees(list(rows))}
    callees |= {r.id: r for r in live.values() if r.parent and r.tree in rows}
    rows |= {record.id: _row(record, record.id in live) for record in callees.values()}
    for record in callees.values():
        rows.get(record.parent or "", rows[record.tree])["callees"].append(rows[record.id])
    return [rows[top.id] for top in tops]


def _row(record: SessionRecord, running: bool) -> Json:
    return {
        "sessionId": record.id,
        "agent": record.agent,
        "file": record.file,
        "cwd": record.cwd,
        "model": record.model,
        "title": record.title,
        "kind": record.kind,
        "updated": record.updated,
        "running": running,
        "callees": [],
    }


async def trace(runtime: Runtime, session_id: str | None) -> Json:
    """The spans of a session and of all below it."""
    archive = runtime.archive
    if session_id:  # its first commit may still be due
        _catch_up(runtime, session_id)
    found = [archive.session(session_id)] if session_id else await archive.recent(1)
    if not found:
        raise MmError("there is no stored session yet")
    (record,) = found
    unfinished = "running" if _catch_up(runtime, record.tree) else "interrupted"
    spans = await archive.spans(record.tree)
    return {
        "sessionId": record.id,
        "spans": await asyncio.to_thread(_nest, spans, record.id, unfinished),
    }


def _catch_up(runtime: Runtime, session_id: str) -> bool:
    """Whether the session is at work. If so, store what it has done so far."""
    if not ((session := runtime.sessions.get(session_id)) and session.busy):
        return False
    session.journal.try_commit()
    return True


def _nest(spans: Sequence[Span], session_id: str, unfinished: str) -> list[Json]:
    children: defaultdict[int | None, list[Span]] = defaultdict(list)
    for span in spans:
        children[span.parent].append(span)
    own = {span.number for span in spans if span.session == session_id}
    roots = [span for span in spans if span.number in own and span.parent not in own]

    def node(span: Span, unfinished: str) -> Json:
        below = [node(child, unfinished) for child in children[span.number]]
        return {
            "kind": span.kind,
            "agent": span.agent,
            "name": span.name,
            "detail": span.detail,
            "outcome": span.outcome or unfinished,
            "reason": span.reason,
            "started": span.started,
            "durationMs": span.duration_ms,
            "tokens": span.tokens + sum(child["tokens"] for child in below),
            "children": below,
        }

    return [node(span, unfinished if span is roots[-1] else "interrupted") for span in roots]
