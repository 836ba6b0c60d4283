"""Run a file's hooks and rules over stored calls and relays, and list the new decisions."""

import asyncio
import time
from collections import deque
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Coroutine
from contextlib import aclosing
from typing import TypeVar

import msgspec
from msgspec.structs import replace

from mmd.config.hook_events import EVENTS, Outcome
from mmd.config.values import Agent
from mmd.events import Progress
from mmd.hooks.chain import subject_of
from mmd.hooks.ruling import Ruling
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
    """Report each event that would now be decided differently, and return the totals."""
    policy = await harness.policy_for(agent)
    relevant = [hook for hook in (*agent.hooks, *policy.hooks) if hook.event in _REPLAYED]
    hooks = [hook for hook in relevant if with_scripts or not hook.command]
    skipped = {hook.name: None for hook in relevant if hook not in hooks}
    agent = replace(agent, hooks=tuple(hook for hook in agent.hooks if hook in hooks))
    policy = replace(policy, hooks=tuple(hook for hook in policy.hooks if hook in hooks))
    await harness.prepare(agent)
    await harness.prepare(policy)
    total, events = await harness.services.archive.guarded_events(since)
    done = different = failed = 0
    shown = time.monotonic()
    # Isolated hooks that write nothing cannot tell in which order they ran.
    independent = not any(hook.command or hook.write for hook in hooks)

    async def try_on(event: GuardedEvent) -> tuple[GuardedEvent, str, Trial]:
        summary = _summary(event.payload)  # before any hook rewrites it
        in_callee = "asked" in event.payload and event.payload["agent"] != agent.name
        return event, summary, await scratch.run(event.payload, in_callee=in_callee)

    async with (
        harness.scratch(agent, policy) as scratch,
        aclosing(_in_order(try_on, events, _AT_ONCE if independent else 1)) as trials,
    ):
        async for event, summary, trial in trials:
            ruling = _ruling_to_show(trial)
            if _differs(event, ruling.outcome, event.decided_by in skipped):
                different += 1
                await report(_difference(event, ruling, summary))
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


def _ruling_to_show(trial: Trial) -> Ruling:
    """Show a hook's failure unless the event was refused. A later hook's reply would hide it."""
    if (failure := trial.failure) and not (trial.verdict.refusal or trial.ruling.outcome == "deny"):
        return Ruling("error", failure.guard.hook.name, failure.reason)
    return trial.ruling


def _differs(event: GuardedEvent, outcome: Outcome, decider_skipped: bool) -> bool:
    # An event is stored after its rewrite, so the same hooks would now let it pass.
    was = "pass" if event.outcome in ("rewrite", "context") else event.outcome
    now = "pass" if outcome == "context" else outcome
    return was != now and not (decider_skipped and now == "pass")


def _summary(payload: Json) -> str:
    if "ask" in payload:
        return excerpt(payload["ask"]["prompt"])
    arguments = payload["tool"]["input"]
    main = arguments.get("command") or payload.get("path")
    return excerpt(main if isinstance(main, str) else msgspec.json.encode(arguments).decode())


def _difference(event: GuardedEvent, ruling: Ruling, summary: str) -> Json:
    payload = event.payload
    return {
        "sessionId": payload["sessionId"],
        "at": event.at,
        "agent": payload["agent"],
        "event": payload["event"],
        "subject": subject_of(EVENTS[payload["event"]], payload),
        "was": event.outcome,
        "now": ruling.outcome,
        "summary": summary,
        "hook": ruling.decided_by or event.decided_by,
        "reason": ruling.reason or None,
    }
