"""The context of a piece of work: its session, and whose budget, clock and trace it is on."""

import asyncio
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

from msgspec import Struct, field
from msgspec.structs import replace

from mmclient import contract
from mmd.clock import Clock
from mmd.errors import ContentRefused, MmError, Refused
from mmd.events import Activity, Event, Notice, Text, Thought
from mmd.messages import AssistantMessage, TurnEnd, TurnStart, Usage, excerpt
from mmd.session.budget import Budget, limit_reached, with_defaults
from mmd.session.client import Client
from mmd.session.inbox import Inbox
from mmd.session.report import Report
from mmd.session.state import Session
from mmd.session.tokens import CallTokens
from mmd.store.records import Span, SpanKind


class RunContext(Struct, frozen=True):
    session: Session
    tokens: "CallTokens[RunContext]"
    budget: Budget
    report: Report
    clock: Clock
    current_span: Span | None = None
    stream_to: Client | None = None
    """Who is sent this agent's own words, if anyone."""
    inbox: Inbox = field(default_factory=Inbox)
    draft: list[str] = []
    """The words of a reply that has not ended: the partial answer, if it never does."""

    @classmethod
    def top(
        cls, session: Session, tokens: "CallTokens[RunContext]", stream_to: Client | None = None
    ) -> "RunContext":
        """Return the context for work that no other work has asked for."""
        # A nested session that closes after its caller's work has ended still counts depth from
        # the top, or a `sessionEnd` hook that asks an agent could go on for ever.
        depth = session.lineage.depth if session.is_top else 0
        policy = session.policy
        ceiling = Budget("the policy", policy.limits, depth, None) if policy.files else None
        budget = Budget(session.agent.name, with_defaults(session.agent.limits), depth, ceiling)
        return cls(session, tokens, budget, Report(), Clock(), None, stream_to)

    def for_callee(self, session: Session, stream_to: Client | None = None) -> "RunContext":
        """Return the context for work in `session`, within the limits of this one."""
        budget = Budget(
            session.agent.name, session.agent.limits, session.lineage.depth, self.budget
        )
        clock = Clock(self.clock)
        return RunContext(
            session, self.tokens, budget, self.report, clock, self.current_span, stream_to
        )

    def unstreamed(self) -> "RunContext":
        """Return this context, with its words neither sent nor kept as a partial answer."""
        return replace(self, stream_to=None, draft=[])

    def under(self, span: Span) -> "RunContext":
        return replace(self, current_span=span, clock=Clock(self.clock))

    @property
    def streams(self) -> bool:
        """Whether someone sees this agent's words as they are written."""
        return self.stream_to is not None and self.stream_to.streams

    @property
    def span(self) -> Span:
        assert self.current_span, "only a step has a span"
        return self.current_span

    def start_span(self, kind: SpanKind, name: str, detail: str = "") -> Span:
        session = self.session
        return session.tracer.start(
            self.current_span, session.id, session.agent.name, kind, name, detail
        )

    def describe_span(self, detail: str) -> None:
        self.span.detail = excerpt(detail)
        self.session.tracer.save(self.span)

    def end_span(self, span: Span, outcome: str, reason: str | None = None) -> None:
        self.session.tracer.end(span, outcome, reason)

    @contextmanager
    def step(self, kind: SpanKind, name: str, detail: str = "") -> Iterator["RunContext"]:
        """Run a part of this work with a span and a clock of its own."""
        span = self.start_span(kind, name, detail)
        try:
            yield self.under(span)
        except BaseException as error:
            ending = _ending(error)
            self.end_span(span, ending.outcome, ending.error)
            raise
        self.end_span(span, "ok")

    @asynccontextmanager
    async def turn(self) -> AsyncIterator["RunContext"]:
        """Run one turn of this session: within its time limit, and stored as a unit."""
        session = self.session
        seconds = session.agent.limits.within(session.policy.limits).seconds
        await session.load_history()
        session.journal.save_session(session.record)
        with self.step("question", session.agent.name) as context:
            session.tracer.annotate(context.span, {"model": session.record.model})
            session.history.add(TurnStart(context.span.number))
            session.busy = True
            failure: BaseException | None = None
            try:
                sandboxed = session.sandbox.question(warm="bash" in session.agent.tools)
                async with sandboxed, context.clock.limit(seconds):
                    yield context
            except TimeoutError:
                assert seconds is not None
                failure = limit_reached(session.agent.name, "seconds", seconds, seconds)
                raise failure from None
            except BaseException as error:
                failure = error
                raise
            finally:
                self._end_turn(failure)
                del failure  # its traceback leads back to this frame

    def _end_turn(self, failure: BaseException | None) -> None:
        """A turn that did nothing is taken back, or its question would go out with the next."""
        history = self.session.history
        self.session.busy = False
        self.doing(None)
        is_rejected = isinstance(failure, ContentRefused)
        if isinstance(failure, Refused):
            take_back = not history.has_calls
        elif is_rejected:
            take_back = not history.has_reply
        else:
            if failure and self.streams and (text := "".join(self.draft)).strip():
                history.add(AssistantMessage(text, partial=True))
            take_back = failure is not None and not history.has_reply
        ending = _ending(failure)
        if failure is None and self.report.unapproved:
            ending = replace(ending, status=contract.UNAPPROVED)
        history.end_turn(ending, take_back=take_back, redact=is_rejected)

    def emit(self, event: Event) -> None:
        if isinstance(event, Text | Thought):
            if self.stream_to:
                self.stream_to.emit(event)
        elif isinstance(event, Notice):
            self.session.notify(event.text)
        else:
            self.session.tree.client.emit(event)

    def doing(self, what: str | None) -> None:
        """Tell the client what this agent is doing now."""
        session = self.session
        session.tree.client.emit(Activity(session.id, session.chain, what))

    def count(self, agent: str, usage: Usage) -> None:
        """Charge a request's usage to the current span, the budgets and the reports."""
        span = self.span
        span.tokens += usage.total
        span.audit.usage = usage + span.audit.usage if span.audit.usage else usage
        self.budget.spend(usage)
        self.report.add_usage(agent, usage)
        self.session.tree.usage.add(agent, usage)


def _ending(failure: BaseException | None) -> TurnEnd:
    match failure:
        case None:
            return TurnEnd("ok")
        case Refused():
            return TurnEnd("refused", str(failure), failure.status)
        case MmError():
            return TurnEnd("failed", str(failure), failure.status)
        case asyncio.CancelledError():
            return TurnEnd("cancelled", status=contract.INTERRUPTED)
    return TurnEnd("failed", "internal error", contract.FAILED)
