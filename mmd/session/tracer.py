"""Numbers and times the spans of a tree, and hands them to the store and to any other sink."""

import copy
import itertools
import time
from collections.abc import Callable
from typing import Self

from msgspec.structs import replace

from mmd.messages import excerpt
from mmd.store.journal import Journal
from mmd.store.records import Span, SpanKind


class Tracer:
    def __init__(self, journal: Journal, first_number: int = 0) -> None:
        self.sinks: list[Callable[[Span], None]] = []
        """Each is given every span of the tree that has ended."""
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
        return span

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
        for sink in self.sinks:
            sink(self._visible(span))

    def _visible(self, span: Span) -> Span:
        if self._keeps_text:
            return span
        detail = "" if span.kind in ("question", "tool") else span.detail
        return replace(span, detail=detail, reason=None, audit=replace(span.audit, input=None))
