"""Puts an event before a session's hooks, and tells the user and the trace what they did."""

import time
from collections.abc import Callable

from mmd.agent.report import HookRecord
from mmd.agent.work import Work
from mmd.config.hook_events import EVENTS
from mmd.errors import Halted, Refused
from mmd.hooks.chain import Guard, Run, Verdict, run_chain, subject_of
from mmd.hooks.reply import Reply
from mmd.hooks.runners import run_hook
from mmd.messages import Json
from mmd.store.records import GuardedEvent, Span


async def consult(
    work: Work,
    event_name: str,
    fields: Json,
    refresh: Callable[[Json], None] | None = None,
    *,
    sent_back: bool = False,
) -> Verdict:
    """`refresh` updates what follows from fields that an earlier hook may have rewritten.

    `sent_back` is whether a hook has already turned down an answer to this question.
    """
    session, event = work.session, EVENTS[event_name]
    payload = {
        "event": event_name,
        "cwd": session.place.cwd,
        "sessionId": session.id,
        "agent": session.agent.name,
        **fields,
    }
    if session.lineage.depth:
        payload["asked"] = {"depth": session.lineage.depth}
    if not session.guards:
        return Verdict(event, payload)
    spans: list[Span] = []

    async def call(guard: Guard, payload: Json) -> Reply:
        if refresh:
            refresh(payload)
        hook, owner, runtime = guard.hook, guard.owner, session.runtime
        spans.append(work.new_span("hook", hook.name, event_name))
        step = work.under(spans[-1])
        if hook.module:
            return await run_hook(hook, payload, owner.place, owner.scope, step.clock, runtime.wasm)
        work.doing(f"hook {hook.name}")
        async with runtime.tickets.issue(step, "hook", private=event.private) as ticket:
            place = owner.place.with_env(ticket.env)
            return await run_hook(
                hook, payload, place, owner.scope, step.clock, runtime.wasm, sent_back=sent_back
            )

    def record(run: Run) -> None:
        work.end_span(spans.pop(), run.outcome, run.reason)
        _report(work, run, subject_of(event, payload))

    try:
        return await run_chain(event, payload, session.guards, call, record)
    finally:
        for span in spans:
            work.end_span(span, "cancelled")


def _report(work: Work, run: Run, subject: str | None) -> None:
    session, hook = work.session, run.guard.hook
    display = run.guard.owner.agent.display_hooks or session.tree.displays_hooks
    duration, reason = round(run.duration_ms, 3), run.reason or None
    work.report.add_hook(
        HookRecord(
            hook.event,
            subject,
            hook.name,
            run.outcome,
            reason,
            duration,
            session.agent.name,
            display,
        )
    )
    # A refusal is told by whoever it stops; stderr goes this way alone, so that no model reads it.
    if run.outcome == "error" and not run.blocks:
        session.notify(run.explanation)
    if run.notice:
        session.notify(f"{hook.name}: {run.notice}")
    if run.stderr:
        session.notify(f"{hook.name} wrote on stderr:\n{run.stderr}")


def enforce(verdict: Verdict, consequence: str) -> None:
    """Raise `Refused` if the chain said no. `consequence` is such as "the answer was withheld"."""
    if verdict.decisive and verdict.refusal:
        kind = Halted if verdict.decisive.halts else Refused
        raise kind(f"{consequence}: {verdict.refusal}")


def keep_for_replay(work: Work, verdict: Verdict) -> None:
    decided_by = verdict.decisive.guard.hook.name if verdict.decisive else None
    event = GuardedEvent(verdict.payload, verdict.outcome, decided_by, time.time())
    work.session.journal.add_event(event)
