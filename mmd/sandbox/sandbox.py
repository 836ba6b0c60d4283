"""A session's sandbox: the one place where its commands run, confined or not."""

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager, nullcontext, suppress
from typing import NamedTuple

from mmd.config.values import Team
from mmd.errors import ProcessError, ToolError
from mmd.policy.call import Reach
from mmd.policy.rule import Rule
from mmd.policy.rule_set import covers_line
from mmd.policy.shell import MAX_PLAIN_BYTES
from mmd.processes import Child, ChildScope, ProcessEnv, Scope, Sink
from mmd.sandbox import description, programs
from mmd.sandbox.confinement import Confinement
from mmd.sandbox.files import Location, Locator
from mmd.sandbox.hosts import Attendant
from mmd.sandbox.planner import Planner
from mmd.sandbox.probe import Obstacle
from mmd.sandbox.protected import programs_of
from mmd.sandbox.safe_files import is_within_any, resolve_all
from mmd.sandbox.shell import Command, Shell
from mmd.sandbox.storage import LOGS
from mmd.sandbox.view import OWN_FOLDER


class Shared:
    """What the sessions of a tree have in common if their bounds are the same."""

    def __init__(
        self,
        planner: Planner,
        locator: Locator,
        confinement: Confinement | None,
        hidden: tuple[Rule, ...],
    ) -> None:
        self.planner = planner
        self.locator = locator
        self.confinement = confinement
        self.hidden = hidden
        """The `deny` rules on `read`."""
        self.users = 0


class Mode(NamedTuple):
    """Why commands are not confined, if they are not."""

    turned_off_by: str | None = None
    obstacle: Obstacle | None = None
    """What keeps this machine from making a sandbox."""

    @property
    def is_confined(self) -> bool:
        return not (self.turned_off_by or self.obstacle)


class Sandbox:
    def __init__(self, shared: Shared, mode: Mode) -> None:
        self.shared = shared
        self.mode = mode
        self.bounds = shared.planner.bounds
        self.confined = mode.is_confined
        self.project = self.bounds.root
        self._planner = shared.planner
        self._confinement = shared.confinement
        self._outside = Scope()
        self._outside_jobs: list[Child] = []
        self._program_envs: dict[tuple[str, ...], tuple[ProcessEnv, ProcessEnv]] = {}
        self._closed = False
        shared.users += 1

    @property
    def is_missing(self) -> bool:
        """Whether there should be a sandbox and is none, so that each command needs a person."""
        return not self.confined and self.mode.turned_off_by is None

    # Commands

    def reach_of(self, outside: bool) -> Reach:
        if not self.confined:
            return "unconfined"
        return "outside" if outside or self.project is None else "inside"

    def runs_outside(self, line: str) -> bool:
        """Return whether every command of the line matches `sandbox.outside`, and each ceiling."""
        if not (self.confined and self.bounds.outside) or len(line) > MAX_PLAIN_BYTES:
            return False
        ceilings = (each.outside for each in self.bounds.ceilings if each.outside is not None)
        return all(covers_line(rules, line) for rules in (self.bounds.outside, *ceilings))

    def require_may_leave(self, line: str) -> None:
        """Raise `ToolError` if a policy lists the commands that may leave, and not this one."""
        for policy in self.bounds.policies:
            if policy.outside is not None and not covers_line(policy.outside, line):
                raise ToolError(f"the policy in {policy.origin} keeps this command in the sandbox")

    async def run(
        self,
        line: str,
        env: ProcessEnv,
        output: Sink,
        *,
        variables: Mapping[str, str] | None = None,
        stdout: int | None = None,
        outside: bool = False,
        on_note: Callable[[str], None] = lambda note: None,
        later: Sink | None = None,
        on_background: Callable[[], None] = lambda: None,
    ) -> int:
        """Run a shell line, and return its status. Raise `ProcessError` if it could not start.

        `on_note` gets what the model should know, even if this is cancelled. If a job still holds
        the output at the end, `on_background` is called, and `later` gets what the job writes.
        """
        command = Command(line, env, variables or {}, output, later, stdout)
        confinement = self._confinement
        if confinement and not outside:
            status, has_job = await confinement.run(command, on_note)
        else:
            if self.runs_outside(line):  # it may run unasked, so not a command's program
                env = self.program_env(line, env)
            with confinement.keeper.approved_change() if confinement else nullcontext():
                shell = Shell(self._outside, env, command.script, stdout)
                status = await shell.wait(output, later)
            has_job = shell.child.left_output_open
            if shell.child.has_job:
                self._outside_jobs.append(shell.child)
        if has_job:
            on_background()
        return status

    def left_jobs(self) -> set[Child]:
        """Return the commands whose background jobs are still running, in the box or outside."""
        self._outside_jobs = [child for child in self._outside_jobs if child.has_job]
        return {*self._outside_jobs, *(self._confinement.left_jobs if self._confinement else ())}

    async def scope(self) -> Scope:
        """Return a scope for a program with `sandbox: true`. Raise `ProcessError`."""
        if self._confinement:
            return await self._confinement.scope()
        if self.mode.turned_off_by:
            return ChildScope(self._outside, lambda env: env)
        cause = self.mode.obstacle or "a home folder is no project"
        raise ProcessError(f"needs a sandbox, and there is none: {cause}")

    def program_env(self, command: str | Sequence[str], env: ProcessEnv) -> ProcessEnv:
        """Return the environment for a hook, server or callee that runs outside.

        Raise `ProcessError` if a command could supply its script.
        """
        if self.mode.turned_off_by:
            return env
        self._planner.protected.require_scripts_safe(command, env)
        key = (command,) if isinstance(command, str) else ("", *command)
        known = self._program_envs.get(key)
        if not known or known[0] != env:
            known = env, programs.program_env(command, env, self.is_changeable)
            self._program_envs[key] = known
        return known[1]

    def question(self, *, warm: bool) -> AbstractAsyncContextManager[None]:
        """Surround a question. With `warm`, the box starts while the model thinks."""
        return self._confinement.question(warm=warm) if self._confinement else nullcontext()

    def attended_by(self, attendant: Attendant) -> AbstractContextManager[None]:
        """Within the block, put the hosts that commands ask for to this attendant."""
        confinement = self._confinement
        return confinement.network.attended_by(attendant) if confinement else nullcontext()

    # Files

    def locate(self, path: str, cwd: str, change: bool) -> Location:
        """Find where a file tool's path leads. Raise `ToolError` if no approval could allow it."""
        try:
            location = self.shared.locator.locate(path, cwd, change=change)
        except OSError as error:
            raise ToolError(f"the sandbox's /tmp cannot be made: {error}") from error
        if not location.inside:
            self._require_within_policy(location, change)
        return location

    def note_written(self, location: Location) -> None:
        """Take note of a file that a tool has saved."""
        if location.protected:
            self._planner.accept(location.path)
            if self._confinement:
                self._confinement.keeper.accept_changes()
        elif location.inside and location.real == location.path:
            with suppress(OSError):  # then it counts as secret, which is safe
                self._planner.secrets.note_made(location.path)

    def protected_paths(self) -> list[str]:
        """Return the paths that the tree's files protect, but not usual names like `.envrc`."""
        return [resolved.path for resolved in self._planner.protected.resolved()]

    def is_secret(self, path: str) -> bool:
        return self.shared.locator.is_secret(path)

    def denied_but_readable(self) -> list[str]:
        """Return the files that `deny` rules on `read` match, and that commands can still read."""
        return self._planner.denied_but_tracked()

    def is_changeable(self, path: str) -> bool:
        """Return whether some command could change a real path."""
        roots = self.bounds.untrusted
        return is_within_any(roots, path) and not self._planner.protected.covers(path, roots)

    def expose(self, folders: Iterable[str]) -> None:
        """Let commands and file tools read the agent's skills."""
        beyond = [each for each in folders if not is_within_any(self.bounds.untrusted, each)]
        if self._planner.expose(beyond) and self._confinement:
            self._confinement.invalidate()

    def log_folder(self) -> Location:
        """Return a folder that commands can read and can't change. Raise `OSError`."""
        real = os.path.join(self._planner.scratch.create().own, LOGS)
        os.makedirs(real, 0o700, exist_ok=True)
        return Location(f"{OWN_FOLDER}/{LOGS}" if self._confinement else real, real, inside=True)

    # Agent files, for an mm inside

    def team_of(self, path: str) -> Team | None:
        return self._planner.protected.team_of(path)

    def is_in_listed_skill(self, path: str) -> bool:
        return self._planner.protected.is_in_listed_skill(path) and not self.is_changeable(path)

    def changeable_part_of(self, team: Team) -> str | None:
        """Return a file that the team was loaded from or would run, if commands can change it."""
        env = self._planner.env
        paths = (each.path for each in resolve_all(programs_of(team, env.cwd, env.env)))
        return next(filter(self.is_changeable, paths), None)

    # In words

    def summary(self) -> str:
        turned_off_by, obstacle = self.mode
        if obstacle:
            if turned_off_by:
                return f"none, since {obstacle}; commands run unconfined ({turned_off_by})"
            return f"none, since {obstacle}; each command needs your approval"
        return f"off ({turned_off_by})" if turned_off_by else description.summary(self.bounds)

    def describe(self) -> description.Rows:
        rows = description.bounds_rows(self.bounds, self._planner.env.env) if self.confined else []
        return [("sandbox", ["on" if rows else self.summary()]), *rows]

    async def describe_fully(self) -> description.Rows:
        """Also search the project, to list what is protected and hidden. Raise `ProcessError`."""
        if self._confinement is None:
            return self.describe()
        await self._confinement.keeper.update("plan")
        return self.describe() + description.layout_rows(
            self.bounds, self._confinement.keeper.layout
        )

    def describe_for_model(self) -> str:
        return description.for_model(self.bounds) if self.confined else ""

    def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self._outside.close()
        self.shared.users -= 1
        if self.shared.users:
            return
        if self._confinement:
            self._confinement.close()
        else:
            self._planner.scratch.remove()

    def _require_within_policy(self, location: Location, change: bool) -> None:
        path = location.path
        for policy in self.bounds.policies:
            if change and is_within_any(policy.protect or (), path):
                allowed = False
            elif location.in_project:
                allowed = not (change and policy.read_only)
            else:
                listed = policy.write if change else policy.read
                allowed = listed is None or is_within_any((*listed, *(policy.write or ())), path)
            if not allowed:
                verb = "changing" if change else "reading"
                raise ToolError(f"the policy in {policy.origin} does not allow {verb} {path}")
