"""Run an agent's hooks and rules on events outside any session, in a scratch folder."""

import asyncio
import os
import shutil
import tempfile
from collections.abc import AsyncIterator, Callable, Sequence
from contextlib import AsyncExitStack, asynccontextmanager, closing, suppress
from pathlib import PurePath

from msgspec import Struct
from msgspec.structs import replace

from mmd.cache import LruCache
from mmd.config.rules_in_force import RulesInForce, rules_in_force
from mmd.config.scripts import check_scripts
from mmd.config.values import FILE_TOOLS, Agent, Hook, ModelChoice, Policy, SandboxSettings, Team
from mmd.errors import MmError, ToolError
from mmd.events import Emit
from mmd.hooks.chain import Owner, Run, Verdict, guards_in_force
from mmd.hooks.folders import can_open
from mmd.hooks.ruling import Ruling, call_of, decide_after_hooks, ruling_of
from mmd.hooks.supervisor import Supervisor
from mmd.messages import Json
from mmd.models.endpoint import key_variables
from mmd.paths import relative_to
from mmd.policy.decision import Permissions
from mmd.processes import ProcessEnv, Scope
from mmd.sandbox import Sandbox, SandboxRequest
from mmd.sandbox.bounds import absolute
from mmd.sandbox.project import home_of
from mmd.session.services import Services
from mmd.tools.environment import CommandEnvironment, keys_of
from mmd.tools.toolbox import check_arguments

_DIRECTORIES_CACHED = 16


class Trial(Struct, frozen=True):
    verdict: Verdict
    ruling: Ruling
    failure: Run | None
    """The first hook that failed, even if `onError: continue` hid it from the verdict."""


class HookHarness(Struct, frozen=True):
    services: Services
    process_env: ProcessEnv
    """The client's environment. The hooks' `read` folders are copied from its directory."""
    emit: Emit

    async def policy_for(self, agent: Agent) -> Policy:
        """Return the policy, less the hooks that `agent` has because it is a policy file itself."""
        policy = await self.services.loader.policy(self.process_env.env)
        if agent.file not in [os.path.realpath(file) for file in policy.files]:
            return policy
        own = {hook.declaration for hook in agent.hooks}
        return replace(policy, hooks=tuple(h for h in policy.hooks if h.declaration not in own))

    async def prepare(self, guards: Agent | Policy) -> None:
        """Make the checks with which a session opens. Raises `ConfigError`."""
        check_scripts(guards, self.process_env.cwd, self.process_env.env.get("HOME"))
        await self.services.hooks.prepare(guards.hooks, self.emit)

    async def open_sandbox(
        self,
        team: Team,
        agent: Agent,
        policy: Policy,
        notify: Callable[[str], None],
        caller: Sandbox | None = None,
    ) -> Sandbox:
        """Return the sandbox that the agent would have in the client's directory."""
        deny = (*policy.deny, *agent.deny)
        request = SandboxRequest(team, agent, policy, self.process_env, notify, deny, caller=caller)
        return await self.services.sandboxes.open(request)

    def command_environment(
        self, team: Team, agent: Agent, *models: ModelChoice
    ) -> CommandEnvironment:
        keys = keys_of(team).union(*(key_variables(each, self.process_env.env) for each in models))
        return CommandEnvironment(self.process_env, keys, agent.pass_env)

    @asynccontextmanager
    async def scratch(self, agent: Agent, policy: Policy) -> AsyncIterator["Scratch"]:
        """Yield a new folder, with copies of the hooks' `read` folders and empty `write` ones."""
        hooks = (*agent.hooks, *policy.hooks)
        async with _scratch_folder() as folder, AsyncExitStack() as opened:
            scope = opened.enter_context(closing(Scope()))
            owner = Owner(agent, replace(self.process_env, cwd=folder), scope, asyncio.Lock())
            if any(hook.read or hook.write for hook in hooks):
                await asyncio.to_thread(_make_folders, folder, self.process_env.cwd, hooks)
            if any(hook.command for hook in hooks):
                owner = await self._with_sandbox(owner, policy, opened)
            yield Scratch(self, owner, policy)

    async def _with_sandbox(self, owner: Owner, policy: Policy, opened: AsyncExitStack) -> Owner:
        """Give scripts a sandbox that can change the scratch folder, and not the project."""
        agent = owner.agent
        folder = owner.process_env.cwd
        team = Team(agent, {agent.file or "": agent}, agent.sources)
        if agent.sandbox is not False:
            settings = agent.sandbox or SandboxSettings()
            settings = replace(settings, read_only=True, write=(*(settings.write or ()), folder))
            agent = replace(agent, sandbox=settings)
        # `mmctl check` gives the sandbox's notices, which would repeat here for each case.
        sandbox = await self.open_sandbox(team, agent, policy, lambda notice: None)
        opened.callback(sandbox.close)
        environment = self.command_environment(team, agent)
        return replace(
            owner, sandbox=sandbox, command_env=lambda: replace(environment.cleaned, cwd=folder)
        )


@asynccontextmanager
async def _scratch_folder() -> AsyncIterator[str]:
    folder = os.path.realpath(tempfile.mkdtemp(prefix="mm-hooks-"))
    try:
        yield folder
    finally:
        try:
            os.rmdir(folder)
        except OSError:
            await asyncio.to_thread(shutil.rmtree, folder, ignore_errors=True)


class Scratch:
    """Hooks work in this folder. Rules judge a call in the directory that it came from."""

    def __init__(self, harness: HookHarness, owner: Owner, policy: Policy) -> None:
        self.folder = owner.process_env.cwd
        self._harness = harness
        self._owner = owner
        self._policy = policy
        self._rules: LruCache[str, RulesInForce] = LruCache(_DIRECTORIES_CACHED)

    async def run(self, payload: Json, *, in_callee: bool = False) -> Trial:
        """Try one event. An event of a callee meets only the hooks that it would inherit."""
        cwd = payload["cwd"]
        owner = replace(self._owner, lock=asyncio.Lock())  # the caller decides what may overlap
        guards = guards_in_force(owner, policy=self._policy.hooks)
        if in_callee:
            guards = [guard for guard in guards if guard.hook.inherit or guard.from_policy]
        payload = _moved(payload, self.folder)
        watcher = _Watcher(owner.process_env, payload)
        verdict = await self._harness.services.hooks.dispatch(payload, guards, watcher)
        if bad := watcher.bad_rewrite:
            return Trial(verdict, Ruling("error", bad.guard.hook.name, bad.reason), bad)
        decision = None
        if verdict.event.name == "preToolCall":
            call = call_of(_moved(payload, cwd))
            decision = await decide_after_hooks(call, self._permissions(cwd), verdict)
        return Trial(verdict, ruling_of(verdict, decision), watcher.failure)

    def _permissions(self, cwd: str) -> Permissions:
        if not (rules := self._rules.get(cwd)):
            env = self._harness.process_env.env
            rules = rules_in_force(self._owner.agent, self._policy, cwd, env)
            self._rules.put(cwd, rules)
        return Permissions(ask=rules.ask, deny=rules.deny, yolo=True)


class _Watcher(Supervisor):
    """Stands in for the call's tool: resolves its path, and checks each rewrite."""

    def __init__(self, env: ProcessEnv, payload: Json) -> None:
        self._env = env
        self._payload = payload
        self._arguments = payload.get("tool", {}).get("input")
        self.failure: Run | None = None
        self.bad_rewrite: Run | None = None
        if "tool" in payload and "path" not in payload:
            self._locate()

    def after_run(self, run: Run) -> None:
        if run.outcome == "error":
            self.failure = self.failure or run
        tool = self._payload.get("tool")
        if not tool or tool["input"] is self._arguments:
            return
        self._arguments = tool["input"]
        self._locate()
        try:
            check_arguments(tool["name"], tool["input"])
        except ToolError as error:
            reason = f"rewrote the input to arguments that {tool['name']} refuses: {error}"
            self.bad_rewrite = self.bad_rewrite or replace(run, outcome="error", reason=reason)

    def _locate(self) -> None:
        tool = self._payload["tool"]
        written = tool["input"].get("path")
        if tool["name"] in FILE_TOOLS and isinstance(written, str):
            with suppress(ValueError):  # a NUL, which the tool would refuse
                path = absolute(written, self._env.cwd, home_of(self._env.env))
                self._payload["path"] = os.path.realpath(path)


def _moved(payload: Json, folder: str) -> Json:
    """Return the event as if it came from `folder`. A file inside its directory moves along."""
    moved = payload | {"cwd": folder}
    if "path" in payload and (rest := relative_to(payload["cwd"], payload["path"])):
        moved["path"] = os.path.join(folder, rest)
    return moved


def _make_folders(scratch: str, real: str, hooks: Sequence[Hook]) -> None:
    """Leave out a `read` folder that a session could not open, so that its hook fails here too."""
    real = os.path.realpath(real)
    read = {name for hook in hooks for name in hook.read}
    write = {name for hook in hooks for name in hook.write}
    left_empty = {os.path.join(real, name) for name in write - read}

    def ignore(folder: str, names: list[str]) -> list[str]:
        return [name for name in names if os.path.join(folder, name) in left_empty]

    try:
        # These come first, so that no copied link can lead one of them to a real folder.
        for name in write:
            os.makedirs(os.path.join(scratch, name), exist_ok=True)
        for name in read:
            is_outermost = read.isdisjoint(map(str, PurePath(name).parents))
            if is_outermost and can_open(real, name):
                source = os.path.join(real, name)
                target = os.path.join(scratch, name)
                shutil.copytree(source, target, symlinks=True, ignore=ignore, dirs_exist_ok=True)
    except OSError as error:
        raise MmError(f"cannot copy the hooks' folders: {error}") from error
