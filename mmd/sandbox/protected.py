"""The files that commands can read and can't change: whatever decides what runs outside."""

import os
import re
from collections.abc import Iterator, Mapping, Sequence

from mmd.config.values import Agent, Hook, Policy, SandboxSettings, Team
from mmd.paths import is_within
from mmd.processes import ProcessEnv
from mmd.sandbox.bounds import absolute
from mmd.sandbox.git.repository import CONTROL_NAMES
from mmd.sandbox.safe_files import Resolved, is_within_any, resolve_all
from mmd.sandbox.scripts import scripts_named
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


class Protected:
    """What the agents of one tree protect, from all of them. It is worked out on first use."""

    def __init__(self, env: ProcessEnv, home: str) -> None:
        self.version = 0
        """Grows whenever there is more to protect."""
        self._policies: list[Policy] = []
        self._env = env
        self._home = home
        self._teams: dict[Team, str] = {}
        self._resolved: tuple[int, list[Resolved]] = (-1, [])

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
        """Return whether a path is protected. A folder that holds a root does not reach into it."""
        return any(
            is_within(each.path, path) and not _holds_root(each.path, path, roots)
            for each in self.resolved()
        )

    @property
    def has_script_hooks(self) -> bool:
        """Whether the tree has any, or may get some with the agent of a skill."""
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
            for hook in policy.hooks:
                yield from _of_hook(hook, cwd, self._env.env)
        for team, cwd in list(self._teams.items()):
            yield from programs_of(team, cwd, self._env.env)
            for agent in _agents(team):
                yield from (folder for folder in agent.skills if not is_within(folder, cwd))
                if agent.sandbox:
                    yield from self._listed(agent.sandbox, cwd)

    def _listed(self, settings: SandboxSettings, cwd: str) -> Iterator[str]:
        return (absolute(path, cwd, self._home) for path in settings.protect or ())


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
        for hook in agent.hooks:
            yield from _of_hook(hook, cwd, env)
        variables = {**env, "MM_CONFIG_DIR": os.path.dirname(agent.file or cwd)}
        for server in agent.mcp_servers:
            if server.command:
                folder = os.path.dirname(server.origin.file) if server.origin else cwd
                own = {**variables, "MM_CONFIG_DIR": folder}
                yield from _scripts([server.command, *server.args], cwd, own, server.sandbox)
        for callee in agent.callees.values():
            if callee.command:
                yield from _scripts(callee.command, callee.cwd or cwd, variables, callee.sandbox)
        if agent.model and agent.model.api_key_command:
            yield from _scripts(agent.model.api_key_command, cwd, variables, False)


def _of_hook(hook: Hook, cwd: str, env: Mapping[str, str]) -> Iterator[str]:
    yield from (os.path.join(cwd, folder) for folder in (*hook.read, *hook.write))
    files = [hook.module.path] if hook.module else []
    if hook.python and hook.python.file.endswith(".py"):
        files.append(hook.python.file)
    if hook.command:
        variables = {**env, "MM_CONFIG_DIR": os.path.dirname(hook.origin.file), "PWD": cwd}
        command: str | list[str] = hook.command
        if claude := hook.claude:
            variables["CLAUDE_PROJECT_DIR"] = claude.project_dir or cwd
            variables["CLAUDE_PLUGIN_ROOT"] = claude.plugin_root or ""
            command = hook.command if claude.args is None else [hook.command, *claude.args]
        files += _scripts(command, cwd, variables, hook.sandbox)
    for file in files:
        yield file
        folder = os.path.dirname(os.path.realpath(file))
        if not is_within(folder, cwd):  # or the agent could do no work at all
            yield folder


def _scripts(
    command: str | Sequence[str], cwd: str, variables: Mapping[str, str], inside: bool
) -> list[str]:
    """A program that runs inside is there to use the project's files and dependencies."""
    named = scripts_named(command, cwd, variables, operands=not inside)
    return [path for path in named if not (inside and is_in_dependency_folder(path, cwd))]
