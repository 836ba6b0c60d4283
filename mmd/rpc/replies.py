"""What mm says of itself, of a session and of a finished question."""

import msgspec
from msgspec import Raw

from mmclient import contract
from mmd.config.hook_events import EVENTS
from mmd.host.runner import SessionRunner
from mmd.host.turn import Result
from mmd.messages import Json
from mmd.session.report import HookRecord, Report
from mmd.session.state import Session

INITIALIZED: Json = {
    "protocolVersion": contract.ACP_VERSION,
    "agentInfo": {"name": "mm", "version": contract.VERSION},
    "authMethods": [],
    "agentCapabilities": {
        "loadSession": True,
        "promptCapabilities": {"embeddedContext": True, "image": True, "audio": False},
        "mcpCapabilities": {"http": True, "sse": False},
        "sessionCapabilities": {"list": {}, "resume": {}, "close": {}, "delete": {}},
    },
}


def describe(session: Session) -> Json:
    events = [guard.hook.event for guard in session.guards]
    return {
        "agent": session.agent.name,
        "file": session.agent.file,
        "model": session.record.model,
        "hooks": {event: events.count(event) for event in EVENTS if event in events},
        "callees": list(session.agent.callees),
        "sandbox": session.sandbox.summary(),
        "yolo": session.tree.settings.yolo or session.agent.yolo,
    }


def summarise(runner: SessionRunner, result: Result) -> Json:
    report, answer = result.report or Report(), result.answer
    # The list is for the user, whose own client shows it; in a tree a model would read it.
    hooks = [] if runner.nested else report.hooks
    return {
        "status": result.status,
        "answer": answer.text,
        "data": Raw(msgspec.json.format(answer.text or "", indent=-1)) if answer.is_json else None,
        "error": answer.error,
        "errorKind": result.error_kind,
        "context": answer.context,
        "sessionId": runner.session.id,
        "model": runner.session.record.model,
        "usage": msgspec.to_builtins(report.usage.total) | {"agents": dict(report.usage)},
        "hooks": list(map(_hook_fields, hooks)),
        "steps": result.used.get("steps", 0),
        "relays": result.used.get("relays", 0),
        "calls": report.calls,
        "unsent": result.unsent,
    }


def _hook_fields(record: HookRecord) -> Json:
    fields: Json = msgspec.to_builtins(record.run)
    del fields["type"]
    return fields | {"display": record.display}
