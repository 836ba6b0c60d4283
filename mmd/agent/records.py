"""Stored and running sessions, put together for `mmctl sessions` and `mmctl trace`."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from mmd.agent.runtime import Runtime
from mmd.errors import MmError
from mmd.messages import Json
from mmd.store.records import SessionRecord, Span


async def list_sessions(runtime: Runtime, limit: int) -> list[Json]:
    live = {session.id: session.record for session in runtime.sessions.values() if session.busy}
    tops = {record.id: record for record in runtime.archive.recent(limit)}
    tops |= {record.id: record for record in live.values() if record.parent is None}
    listed = []
    for top in sorted(tops.values(), key=lambda record: -record.updated)[:limit]:
        members = {record.id: record for record in runtime.archive.callees(top.id)}
        members |= {r.id: r for r in live.values() if r.parent and r.tree == top.id}
        rows = {r.id: _row(r, r.id in live) for r in (top, *members.values())}
        for record in members.values():
            rows.get(record.parent or "", rows[top.id])["callees"].append(rows[record.id])
        listed.append(rows[top.id])
        await asyncio.sleep(0)
    return listed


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
    record = archive.session(session_id) if session_id else next(iter(archive.recent(1)), None)
    if record is None:
        raise MmError("there is no stored session yet")
    unfinished = "interrupted"
    if (session := runtime.sessions.get(record.tree)) and session.busy:
        session.journal.commit()
        unfinished = "running"
    spans = await archive.spans(record.tree)
    return {
        "sessionId": record.id,
        "spans": await asyncio.to_thread(_nest, spans, record.id, unfinished),
    }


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
