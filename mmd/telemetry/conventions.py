"""Names mm's spans and their attributes as OpenTelemetry's GenAI conventions do."""

import os
import re
from typing import NamedTuple

import msgspec

from mmd.messages import Usage
from mmd.telemetry.spans import TracedSpan

Attributes = dict[str, str | int | float | bool | list[str] | None]

_NAME = re.compile(r"[\w.:-]{1,128}")
_ERRORS = ("failed", "error")


class Described(NamedTuple):
    name: str
    attributes: Attributes
    is_client: bool = False


def describe(traced: TracedSpan) -> Described:
    """Return a span's name and attributes. One whose value is None is not to be sent."""
    span = traced.span
    described = _DESCRIBERS[span.kind](traced)
    described.attributes.update(
        {
            "gen_ai.conversation.id": span.session,
            "mm.outcome": span.outcome,
            "mm.reason": traced.facts.get("reason"),
            "error.type": span.outcome if span.outcome in _ERRORS else None,
        }
    )
    described.attributes.setdefault("gen_ai.agent.name", span.agent)
    if span.audit.usage:
        described.attributes.update(_usage(span.audit.usage))
    return described


def _question(traced: TracedSpan) -> Described:
    attributes = _model(traced.facts.get("model", "")) | _messages(traced)
    attributes["gen_ai.operation.name"] = "invoke_agent"
    return Described(f"invoke_agent {traced.span.agent}", attributes)


def _request(traced: TracedSpan) -> Described:
    attributes = _model(traced.span.name)
    attributes["gen_ai.operation.name"] = "chat"
    attributes["gen_ai.request.stream"] = True
    attributes["mm.purpose"] = traced.span.detail or None
    return Described(f"chat {attributes['gen_ai.request.model']}", attributes, is_client=True)


def _call(traced: TracedSpan) -> Described:
    span, audit, facts = traced.span, traced.span.audit, traced.facts
    name = _plain(span.name)
    refused = [request.host for request in audit.hosts if not request.allowed]
    attributes: Attributes = {
        "gen_ai.operation.name": "execute_tool",
        "gen_ai.tool.name": name,
        "gen_ai.tool.type": "function",
        "gen_ai.tool.call.id": _plain(facts["call"]) if "call" in facts else None,
        "gen_ai.tool.call.arguments": facts.get("arguments"),
        "gen_ai.tool.call.result": facts.get("output"),
        "mm.sandboxed": audit.sandboxed,
        "mm.approval.approved_by": audit.approved_by,
        "mm.approval.waited_ms": audit.waited_ms or None,
        "mm.hosts.refused_count": len(refused) or None,
        "mm.hosts.refused": refused if refused and traced.settings.captures_content else None,
    }
    return Described(f"execute_tool {name}", attributes)


def _relay(traced: TracedSpan) -> Described:
    span = traced.span
    attributes: Attributes = {"mm.relay.callee": span.name, "mm.relay.via": span.detail}
    if "remote" not in traced.facts:  # the callee's own question follows
        return Described(f"relay {span.name}", attributes)
    attributes |= _messages(traced)
    attributes["gen_ai.operation.name"] = "invoke_agent"
    attributes["gen_ai.provider.name"] = traced.facts["remote"]
    attributes["gen_ai.agent.name"] = span.name
    return Described(f"invoke_agent {span.name}", attributes, is_client=True)


def _hook(traced: TracedSpan) -> Described:
    span = traced.span
    name = span.name if traced.settings.captures_content else _plain(span.name)
    return Described(f"hook {span.detail}", {"mm.hook.event": span.detail, "mm.hook.name": name})


_DESCRIBERS = {
    "question": _question,
    "model": _request,
    "tool": _call,
    "relay": _relay,
    "hook": _hook,
}


def _plain(name: str) -> str:
    """Return a name, unless it is a path, a command or a model's prose."""
    return name if _NAME.fullmatch(name) else "unnamed"


def _model(choice: str) -> Attributes:
    provider, _, name = choice.partition("/")
    if provider == "local":
        name = os.path.basename(name) or "embedded"
    return {"gen_ai.provider.name": provider, "gen_ai.request.model": name}


def _usage(usage: Usage) -> Attributes:
    return {
        "gen_ai.usage.input_tokens": usage.input_tokens,
        "gen_ai.usage.output_tokens": usage.output_tokens,
        "gen_ai.usage.cache_read.input_tokens": usage.cached_tokens or None,
        "gen_ai.usage.cache_write.input_tokens": usage.cache_write_tokens or None,
        "gen_ai.usage.reasoning.output_tokens": usage.reasoning_tokens or None,
        "mm.usage.estimated": usage.estimated or None,
        "mm.usage.cost": usage.cost,
    }


def _messages(traced: TracedSpan) -> Attributes:
    def encode(fact: str, **message: str) -> str | None:
        if fact not in traced.facts:
            return None
        parts = [{"type": "text", "content": traced.facts[fact]}]
        return msgspec.json.encode([{**message, "parts": parts}]).decode()

    return {
        "gen_ai.input.messages": encode("input", role="user"),
        "gen_ai.output.messages": encode("output", role="assistant", finish_reason="stop"),
    }
