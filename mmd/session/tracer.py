"""Numbers and times the spans of a tree, and hands them to the store and to OpenTelemetry."""

import copy
import itertools
import time
from collections.abc import Mapping
from typing import TYPE_CHECKING, Self

from msgspec.structs import replace

from mmd.messages import excerpt
from mmd.store.journal import Journal
from mmd.store.records import Span, SpanKind

if TYPE_CHECKING:
    from mmd.telemetry.tracing import TraceExport


class Tracer:
    def __init__(self, journal: Journal, first_number: int = 0) -> None:
        self.export: TraceExport | None = None
        self._journal = journal
        self._numbers = itertools.count(first_number)
        self._keeps_text = True

    def without_text(self) -> Self:
        """Return a tracer for a branch whose steps are traced, but none of its words."""
        branch = copy.copy(self)
        branch._keeps_text = False
        return branch

    def start(
        self, parent: Span | None, session: str, agent: str, kind: SpanKind, name: str, detail: str
    ) -> Span:
        number, above = next(self._numbers), parent.number if parent else None
        span = Span(number, above, session, agent, kind, name, excerpt(detail), time.time())
        self.save(span)
        if self.export:
            self.export.start(span)
        return span

    def annotate(self, span: Span, facts: Mapping[str, str] = {}, **texts: str) -> None:
        """Tell the export more than a stored span holds. It sends `texts` only if asked to."""
        if self.export:
            self.export.annotate(span, facts, texts if self._keeps_text else {})

    def carrier(self, span: Span) -> dict[str, str]:
        """Return `traceparent` and `tracestate`, for a program that works under this span."""
        return self.export.carrier(span) if self.export else {}

    def variables(self, span: Span) -> dict[str, str]:
        return {name.upper(): value for name, value in self.carrier(span).items()}

    def save(self, span: Span) -> None:
        """Have the next commit store a span that has changed."""
        self._journal.save_span(self._visible(span))

    def end(self, span: Span, outcome: str, reason: str | None = None) -> None:
        """End a span. Only its first outcome counts."""
        if span.outcome is not None:
            return
        span.outcome = outcome
        span.reason = excerpt(reason) if reason else None
        span.duration_ms = max(0, time.time() - span.started) * 1000
        self.save(span)
        if self.export:
            self.export.end(self._visible(span))

    def _visible(self, span: Span) -> Span:
        if self._keeps_text:
            return span
        detail = "" if span.kind in ("question", "tool") else span.detail
        return replace(span, detail=detail, reason=None, audit=replace(span.audit, input=None))
