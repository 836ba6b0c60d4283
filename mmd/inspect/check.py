"""Work out all that each agent of a tree is given, as a session would."""

import asyncio
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path

from msgspec import Struct
from msgspec.structs import asdict

from mmclient import contract
from mmd.config.files import SHIPPED_GUARDS, SHIPPED_PREFIX
from mmd.config.hook_events import EVENTS
from mmd.config.values import (
    BUILTIN_TOOLS,
    RELAY_TOOL,
    Agent,
    Callee,
    Hook,
    McpServer,
    ModelChoice,
    Policy,
    Team,
)
from mmd.errors import UsageError
from mmd.events import Chain
from mmd.hooks.chain import Guard, Owner, guards_in_force, matching
from mmd.hooks.folders import can_open
from mmd.inspect.harness import HookHarness
from mmd.messages import Json
from mmd.processes import Scope
from mmd.sandbox import Sandbox
from mmd.session.budget import with_defaults
from mmd.session.model_choice import FALLBACK_MODEL, choose_model

MAX_AGENTS = 500
"""Agents that all ask each other would otherwise give a row for every order of asking."""

_MAX_NAMED_FILES = 10
_BEYOND_HOOKS = "its own tools are beyond mm's hooks; only preAsk and postAsk guard it"


class _Level(Struct, frozen=True):
    """One agent, with what it would have in a session."""

    agent: Agent
    chain: Chain
    guards: Sequence[Guard]
    model: ModelChoice
    model_origin: str | None
    sandbox: Sandbox


async def survey(harness: HookHarness, team: Team) -> list[Json]:
    """Return a row for each agent, callers first. Raises `UsageError` for the top one."""
    policy = await harness.policy_for(team.top)
    await harness.prepare(policy)
    with ExitStack() as opened:
        walk = _Walk(harness, team, policy, opened)
        await walk.visit_all()
    walk.rows[0]["notices"] += policy.notices
    return walk.rows


class _Walk:
    def __init__(self, harness: HookHarness, team: Team, policy: Policy, opened: ExitStack) -> None:
        self._harness = harness
        self._env = harness.process_env
        self._team = team
        self._policy = policy
        self._opened = opened
        self.rows: list[Json] = []

    async def visit_all(self) -> None:
        top = self._team.top
        pending = await self._visit(top, (top.name,), ())
        while pending and len(self.rows) < MAX_AGENTS:
            callee, callers = pending.pop()
            chain = (*callers[-1].chain, callee.name)
            if callee.path is None:
                self.rows.append(_row(chain, None) | _describe_program(callee))
                continue
            try:
                pending += await self._visit(self._team.member(callee.path), chain, callers)
            except UsageError as error:
                self.rows.append(_row(chain, callee.path) | {"error": str(error)})
        if pending:
            self.rows[0]["notices"].append(f"only {MAX_AGENTS} agents are listed")

    async def _visit(
        self, agent: Agent, chain: Chain, callers: Sequence[_Level]
    ) -> list[tuple[Callee, Sequence[_Level]]]:
        """Add an agent's row. Return its callees, the last one first, each with its callers."""
        await self._harness.prepare(agent)
        notices: list[str] = []
        level = await self._level(agent, chain, callers[-1] if callers else None, notices.append)
        self._opened.callback(level.sandbox.close)
        notices += await _still_readable(level)
        row = _row(chain, agent.file) | self._describe(level, callers)
        row["notices"] += notices
        self.rows.append(row)
        if any(caller.agent is agent for caller in callers):
            row["notices"].append("it is asked in a cycle, which limits.depth ends")
            return []
        return [(callee, (*callers, level)) for callee in reversed(list(agent.callees.values()))]

    async def _level(
        self, agent: Agent, chain: Chain, caller: _Level | None, notify: Callable[[str], None]
    ) -> _Level:
        owner = Owner(agent, self._env, Scope(), asyncio.Lock())
        guards = guards_in_force(owner, caller.guards if caller else (), self._policy.hooks)
        if caller and not agent.model:
            model = caller.model
            origin = caller.model_origin
        else:
            model = await choose_model(self._harness.services.loader, agent, self._env)
            origin = self._model_origin(agent, model)
        above = caller.sandbox if caller else None
        sandbox = await self._harness.open_sandbox(self._team, agent, self._policy, notify, above)
        return _Level(agent, chain, guards, model, origin, sandbox)

    def _model_origin(self, agent: Agent, model: ModelChoice) -> str | None:
        if agent.model:
            return agent.file
        if self._env.env.get("MM_MODEL"):
            return "MM_MODEL"
        return None if model is FALLBACK_MODEL else contract.user_agent_file(self._env.env)

    def _describe(self, level: _Level, callers: Sequence[_Level]) -> Json:
        agent = level.agent
        models = (each.model for each in (*callers, level))
        limits = agent.limits if callers else with_defaults(agent.limits)
        return {
            "model": str(level.model),
            "modelOrigin": level.model_origin,
            "tools": [*agent.tools, *([RELAY_TOOL] if agent.callees else [])],
            "toolsOrigin": None if agent.tools == BUILTIN_TOOLS else agent.file,
            "yolo": agent.yolo,
            "rules": list(self._rules(agent, callers)),
            "limits": _set_fields(limits.within(self._policy.limits)),
            "passEnv": list(agent.pass_env),
            "withheld": self._harness.command_environment(self._team, agent, *models).withheld,
            "sandbox": list(_describe_sandbox(level, callers)),
            "mcpServers": list(map(_describe_server, agent.mcp_servers)),
            "policy": list(self._policy.files),
            "hooks": [
                _describe_guard(g) for event in EVENTS for g in matching(level.guards, event)
            ],
            "notices": [*agent.notices, *_missing_folders(level.guards, self._env.cwd)],
        }

    def _rules(self, agent: Agent, callers: Sequence[_Level]) -> Iterator[Json]:
        """Yield the rules in the order in which they decide."""
        owners: list[tuple[Agent | Policy, str | None]] = [(agent, None), (self._policy, None)]
        owners += [(caller.agent, caller.agent.name) for caller in callers]
        seen = set()
        for kind in ("deny", "ask", "allow"):
            for owner, inherited_from in owners[:1] if kind == "allow" else owners:
                for rule in getattr(owner, kind):
                    if (kind, rule) not in seen:
                        seen.add((kind, rule))
                        yield {
                            "kind": kind,
                            "rule": str(rule),
                            "origin": _short_origin(rule.origin),
                            "inheritedFrom": inherited_from,
                            "policy": owner is self._policy,
                        }


def _describe_sandbox(level: _Level, callers: Sequence[_Level]) -> Iterator[Json]:
    """Yield the bounds in force. Each has the place of the nearest agent that sets its key."""
    agents = [each.agent for each in (level, *reversed(callers))]
    origins = [agent.sandbox.origins for agent in agents if agent.sandbox]
    rows = level.sandbox.describe()
    protect = [path for agent in agents if agent.sandbox for path in agent.sandbox.protect or ()]
    if protect and level.sandbox.confined:
        rows.append(("protect", protect))
    for key, values in rows:
        name = "readOnly" if key == "project" else key
        origin = next((str(each[name]) for each in origins if name in each), None)
        if key == "sandbox" and not level.sandbox.confined:
            origin = next((agent.file for agent in agents if agent.sandbox is False), None)
        yield {"key": key, "values": values, "origin": origin}


async def _still_readable(level: _Level) -> list[str]:
    """Name the files that a `deny` rule keeps from `read`, and that commands can read anyway."""
    sandbox = level.sandbox
    if "bash" not in level.agent.tools or not sandbox.shared.hidden:
        return []
    if not sandbox.confined:
        return ["with no sandbox, commands can read the files that `deny` keeps from read"]
    paths = await asyncio.to_thread(sandbox.denied_but_readable)
    names = paths[:_MAX_NAMED_FILES]
    if len(paths) > len(names):
        names.append(f"{len(paths) - len(names)} more")
    return [f"commands can still read {', '.join(names)}, since git tracks them"] if names else []


def _missing_folders(guards: Sequence[Guard], cwd: str) -> list[str]:
    hooks = (guard.hook for guard in guards if not guard.inherited)
    needs = {(hook.name, name): None for hook in hooks for name in (*hook.read, *hook.write)}
    return [
        f"{hook} would fail here: it needs a folder {name} inside the working directory"
        for hook, name in needs
        if not can_open(cwd, name)
    ]


def _short_origin(origin: str) -> str:
    """Name a guard that ships with mm as `include` does, and not by its place in the package."""
    file = Path(origin)
    return SHIPPED_PREFIX + file.stem if file.parent == SHIPPED_GUARDS else origin


def _row(chain: Chain, file: str | None) -> Json:
    nothing: Json = {"command": None, "model": None, "error": None}
    return {"chain": chain, "file": file, "tools": [], "notices": [], "hooks": []} | nothing


def _set_fields(struct: Struct) -> Json:
    return {name: value for name, value in asdict(struct).items() if value is not None}


def _describe_program(callee: Callee) -> Json:
    return {
        "command": callee.command,
        "origin": str(callee.origin),
        "sandboxed": callee.sandbox,
        "notices": [_BEYOND_HOOKS],
    }


def _describe_server(server: McpServer) -> Json:
    """Leave out its arguments, variables and headers, and a URL's query: they may hold a key."""
    address = server.url and re.sub(r"(?<=//)[^/]*@|\?.*", "", server.url)
    return {
        "name": server.name,
        "target": address or server.command,
        "tools": server.tools,
        "sandboxed": server.sandbox,
        "origin": str(server.origin),
    }


def _describe_guard(guard: Guard) -> Json:
    hook = guard.hook
    return {
        "event": hook.event,
        "name": hook.name,
        "matcher": hook.matcher and hook.matcher.source,
        "runner": _runner(hook),
        "origin": _short_origin(str(hook.origin)),
        "inheritedFrom": guard.owner.agent.name if guard.inherited else None,
        "policy": guard.from_policy,
        "sandboxed": hook.sandbox,
        "onError": "continue" if hook.skip_on_error else "fail",
    }


def _runner(hook: Hook) -> str:
    if hook.command:
        return "claude" if hook.claude else "script"
    return "wasm" if hook.module else "python"
