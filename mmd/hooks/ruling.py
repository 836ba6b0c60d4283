"""Combine what a call's hooks said with the rules, for sessions, tests and replay alike."""

import asyncio
import os

from msgspec import Struct

from mmd.config.hook_events import Outcome
from mmd.hooks.chain import Verdict
from mmd.messages import Json
from mmd.policy.call import FILE_TOOLS, RELAY_TOOL, Call
from mmd.policy.decision import Ask, Decision, HookSay, Permissions, Refuse, decide
from mmd.policy.shell import QUICK_CHARACTERS

_SUBJECT_KEYS = {"bash": "command", RELAY_TOOL: "agent"} | dict.fromkeys(FILE_TOOLS, "path")


class Ruling(Struct, frozen=True):
    """What the hooks and the `deny` and `ask` rules made of an event."""

    outcome: Outcome
    decided_by: str | None = None
    """A hook's name, or a rule as it is written."""
    reason: str = ""


def call_of(payload: Json) -> Call:
    """Return the call of a tool event, with as much as `deny` and `ask` rules look at."""
    name = payload["tool"]["name"]
    key = _SUBJECT_KEYS.get(name)
    subject = str(payload["tool"]["input"].get(key, ""))
    if "path" not in payload:
        return Call(name, subject)
    written_path = os.path.normpath(os.path.join(payload["cwd"], subject))
    return Call(name, subject, payload["path"], written_path)


async def decide_after_hooks(
    call: Call, permissions: Permissions, verdict: Verdict | None
) -> Decision:
    if len(call.subject) > QUICK_CHARACTERS:
        return await asyncio.to_thread(decide, call, permissions, _hook_say(verdict))
    return decide(call, permissions, _hook_say(verdict))


def ruling_of(verdict: Verdict, decision: Decision | None = None) -> Ruling:
    if isinstance(decision, Refuse | Ask) and decision.rule:
        outcome: Outcome = "deny" if isinstance(decision, Refuse) else "ask"
        return Ruling(outcome, str(decision.rule), decision.reason or "")
    if run := verdict.decisive:
        return Ruling(run.outcome, run.guard.hook.name, run.reason)
    return Ruling("pass")


def _hook_say(verdict: Verdict | None) -> HookSay:
    if not (verdict and verdict.decisive):
        return HookSay()
    if verdict.refusal:
        return HookSay("deny", verdict.refusal)
    run = verdict.decisive
    return HookSay(run.outcome, run.reason or f"{run.guard.hook.name} asks for approval")
