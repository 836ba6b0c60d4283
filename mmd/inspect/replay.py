"""Runs today's guards over stored calls and relays, to show what they would decide otherwise."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import aclosing
from typing import TypeVar

import msgspec

from mmd.config.hook_events import EVENTS, Outcome
from mmd.config.values import Agent
from mmd.events import Progress
from mmd.hooks.chain import Run, subject_of
from mmd.inspect.harness import HookHarness, Trial
from mmd.messages import Json, excerpt
from mmd.store.records import GuardedEvent

T = TypeVar("T")

_AT_ONCE = 3
_REPLAYED = ("preToolCall", "preAsk")
_SECONDS_BETWEEN_PROGRESS = 0.2


async def replay(
    harness: HookHarness,
    agent: Agent,
    since: float,
    with_scripts: bool,
    report: Callable[[Json], Awaitable[None]],
) -> Json:
    relevant = [hook for hook in agent.hooks if hook.event in _REPLAYED]
    hooks = [hook for hook in relevant if hook.module or with_scripts]
    skipped = {hook.name: None for hook in relevant if hook not in hooks}
    handed_down = [hook for hook in hooks if hook.inherit]
    await harness.compile(hooks)
    total, events = await harness.services.archive.guarded_events(since)
    done, different, failed, shown = 0, 0, 0, time.monotonic()
    # Modules that write nothing cannot tell in which order they ran.
    independent = all(hook.module and not hook.write for hook in hooks)

    async def try_on(event: GuardedEvent) -> tuple[GuardedEvent, str, Trial]:
        summary = _summary(event.payload)  # before any hook rewrites it
        below = "asked" in event.payload and event.payload["agent"] != agent.name
        return event, summary, await scratch.run(event.payload, handed_down if below else hooks)

    async with (
        harness.scratch(agent, hooks) as scratch,
        aclosing(_in_order(try_on, events, _AT_ONCE if independent else 1)) as trials,
    ):
        async for event, summary, trial in trials:
            run = _telling_run(trial)
            now = run.outcome if run else "pass"
            if _differs(event, now, event.decided_by in skipped):
                different += 1
                await report(_difference(event, run) | {"now": now, "summary": summary})
            failed += trial.failure is not None
            done += 1
            if time.monotonic() - shown > _SECONDS_BETWEEN_PROGRESS:
                shown = time.monotonic()
                harness.emit(Progress("replaying", done, total))
    harness.emit(Progress("replaying", total, total))
    return {"events": done, "different": different, "failed": failed, "skipped": list(skipped)}


async def _in_order(
    job: Callable[[GuardedEvent], Coroutine[None, None, T]],
    events: AsyncIterator[GuardedEvent],
    at_once: int,
) -> AsyncGenerator[T, None]:
    running: deque[asyncio.Task[T]] = deque()
    try:
        async for event in events:
            running.append(asyncio.create_task(job(event)))
            if len(running) == at_once:
                yield await running.popleft()
        while running:
            yield await running.popleft()
    finally:
        for task in running:
            task.cancel()


def _telling_run(trial: Trial) -> Run | None:
    """A refusal, else a failure that a later hook's reply would hide, else the chain's decider."""
    verdict = trial.verdict
    return verdict.decisive if verdict.refusal else trial.failure or verdict.decisive


def _differs(event: GuardedEvent, outcome: Outcome, decider_skipped: bool) -> bool:
    # What was rewritten is stored as rewritten, so it has only to pass now.
    was = "pass" if event.outcome in ("rewrite", "context") else event.outcome
    now = "pass" if outcome == "context" else outcome
    return was != now and not (decider_skipped and now == "pass")


def _summary(payload: Json) -> str:
    if "ask" in payload:
        return excerpt(payload["ask"]["prompt"])
    arguments = payload["tool"]["input"]
    main = arguments.get("command") or payload.get("path")
    return excerpt(main if isinstance(main, str) else msgspec.json.encode(arguments).decode())


def _difference(event: GuardedEvent, run: Run | None) -> Json:
    payload = event.payload
    return {
        "sessionId": payload["sessionId"],
        "at": event.at,
        "agent": payload["agent"],
        "event": payload["event"],
        "subject": subject_of(EVENTS[payload["event"]], payload),
        "was": event.outcome,
        "hook": run.guard.hook.name if run else event.decided_by,
        "reason": (run and run.reason) or None,
    }
