"""Puts an event before a session's hooks, and tells the user and the trace what they did."""

import time
from collections.abc import Callable

from mmd.config.hook_events import EVENTS
from mmd.errors import Halted, Refused
from mmd.events import HookRan
from mmd.hooks.chain import Guard, Run, Verdict, run_chain, subject_of
from mmd.hooks.reply import Reply
from mmd.hooks.runners import run_hook
from mmd.messages import Json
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
    spans: list[Span] = []

    async def call(guard: Guard, payload: Json) -> Reply:
        if refresh:
            refresh(payload)
        hook, owner, wasm = guard.hook, guard.owner, session.services.wasm
        spans.append(context.start_span("hook", hook.name, event_name))
        step = context.under(spans[-1])
        if hook.module:
            return await run_hook(hook, payload, owner.place, owner.scope, step.clock, wasm)
        context.doing(f"hook {hook.name}")
        async with context.tokens.issue(step, "hook", private=event.private) as token:
            env = owner.place.with_env(token.env)
            return await run_hook(
                hook, payload, env, owner.scope, step.clock, wasm, sent_back=sent_back
            )

    def record(run: Run) -> None:
        context.end_span(spans.pop(), run.outcome, run.reason)
        _report(context, run, subject_of(event, payload))

    try:
        return await run_chain(event, payload, session.guards, call, record)
    finally:
        for span in spans:
            context.end_span(span, "cancelled")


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


def keep_for_replay(context: RunContext, verdict: Verdict) -> None:
    decided_by = verdict.decisive.guard.hook.name if verdict.decisive else None
    event = GuardedEvent(verdict.payload, verdict.outcome, decided_by, time.time())
    context.session.journal.add_event(event)
