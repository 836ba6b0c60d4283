"""What mm says of itself, of a session and of a finished question."""

from collections import Counter

import msgspec

from mmclient import contract
from mmd.agent.report import Result
from mmd.agent.seat import Seat
from mmd.agent.session import Session
from mmd.config.hook_events import EVENTS
from mmd.messages import Json, Usage

INITIALIZED: Json = {
    "protocolVersion": contract.ACP_VERSION,
    "agentInfo": {"name": "mm", "version": contract.VERSION},
    "authMethods": [],
    "agentCapabilities": {
        "loadSession": True,
        "promptCapabilities": {"embeddedContext": True, "image": False, "audio": False},
        "mcpCapabilities": {"http": True, "sse": False},
        "sessionCapabilities": {"list": {}, "resume": {}, "close": {}, "delete": {}},
    },
}


def describe(session: Session) -> Json:
    counts = Counter(guard.hook.event for guard in session.guards)
    return {
        "agent": session.agent.name,
        "file": session.agent.file,
        "model": session.record.model,
        "hooks": {event: counts[event] for event in EVENTS if event in counts},
        "callees": list(session.agent.callees),
        "yolo": session.tree.settings.yolo or session.agent.yolo,
    }


def summarise(seat: Seat, result: Result) -> Json:
    usage = result.report.usage
    return {
        "status": result.status,
        "answer": result.answer.text,
        "error": result.answer.error,
        "context": result.answer.context,
        "sessionId": seat.session.id,
        "model": seat.session.record.model,
        "usage": msgspec.to_builtins(sum(usage.values(), Usage())) | {"agents": usage},
        # The list is for the user, whose own client shows it; here a model would read it.
        "hooks": [] if seat.joined else result.report.hooks,
        "steps": result.used["steps"],
        "relays": result.used["relays"],
    }
