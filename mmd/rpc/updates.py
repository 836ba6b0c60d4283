"""Events and stored messages, in the words of ACP's `session/update`."""

from collections.abc import Iterable, Iterator

from mmd.config.values import Agent
from mmd.events import (
    CallEnded,
    CallRunning,
    CallStarted,
    CallView,
    Chain,
    ContextUsed,
    Diff,
    Event,
    Notice,
    Text,
    Thought,
    show_chain,
)
from mmd.host.commands import ASK_PREFIX, COMMANDS
from mmd.messages import AssistantMessage, Entry, Json, ToolCall, ToolResult, UserMessage, excerpt
from mmd.models.history import parse_object
from mmd.session.history import INTERRUPTED
from mmd.tools.skills import Skill


def of_event(event: Event) -> Json | None:
    match event:
        case Text():
            return _chunk("agent_message_chunk", event.text)
        case Thought():
            return _chunk("agent_thought_chunk", event.text)
        case Notice():
            quoted = "".join(f"> {line}\n" for line in event.text.splitlines())
            return _chunk("agent_message_chunk", f"\n\n{quoted}\n") | {
                "_meta": {"mm": {"notice": True}}
            }
        case CallStarted():
            call = tool_call(event.id, event.chain, event.view)
            meta = {"mm": {"tool": event.tool, "chain": event.chain}}
            return {"sessionUpdate": "tool_call", "status": "pending", **call, "_meta": meta}
        case CallRunning():
            return _status(event.id, "in_progress")
        case CallEnded():
            status = _status(event.id, "failed" if event.failed else "completed")
            audit = {"_meta": {"mm": event.audit}} if event.audit else {}
            return status | {"content": _content(event.diff, event.output)} | audit
        case ContextUsed():
            usage = {"sessionUpdate": "usage_update", "used": event.used, "size": event.size}
            cost = {"amount": event.cost, "currency": "USD"}
            return usage if event.cost is None else usage | {"cost": cost}
    return None


def of_history(entries: Iterable[Entry]) -> Iterator[Json | None]:
    open_calls: dict[str, str] = {}
    for number, entry in enumerate(entries):
        apart = {"messageId": f"stored-{number}"}
        if isinstance(entry, UserMessage) and entry.text:
            yield _chunk("user_message_chunk", entry.text) | apart
        elif isinstance(entry, AssistantMessage):
            if entry.text and not entry.withheld:
                yield _chunk("agent_message_chunk", entry.text) | apart
            for call in entry.calls:
                open_calls[call.id] = f"stored-{number}-{call.id}"
                yield of_event(CallStarted(open_calls[call.id], (), _stored_view(call), call.name))
        elif isinstance(entry, ToolResult):
            yield of_event(CallEnded(open_calls.pop(entry.call_id), entry.failed, entry.text))
    for call_id in open_calls.values():  # the daemon died in these
        yield of_event(CallEnded(call_id, True, INTERRUPTED))


def _stored_view(call: ToolCall) -> CallView:
    """Title a stored call much as its tool did when it ran."""
    match call.name, parse_object(call.arguments):
        case "bash", {"command": str(command)}:
            return CallView(command, "execute")
        case "read", {"path": str(path)}:
            return CallView(f"read {path}", "read")
        case "write" | "edit", {"path": str(path)}:
            return CallView(f"{call.name} {path}", "edit")
        case "ask_agent", {"agent": str(callee)}:
            return CallView(f"ask {callee}", "think")
    return CallView(excerpt(f"{call.name} {call.arguments}"))


def commands_of(agent: Agent, skills: Iterable[Skill]) -> Json:
    asks = [
        (ASK_PREFIX + callee.name, callee.description or f"Ask {callee.name}", "question")
        for callee in agent.callees.values()
    ]
    others = [(name, command.description, command.hint) for name, command in COMMANDS.items()]
    others += [
        (skill.name, skill.description, skill.hint or "details")
        for skill in skills
        if skill.name not in COMMANDS and not skill.name.startswith(ASK_PREFIX)
    ]
    commands = [
        {"name": name, "description": description, "input": {"hint": hint} if hint else None}
        for name, description, hint in (*asks, *others)
    ]
    return {"sessionUpdate": "available_commands_update", "availableCommands": commands}


def tool_call(call_id: str, chain: Chain, view: CallView) -> Json:
    return {
        "toolCallId": call_id,
        "title": f"{show_chain(chain)}: {view.title}" if len(chain) > 1 else view.title,
        "kind": view.kind,
        "rawInput": view.input,
        "locations": [{"path": view.path}] if view.path else [],
        "content": [part for diff in (view.diff, *view.more_diffs) for part in _content(diff)],
    }


def _chunk(kind: str, text: str) -> Json:
    return {"sessionUpdate": kind, "content": {"type": "text", "text": text}}


def _status(call_id: str, status: str) -> Json:
    return {"sessionUpdate": "tool_call_update", "toolCallId": call_id, "status": status}


def _content(diff: Diff | None, text: str = "") -> list[Json]:
    if diff:
        return [{"type": "diff", "path": diff.path, "oldText": diff.old, "newText": diff.new}]
    return [{"type": "content", "content": {"type": "text", "text": text}}] if text else []
