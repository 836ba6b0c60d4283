"""Gives the spans of one tree their ids, and queues them as they end."""

import random
from collections.abc import Callable, Mapping

import msgspec

from mmd.errors import MmError
from mmd.store.records import Span
from mmd.telemetry.queues import Queues
from mmd.telemetry.settings import Settings, read_settings
from mmd.telemetry.spans import SpanContext, TracedSpan

MAX_TEXT_CHARACTERS = 1 << 16
_MAX_STATE_CHARACTERS = 512
_RANDOM_RANGE = 1 << 56
"""The last 56 bits of a trace id are random, whoever made it."""


class TraceExport:
    def __init__(
        self,
        queues: Queues,
        settings: Settings,
        env: Mapping[str, str],
        notify: Callable[[str], None],
    ) -> None:
        self._queues = queues
        self._settings = settings
        self._notify: Callable[[str], None] | None = notify
        self._env_parent = _parent(env.get("TRACEPARENT"), env.get("TRACESTATE"))
        self._prompt_parent: SpanContext | None = None
        self._open: dict[int, TracedSpan] = {}
        queues.of(settings.destination)

    def continue_trace(self, carrier: Mapping[str, object]) -> None:
        """Put the next question in the trace that its prompt names, if it names one."""
        self._prompt_parent = _parent(carrier.get("traceparent"), carrier.get("tracestate"))

    def carrier(self, span: Span) -> dict[str, str]:
        """Return the fields that let other programs add their spans below this one."""
        if not (traced := self._open.get(span.number)):
            return {}
        state = {"tracestate": traced.context.state} if traced.context.state else {}
        return {"traceparent": traced.context.traceparent, **state}

    def start(self, span: Span) -> None:
        above = None if span.parent is None else self._open.get(span.parent)
        span_id = random.getrandbits(64) or 1
        if above:
            parent: SpanContext | None = above.context
            trace_id, _, sampled, state = above.context
            context = SpanContext(trace_id, span_id, sampled, state)
        else:
            parent = self._prompt_parent or self._env_parent
            self._prompt_parent = None
            context = self._root_context(parent, span_id)
        self._open[span.number] = TracedSpan(span, context, parent, self._settings, {})

    def annotate(self, span: Span, facts: Mapping[str, str], texts: Mapping[str, str]) -> None:
        if traced := self._open.get(span.number):
            traced.facts.update(facts)
            if self._settings.captures_content:
                _capture(traced, texts)

    def end(self, span: Span) -> None:
        traced = self._open.pop(span.number)
        if not traced.context.sampled:
            return
        traced.span = span
        if span.audit.input is not None or span.reason:
            self._keep_allowed_text(traced)
        queue = self._queues.of(self._settings.destination)
        queue.put(traced)
        if queue.failure and self._notify and span.kind == "question":
            collector = self._settings.destination.shown
            self._notify(f"traces do not reach {collector}: {queue.failure}")
            self._notify = None

    def _root_context(self, parent: SpanContext | None, span_id: int) -> SpanContext:
        if parent and self._settings.follows_parent:
            return parent._replace(span_id=span_id)
        trace_id = parent.trace_id if parent else random.getrandbits(128) or 1
        sampled = trace_id % _RANDOM_RANGE < self._settings.sampled_share * _RANDOM_RANGE
        return SpanContext(trace_id, span_id, sampled, parent.state if parent else "")

    def _keep_allowed_text(self, traced: TracedSpan) -> None:
        """Let go of a call's input, which may be large, so that the queue's bounds hold."""
        span = traced.span
        if self._settings.captures_content:
            arguments = span.audit.input and msgspec.json.encode(span.audit.input).decode()
            _capture(traced, {"arguments": arguments or "", "reason": span.reason or ""})
        audit = msgspec.structs.replace(span.audit, input=None)
        traced.span = msgspec.structs.replace(span, audit=audit)


def open_export(
    queues: Queues, env: Mapping[str, str], notify: Callable[[str], None]
) -> TraceExport | None:
    try:
        settings = read_settings(env)
    except MmError as error:
        notify(f"traces are not exported: {error}")
        return None
    return TraceExport(queues, settings, env, notify) if settings else None


def _parent(traceparent: object, state: object) -> SpanContext | None:
    if not isinstance(traceparent, str):
        return None
    if not (isinstance(state, str) and state.isprintable() and len(state) <= _MAX_STATE_CHARACTERS):
        state = ""
    return SpanContext.parse(traceparent, state)


def _capture(traced: TracedSpan, texts: Mapping[str, str]) -> None:
    for name, text in texts.items():
        if text:
            traced.facts[name] = text[:MAX_TEXT_CHARACTERS]
            traced.size += len(traced.facts[name])
