"""The stable formats: what `--json` and `--events` print, and what the library's types hold."""

from mmclient import contract
from mmclient.contract import Json

_PLAIN_EVENTS = {
    "hook": ("event", "subject", "hook", "outcome", "reason", "durationMs", "agent"),
    "relay": ("chain", "agent", "via", "status"),
    "notice": ("text",),
}
_ERROR_KINDS = {
    contract.BAD_USAGE: "usage",
    contract.REFUSED: "refused",
    contract.INTERRUPTED: "cancelled",
    contract.TERMINATED: "cancelled",
}


def public_result(result: Json) -> Json:
    """Return the object of `--json`, from the daemon's result or from a failure's."""
    usual_kind = _ERROR_KINDS.get(result["status"], "other") if result.get("error") else None
    return {
        "status": result["status"],
        "answer": result.get("answer"),
        "data": result.get("data"),
        "error": result.get("error"),
        "errorKind": result.get("errorKind") or usual_kind,
        "sessionId": result.get("sessionId"),
        "model": result.get("model"),
        "calls": result.get("calls", 0),
        "usage": result.get("usage"),
        "hooks": result.get("hooks", []),
    }


class EventFormat:
    """Turns what the daemon sends during a turn into the events of `--events`."""

    def __init__(self) -> None:
        self._open_calls: dict[str, Json] = {}

    def convert(self, event: Json) -> Json | None:
        """Return the public form of an event, or None if it has none."""
        kind = event["type"]
        if kind == "agent_message_chunk":
            return {"type": "text", "text": event["content"]["text"]}
        if kind == "tool_call":
            return self._call(event)
        if kind == "tool_call_update" and event.get("status") in ("completed", "failed"):
            return self._result(event)
        if kind in _PLAIN_EVENTS:
            return {"type": kind} | {name: event.get(name) for name in _PLAIN_EVENTS[kind]}
        return None

    def _call(self, event: Json) -> Json:
        details = event["_meta"]["mm"]
        call = {"id": event["toolCallId"], "tool": details["tool"], "chain": details["chain"]}
        self._open_calls[event["toolCallId"]] = call
        return {"type": "call", **call, "title": event["title"], "input": event.get("rawInput")}

    def _result(self, event: Json) -> Json | None:
        if not (call := self._open_calls.pop(event["toolCallId"], None)):
            return None
        details = event.get("_meta", {}).get("mm", {})
        parts = [part["content"] for part in event.get("content", ()) if part["type"] == "content"]
        return {
            "type": "result",
            **call,
            "failed": event["status"] == "failed",
            "outcome": details.get("outcome"),
            "output": "\n".join(part["text"] for part in parts if "text" in part),
            "sandboxed": details.get("sandboxed"),
            "approvedBy": details.get("approvedBy"),
            "durationMs": details.get("durationMs"),
        }
