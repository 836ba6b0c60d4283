"""Stored and running sessions, put together for `mmctl sessions`, `trace` and `show`."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

from mmd.errors import MmError
from mmd.messages import AssistantMessage, Entry, Json, ToolResult, Usage, UserMessage
from mmd.session.state import OpenSessions
from mmd.store.archive import Archive
from mmd.store.journal import PrivateJournal
from mmd.store.records import SessionRecord, Span
from mmd.turn.attachments import attachments_field


async def list_sessions(archive: Archive, open_sessions: OpenSessions, limit: int) -> list[Json]:
    """Return the latest top sessions, each with the sessions below it."""
    live = {
        session.id: session.record
        for session in open_sessions.values()
        if session.busy and not isinstance(session.journal, PrivateJournal)
    }
    stored = {record.id: record for record in await archive.recent(limit)}
    unstored = [r for r in live.values() if r.parent is None and r.id not in stored]
    tops = [*unstored, *(live.get(record.id, record) for record in stored.values())][:limit]
    rows = {top.id: _row(top, top.id in live) for top in tops}
    callees = {record.id: record for record in await archive.callees(list(rows))}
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


async def trace(archive: Archive, open_sessions: OpenSessions, session_id: str | None) -> Json:
    """Return the spans of a session and of all below it."""
    record = await _find(archive, open_sessions, session_id)
    unfinished = "running" if _catch_up(open_sessions, record.tree) else "interrupted"
    spans = await archive.spans(record.tree)
    return {
        "sessionId": record.id,
        "spans": await asyncio.to_thread(_nest, spans, record.id, unfinished),
    }


async def conversation(
    archive: Archive, open_sessions: OpenSessions, session_id: str | None
) -> Json:
    """Return what a session's user has seen of it."""
    record = await _find(archive, open_sessions, session_id)
    _catch_up(open_sessions, record.tree)
    messages = filter(None, map(_shown, await archive.entries(record)))
    return {
        "sessionId": record.id,
        "agent": record.agent,
        "cwd": record.cwd,
        "messages": list(messages),
    }


def _shown(entry: Entry) -> Json | None:
    match entry:
        case UserMessage() if entry.is_question:
            return {"role": "user", "text": entry.text} | attachments_field(entry.images, "images")
        case AssistantMessage() if entry.calls or not entry.withheld:
            text = "" if entry.withheld else entry.text
            return {"role": "assistant", "text": text, "calls": entry.calls}
        case ToolResult():
            result = {"text": entry.text, "callId": entry.call_id, "failed": entry.failed}
            return {"role": "tool"} | result | attachments_field(entry.images, "images")
    return None


async def _find(
    archive: Archive, open_sessions: OpenSessions, session_id: str | None
) -> SessionRecord:
    """Return the session with this id, or by default the latest."""
    if session_id:
        _catch_up(open_sessions, session_id)  # its first commit may still be due
        return archive.session(session_id)
    for record in await archive.recent(1):
        return record
    raise MmError("there is no stored session yet")


def _catch_up(open_sessions: OpenSessions, session_id: str) -> bool:
    """Store what a running session has done so far, and return whether it is running."""
    if not ((session := open_sessions.get(session_id)) and session.busy):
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
        audit = span.audit
        own_usage = audit.usage or Usage(span.tokens, estimated=bool(span.tokens))
        usage = sum((child["usage"] for child in below), own_usage)
        fields = {
            "kind": span.kind,
            "agent": span.agent,
            "name": span.name,
            "detail": span.detail,
            "outcome": span.outcome or unfinished,
            "reason": span.reason,
            "started": span.started,
            "durationMs": span.duration_ms,
            "tokens": usage.total,
            "usage": usage,
            "waitedMs": audit.waited_ms + sum(child["waitedMs"] for child in below),
            "children": below,
        }
        if span.kind != "tool":
            return fields
        return fields | {
            "input": audit.input,
            "sandboxed": audit.sandboxed,
            "approvedBy": audit.approved_by,
            "hosts": audit.hosts,
        }

    return [node(span, unfinished if span is roots[-1] else "interrupted") for span in roots]
