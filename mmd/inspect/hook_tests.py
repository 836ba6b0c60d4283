"""Run a file's `hookTests` through its hooks and rules, and compare the outcomes."""

import asyncio
import copy
import os
import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from msgspec.structs import replace

from mmd.config.files import SHIPPED_GUARDS
from mmd.config.hook_events import EVENTS
from mmd.config.values import Agent, Hook, HookTest, Policy
from mmd.errors import ConfigError
from mmd.inspect.harness import HookHarness, Trial
from mmd.messages import Json
from mmd.paths import is_within

_DEFAULTS: Json = {
    "source": "new",
    "prompt": "",
    "tool": {"id": "call_test", "name": "bash", "input": {}},
    "ask": {"agent": "", "via": "tool", "prompt": "", "transcript": ""},
    "output": "",
    "answer": "",
    "durationMs": 0,
    "approvedBy": "default",
}


async def run_tests(harness: HookHarness, agent: Agent) -> list[Json]:
    """Return a report on each case."""
    policy = await harness.policy_for(agent)
    await harness.prepare(agent)
    await harness.prepare(policy)
    return [_report(test, await _try(harness, agent, policy, test)) for test in agent.hook_tests]


async def _try(harness: HookHarness, agent: Agent, policy: Policy, test: HookTest) -> Trial:
    if is_within(str(SHIPPED_GUARDS), test.origin.file):
        # Users cannot edit these cases, so their own hooks and rules must not fail them.
        agent = _part_from(agent, test.origin.file)
        policy = Policy()
    agent = replace(agent, hooks=_on_event(agent.hooks, test.event))
    policy = replace(policy, hooks=_on_event(policy.hooks, test.event))
    async with harness.scratch(agent, policy) as scratch:
        if test.files or test.copies:
            await asyncio.to_thread(_bring_files, test, scratch.folder)
        return await scratch.run(_payload(agent, test, harness.process_env.cwd))


def _part_from(agent: Agent, file: str) -> Agent:
    """Return the agent with only the hooks and rules that `file` declares."""
    return replace(
        agent,
        hooks=tuple(hook for hook in agent.hooks if hook.origin.file == file),
        ask=tuple(rule for rule in agent.ask if rule.origin.startswith(f"{file}:")),
        deny=tuple(rule for rule in agent.deny if rule.origin.startswith(f"{file}:")),
    )


def _on_event(hooks: Iterable[Hook], event: str) -> tuple[Hook, ...]:
    return tuple(hook for hook in hooks if hook.event == event)


def _bring_files(test: HookTest, folder: str) -> None:
    try:
        for name in test.copies:
            source = Path(test.origin.file).parent / name
            target = _new_path(folder, name)
            if source.is_dir():
                shutil.rmtree(target, ignore_errors=True)
                shutil.copytree(source, target, symlinks=True)
            else:
                shutil.copy(source, target)
        for name, text in test.files.items():
            _new_path(folder, name).write_bytes(text.encode())
    except OSError as error:
        raise ConfigError(f"{test.origin}: cannot bring the case's files: {error}") from error


def _new_path(folder: str, name: str) -> Path:
    """Make the folders for a file of the case. A copied link must not lead it to a real file."""
    path = Path(folder, name)
    if not is_within(folder, os.path.realpath(path)):
        raise OSError(f"{name} goes through a link that leads out of the case's directory")
    path.parent.mkdir(parents=True, exist_ok=True)
    return path


def _payload(agent: Agent, test: HookTest, cwd: str) -> Json:
    """Return the event as a session would send it, with what the case leaves out filled in."""
    inputs = EVENTS[test.event].inputs
    payload: Json = {"event": test.event, "cwd": cwd, "sessionId": "test", "agent": agent.name}
    payload |= {name: _DEFAULTS[name] for name in inputs if name in _DEFAULTS}
    for name, value in test.input.items():
        payload[name] = payload[name] | value if name in ("tool", "ask") else value
    return copy.deepcopy(payload)


def _report(test: HookTest, trial: Trial) -> Json:
    differences = [
        {"field": name, "expected": expected, "got": got}
        for name, expected in test.expect.items()
        if (got := _observed(trial, name)) != expected
    ]
    decided_by = trial.ruling.decided_by
    reason = trial.ruling.reason
    if (failure := trial.failure) and (differences or test.expect.get("outcome") != "error"):
        # What the case expects may hold only because the hook did nothing.
        decided_by = failure.guard.hook.name
        reason = "\n".join(filter(None, (failure.reason, failure.stderr)))
        if trial.ruling.outcome != "error" or "outcome" not in test.expect:
            differences.append({"field": "failed hook", "expected": None, "got": decided_by})
    return {
        "name": test.name,
        "origin": str(test.origin),
        "passed": not differences,
        "differences": differences,
        "decidedBy": decided_by,
        "reason": reason or None,
    }


def _observed(trial: Trial, name: str) -> Any:
    of_the_chain = {
        "outcome": trial.ruling.outcome,
        "context": trial.verdict.context,
        "reason": trial.ruling.reason,
        "hook": trial.ruling.decided_by,
        "attachments": trial.verdict.payload.get("attachments", []),
    }
    return of_the_chain[name] if name in of_the_chain else trial.verdict.field(name)
