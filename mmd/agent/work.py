"""A piece of work, and where it hangs in the tree: whose budget, clock and trace it is on."""

import asyncio
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from msgspec import Struct
from msgspec.structs import replace

from mmd.agent.budget import Budget, spent, with_defaults
from mmd.agent.report import Report
from mmd.agent.session import Session, excerpt
from mmd.clock import Clock
from mmd.errors import MmError, Refused
from mmd.events import Activity, Emit, Event, Notice, Text, Thought
from mmd.messages import Usage
from mmd.store.records import Span, SpanKind


class Work(Struct, frozen=True):
    session: Session
    budget: Budget
    report: Report
    clock: Clock
    parent_span: Span | None = None
    speak: Emit | None = None
    """Where this agent's own words go, if anywhere."""
    draft: list[str] = []
    """The words of a reply that has not ended: the partial answer, if it never does."""

    @classmethod
    def start(cls, session: Session, above: "Work | None", speak: Emit | None = None) -> "Work":
        """Work in `session`, within the limits of the work that asked for it."""
        agent, depth = session.agent, session.lineage.depth
        if above is None:
            # A callee that closes after its caller's work has ended still counts depth from the
            # top, or a `sessionEnd` hook that asks an agent could go on for ever.
            top = 0 if session.lineage.chain else depth
            budget = Budget(agent.name, with_defaults(agent.limits), top, None)
            return cls(session, budget, Report(), Clock(), None, speak)
        budget = Budget(agent.name, agent.limits, depth, above.budget)
        return cls(session, budget, above.report, Clock(above.clock), above.parent_span, speak)

    @property
    def span(self) -> Span:
        assert self.parent_span, "only a step has a span"
        return self.parent_span

    def new_span(self, kind: SpanKind, name: str, detail: str = "") -> Span:
        session, journal = self.session, self.session.journal
        parent = self.parent_span.number if self.parent_span else None
        number, agent = next(journal.span_numbers), session.agent.name
        span = Span(number, parent, session.id, agent, kind, name, excerpt(detail), time.time())
        journal.save_span(span)
        return span

    def end_span(self, span: Span, outcome: str, reason: str | None = None) -> None:
        if span.outcome is None:
            span.outcome, span.reason = outcome, excerpt(reason) if reason else None
            span.duration_ms = (time.time() - span.started) * 1000
            self.session.journal.save_span(span)

    def in_private(self) -> "Work":
        """The same work, with its words neither streamed nor kept as a partial answer."""
        return replace(self, speak=None, draft=[])

    def under(self, span: Span) -> "Work":
        return replace(self, parent_span=span, clock=Clock(self.clock))

    @contextmanager
    def step(self, kind: SpanKind, name: str, detail: str = "") -> Iterator["Work"]:
        """A part of this work, with a span and a clock of its own."""
        span = self.new_span(kind, name, detail)
        try:
            yield self.under(span)
        except MmError as error:
            self.end_span(span, "refused" if isinstance(error, Refused) else "failed", str(error))
            raise
        except asyncio.CancelledError:
            self.end_span(span, "cancelled")
            raise
        self.end_span(span, "ok")

    @asynccontextmanager
    async def question(self) -> AsyncIterator["Work"]:
        """One question in this session: on its clock, and leaving a valid history behind."""
        session, seconds = self.session, self.session.agent.limits.seconds
        await session.wake()
        session.journal.save_session(session.record)
        with self.step("question", session.agent.name) as work:
            try:
                session.busy = True
                async with work.clock.limit(seconds):
                    yield work
            except TimeoutError:
                assert seconds is not None
                raise spent(session.agent.name, "seconds", seconds, seconds) from None
            finally:
                session.busy = False
                session.history.close_open_calls()
                self.doing(None)

    def emit(self, event: Event) -> None:
        if isinstance(event, Text | Thought):
            if self.speak:
                self.speak(event)
        elif isinstance(event, Notice):
            self.session.notify(event.text)
        else:
            self.session.tree.client.emit(event)

    def doing(self, what: str | None) -> None:
        session = self.session
        if session.tree.settings.events:
            session.tree.client.emit(Activity(session.id, session.chain, what))

    def count(self, agent: str, usage: Usage) -> None:
        self.span.tokens += usage.total
        self.budget.spend(usage.total)
        self.report.add_usage(agent, usage)
        self.session.tree.totals.add_usage(agent, usage)
