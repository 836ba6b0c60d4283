"""Puts an event before a session's hooks, and tells the user and the trace what they did."""

import time
from collections.abc import AsyncIterator, Callable, Mapping, Sequence
from contextlib import asynccontextmanager

from mmd.clock import Clock
from mmd.config.hook_events import EVENTS
from mmd.errors import Halted, Refused
from mmd.events import HookRan
from mmd.hooks.chain import Guard, Run, Verdict, subject_of
from mmd.hooks.ruling import ruling_of
from mmd.hooks.supervisor import Supervisor
from mmd.messages import Json, Message
from mmd.policy.decision import Decision
from mmd.session.context import RunContext
from mmd.session.report import HookRecord
from mmd.store.records import GuardedEvent, Span


async def run_hooks(
    context: RunContext,
    event_name: str,
    fields: Json,
    refresh: Callable[[Json], None] | None = None,
    *,
    sent_back: bool = False,
) -> Verdict:
    """Run the session's hooks on an event, and return the event as they left it.

    `refresh` updates what follows from fields that an earlier hook may have rewritten.
    `sent_back` is whether a hook has already turned down an answer to this question.
    """
    session, event = context.session, EVENTS[event_name]
    payload = {
        "event": event_name,
        "cwd": session.process_env.cwd,
        "sessionId": session.id,
        "agent": session.agent.name,
        **fields,
    }
    if session.lineage.depth:
        payload["asked"] = {"depth": session.lineage.depth}
    if not session.guards:
        return Verdict(event, payload)
    supervisor = _SessionSupervisor(context, subject_of(event, payload), refresh, sent_back)
    try:
        return await session.services.hooks.dispatch(payload, session.guards, supervisor)
    finally:
        supervisor.end_open_span("cancelled")


class _SessionSupervisor(Supervisor):
    """Gives each run a span, and each script a token with which an `mm` joins the tree."""

    def __init__(
        self,
        context: RunContext,
        subject: str | None,
        refresh: Callable[[Json], None] | None,
        sent_back: bool,
    ) -> None:
        self._context = context
        self._subject = subject
        self._refresh = refresh
        self.sent_back = sent_back
        self._span: Span | None = None

    def before_run(self, guard: Guard, payload: Json) -> None:
        if self._refresh:
            self._refresh(payload)
        self._span = self._context.start_span("hook", guard.hook.name, guard.hook.event)

    def after_run(self, run: Run) -> None:
        self.end_open_span(run.outcome, run.reason)
        _report(self._context, run, self._subject)

    def end_open_span(self, outcome: str, reason: str | None = None) -> None:
        if self._span:
            self._context.end_span(self._span, outcome, reason)
            self._span = None

    @asynccontextmanager
    async def script_run(self, guard: Guard) -> AsyncIterator[tuple[Clock, Mapping[str, str]]]:
        assert self._span
        step = self._context.under(self._span)
        step.doing(f"hook {guard.hook.name}")
        private = EVENTS[guard.hook.event].private
        async with step.tokens.issue(step, "hook", private=private) as token:
            yield step.clock, token.env | step.session.tracer.variables(self._span)

    async def conversation(self) -> Sequence[Message]:
        await self._context.session.load_history()
        return self._context.session.history.messages


def _report(context: RunContext, run: Run, subject: str | None) -> None:
    session, hook = context.session, run.guard.hook
    ran = HookRan(
        event=hook.event,
        subject=subject,
        hook=hook.name,
        outcome=run.outcome,
        reason=run.reason or None,
        duration_ms=round(run.duration_ms, 3),
        agent=session.agent.name,
    )
    display = run.guard.owner.agent.display_hooks or session.tree.displays_hooks
    context.report.add_hook(HookRecord(ran, display))
    context.emit(ran)
    # A refusal is told by whoever it stops; stderr goes this way alone, so that no model reads it.
    if run.outcome == "error" and not run.blocks:
        session.notify(run.explanation)
    if run.notice:
        session.notify(f"{hook.name}: {run.notice}")
    if run.stderr:
        session.notify(f"{hook.name} wrote on stderr:\n{run.stderr}")


def raise_if_refused(verdict: Verdict, consequence: str) -> None:
    """Raise `Refused` if the chain said no. `consequence` is such as "the answer was withheld"."""
    if verdict.decisive and verdict.refusal:
        kind = Halted if verdict.decisive.halts else Refused
        raise kind(f"{consequence}: {verdict.refusal}")


def keep_for_replay(
    context: RunContext, verdict: Verdict, decision: Decision | None = None
) -> None:
    ruling = ruling_of(verdict, decision)
    event = GuardedEvent(verdict.payload, ruling.outcome, ruling.decided_by, time.time())
    context.session.journal.add_event(event)
