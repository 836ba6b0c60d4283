"""The files that commands can read and can't change: whatever decides what runs outside."""

import os
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Protocol
from weakref import WeakSet

from mmd.config.scripts import Program, programs
from mmd.config.values import Agent, Origin, Policy, SandboxSettings, Team
from mmd.errors import ProcessError
from mmd.paths import is_within
from mmd.processes import ProcessEnv
from mmd.sandbox.bounds import absolute
from mmd.sandbox.git.repository import CONTROL_NAMES
from mmd.sandbox.safe_files import Resolved, is_within_any, resolve_all
from mmd.sandbox.scripts import scripts_named, scripts_of
from mmd.sandbox.survey import is_in_dependency_folder
from mmd.sandbox.toolchains import installation
from mmd.sandbox.view import daemon_paths

STATE_FOLDER = ".mm"
WATCHED_NAMES = (
    *(STATE_FOLDER, ".envrc", ".mcp.json"),
    *(".claude/settings.json", ".claude/settings.local.json"),
)
"""Protected at the project's top and in the working directory, even while they are absent."""

_PROTECTED_NAME = re.compile(
    r"/\.mm(?:/|$)|/\.envrc$|/\.mcp\.json$|/\.claude/settings[^/]*\.json$|/\.git$"
    rf"|/\.git/(?:(?:modules|worktrees)/.+/)?(?:{'|'.join(map(re.escape, CONTROL_NAMES))})(?:/|$)",
    re.DOTALL,
)


def is_protected_name(path: str) -> bool:
    return bool(_PROTECTED_NAME.search(path))


class Keeper(Protocol):
    def unguarded(self) -> Collection[str]:
        """Return the absent protected paths that something in its box could make right now."""


class Protected:
    """What the agents of one tree protect, from all of them. It is worked out on first use."""

    def __init__(self, env: ProcessEnv, home: str) -> None:
        self.version = 0
        """Grows whenever there is more to protect."""
        self.keepers = WeakSet[Keeper]()
        """The keepers of the tree's boxes."""
        self._policies: list[Policy] = []
        self._env = env
        self._home = home
        self._teams: dict[Team, str] = {}
        self._resolved: tuple[int, list[Resolved]] = (-1, [])

    @property
    def teams(self) -> tuple[Team, ...]:
        return tuple(self._teams)

    def add(self, team: Team, policy: Policy, cwd: str) -> None:
        if team not in self._teams or policy not in self._policies:
            self._teams[team] = cwd
            self._policies = list(dict.fromkeys([*self._policies, policy]))
            self.version += 1

    def resolved(self) -> list[Resolved]:
        version = self.version
        if self._resolved[0] != version:
            self._resolved = version, list(resolve_all(dict.fromkeys(self._paths())))
        return self._resolved[1]

    def covers(self, path: str, roots: Sequence[str]) -> bool:
        """Return whether a path is protected. A protected folder does not cover `roots` in it."""
        return any(
            is_within(each.path, path) and not _holds_root(each.path, path, roots)
            for each in self.resolved()
        )

    def require_scripts_safe(self, command: str | Sequence[str], env: ProcessEnv) -> None:
        """Raise `ProcessError` if a program is about to run a script that a command can supply."""
        if unguarded := {path for keeper in self.keepers for path in keeper.unguarded()}:
            for script in map(os.path.realpath, scripts_of(command, env)):
                if is_within_any(unguarded, script):
                    raise ProcessError(
                        f"was not started, since {script} was missing "
                        "and a running command could create it"
                    )

    @property
    def has_script_hooks(self) -> bool:
        """Whether the tree has script hooks, or skills whose agents may have some."""
        agents = self._all_agents()
        hooks = [hook for agent in agents for hook in agent.hooks]
        hooks += (hook for policy in self._policies for hook in policy.hooks)
        return any(hook.command for hook in hooks) or any(agent.skills for agent in agents)

    def team_of(self, path: str) -> Team | None:
        """Return the latest team that loaded this real path as an agent file."""
        return next((team for team in reversed(self._teams) if path in team.members), None)

    def is_in_listed_skill(self, path: str) -> bool:
        listed = (folder for agent in self._all_agents() for folder in agent.skills)
        return is_within_any(map(os.path.realpath, listed), path)

    def _all_agents(self) -> list[Agent]:
        return [agent for team in list(self._teams) for agent in _agents(team)]

    def _paths(self) -> Iterator[str]:
        cwd = self._env.cwd
        yield from daemon_paths(self._env.env)
        for folder in installation():
            if is_within(folder, cwd):
                yield from (f"{folder}/{name}" for name in ("bin", "lib", "pyvenv.cfg"))
            else:
                yield folder
        for policy in self._policies:
            yield from policy.sources
            for settings in policy.sandboxes:
                yield from self._listed(settings, cwd)
            yield from _code_of(policy, cwd, self._env.env)
        for team, cwd in list(self._teams.items()):
            yield from programs_of(team, cwd, self._env.env)
            for agent in _agents(team):
                yield from (folder for folder in agent.skills if not is_within(folder, cwd))
                if agent.sandbox:
                    yield from self._listed(agent.sandbox, cwd)

    def _listed(self, settings: SandboxSettings, cwd: str) -> Iterator[str]:
        """Yield `protect`, and the scripts that `outside` runs."""
        yield from (absolute(path, cwd, self._home) for path in settings.protect or ())
        for line in filter(None, (rule.pattern for rule in settings.outside or ())):
            # `sandboxed` leaves out the files that the script is given.
            program = Program(line, Origin("", 0), cwd, self._env.env, sandboxed=True)
            for script in scripts_named(program):
                if "*" not in script and not is_in_dependency_folder(script, cwd):
                    yield script


def _holds_root(folder: str, path: str, roots: Sequence[str]) -> bool:
    return any(
        root != folder and is_within(folder, root) and is_within(root, path) for root in roots
    )


def _agents(team: Team) -> list[Agent]:
    members = (member for member in team.members.values() if isinstance(member, Agent))
    return list(dict.fromkeys([team.top, *members]))


def programs_of(team: Team, cwd: str, env: Mapping[str, str]) -> Iterator[str]:
    """Yield the files that a team was loaded from, and those that it runs."""
    yield from team.sources
    for agent in _agents(team):
        yield from _code_of(agent, cwd, env)


def _code_of(guards: Agent | Policy, cwd: str, env: Mapping[str, str]) -> Iterator[str]:
    hook_files = []
    for hook in guards.hooks:
        yield from (os.path.join(cwd, folder) for folder in (*hook.read, *hook.write))
        if hook.module:
            hook_files.append(hook.module.path)
        if hook.python and hook.python.file.endswith(".py"):
            hook_files.append(hook.python.file)
    for program in programs(guards, cwd, env):
        for script in scripts_named(program):
            if program.sandboxed and is_in_dependency_folder(script, cwd):
                continue  # commands must be able to install it
            if program.is_hook:
                hook_files.append(script)
            else:
                yield script
    for file in hook_files:
        yield file
        folder = os.path.dirname(os.path.realpath(file))
        if not is_within(folder, cwd):  # or the agent could do no work at all
            yield folder
