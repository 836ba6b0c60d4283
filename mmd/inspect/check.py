"""What is in force for each agent of a tree, worked out as a session would."""

import asyncio
from collections.abc import Sequence

from mmd.config.hook_events import EVENTS
from mmd.config.values import RELAY_TOOL, Agent, Callee, ModelChoice, Team
from mmd.errors import ConfigError
from mmd.events import Chain
from mmd.hooks.chain import Guard, Owner, guards_in_force, matching
from mmd.hooks.folders import can_open
from mmd.inspect.harness import HookHarness
from mmd.messages import Json
from mmd.processes import Scope
from mmd.session.model_choice import choose_model

MAX_AGENTS = 500
"""Files that all ask each other have very many paths. This also bounds the walk's recursion."""

_CUT_SHORT = f"only {MAX_AGENTS} agents are listed"
_BEYOND_HOOKS = "its own tools are beyond mm's hooks; only preAsk and postAsk guard it"


async def survey(harness: HookHarness, team: Team) -> list[Json]:
    found: list[Json] = []

    async def visit(
        agent: Agent,
        chain: Chain,
        above: Sequence[Guard],
        callers: ModelChoice | None,
        path: set[Agent],
    ) -> None:
        guards = guards_in_force(Owner(agent, harness.process_env, Scope(), asyncio.Lock()), above)
        model = await choose_model(
            harness.services.loader, agent, harness.process_env, callers=callers
        )
        await harness.prepare(agent.hooks)
        found.append(_row(chain, agent.file) | _describe(agent, model, guards))
        found[-1]["notices"] += _missing_folders(agent, harness.process_env.cwd)
        if agent in path:
            found[-1]["notices"].append("it is asked in a cycle, which limits.depth ends")
            return
        for callee in agent.callees.values():
            below = (*chain, callee.name)
            if len(found) >= MAX_AGENTS:
                if _CUT_SHORT not in found[0]["notices"]:
                    found[0]["notices"].append(_CUT_SHORT)
            elif callee.path is None:
                found.append(_row(below, None) | _describe_foreign(callee))
            else:
                try:
                    await visit(team.member(callee.path), below, guards, model, path | {agent})
                except ConfigError as error:
                    found.append(_row(below, callee.path) | {"error": str(error)})

    await visit(team.top, (team.top.name,), (), None, set())
    return found


def _missing_folders(agent: Agent, cwd: str) -> list[str]:
    needs = {(hook.name, name): None for hook in agent.hooks for name in (*hook.read, *hook.write)}
    return [
        f"{hook} would fail here: it needs a folder {name} inside the working directory"
        for hook, name in needs
        if not can_open(cwd, name)
    ]


def _row(chain: Chain, file: str | None) -> Json:
    nothing: Json = {"command": None, "model": None, "error": None}
    return {"chain": chain, "file": file, "tools": [], "notices": [], "hooks": []} | nothing


def _describe_foreign(callee: Callee) -> Json:
    return {"command": callee.command, "notices": [_BEYOND_HOOKS]}


def _describe(agent: Agent, model: ModelChoice, guards: Sequence[Guard]) -> Json:
    return {
        "model": str(model),
        "tools": [*agent.tools, *([RELAY_TOOL] if agent.callees else [])],
        "notices": list(agent.notices),
        "hooks": [_describe_guard(guard) for event in EVENTS for guard in matching(guards, event)],
    }


def _describe_guard(guard: Guard) -> Json:
    hook = guard.hook
    return {
        "event": hook.event,
        "name": hook.name,
        "matcher": hook.matcher and hook.matcher.source,
        "runner": "wasm"
        if hook.module
        else "python"
        if hook.python
        else "claude"
        if hook.claude
        else "script",
        "origin": str(hook.origin),
        "inheritedFrom": guard.owner.agent.name if guard.inherited else None,
        "onError": "continue" if hook.skip_on_error else "fail",
    }
