"""Puts each of a file's `hookTests` before its hooks, and compares the outcome."""

import copy
from typing import Any

from mmd.config.hook_events import EVENTS
from mmd.config.values import Agent, HookTest
from mmd.hooks.chain import Verdict
from mmd.inspect.harness import HookHarness
from mmd.messages import Json

_DEFAULTS: Json = {
    "source": "new",
    "prompt": "",
    "tool": {"id": "call_test", "name": "bash", "input": {}},
    "ask": {"agent": "", "via": "tool", "prompt": "", "transcript": ""},
    "output": "",
    "answer": "",
    "durationMs": 0,
}


async def run_tests(harness: HookHarness, agent: Agent) -> list[Json]:
    await harness.compile(agent.hooks)
    return [await _run(harness, agent, test) for test in agent.hook_tests]


async def _run(harness: HookHarness, agent: Agent, test: HookTest) -> Json:
    payload = _payload(agent, test)
    hooks = [hook for hook in agent.hooks if hook.event == test.event]
    async with harness.scratch(agent, hooks) as scratch:
        trial = await scratch.run(payload, hooks)
    verdict, run = trial.verdict, trial.verdict.decisive
    differences = [
        {"field": name, "expected": expected, "got": got}
        for name, expected in test.expect.items()
        if (got := _observed(verdict, name)) != expected
    ]
    if trial.failure and test.expect.get("outcome") != "error":
        # What is expected may hold only because the hook did nothing.
        run = trial.failure
        if verdict.outcome != "error" or "outcome" not in test.expect:
            differences.append(
                {"field": "failed hook", "expected": None, "got": run.guard.hook.name}
            )
    return {
        "name": test.name,
        "origin": str(test.origin),
        "passed": not differences,
        "differences": differences,
        "decidedBy": run and run.guard.hook.name,
        "reason": (run and "\n".join(filter(None, (run.reason, run.stderr)))) or None,
    }


def _payload(agent: Agent, test: HookTest) -> Json:
    """The event as a session would send it: what the test leaves out is filled in."""
    inputs = EVENTS[test.event].inputs
    payload: Json = {"event": test.event, "sessionId": "test", "agent": agent.name}
    payload |= {name: _DEFAULTS[name] for name in inputs if name in _DEFAULTS}
    for name, value in test.input.items():
        payload[name] = payload[name] | value if name in ("tool", "ask") else value
    return copy.deepcopy(payload)


def _observed(verdict: Verdict, name: str) -> Any:
    run = verdict.decisive
    of_the_chain = {
        "outcome": verdict.outcome,
        "context": verdict.context,
        "reason": run.reason if run else "",
        "hook": run and run.guard.hook.name,
    }
    return of_the_chain[name] if name in of_the_chain else verdict.field(name)
