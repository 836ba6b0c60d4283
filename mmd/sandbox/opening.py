"""Gives each session its sandbox. That costs next to nothing until a command runs."""

import os
import socket
from collections.abc import Awaitable, Callable, Sequence
from fnmatch import fnmatchcase
from functools import partial

from msgspec import Struct
from msgspec.structs import replace

from mmd.cache import LruCache
from mmd.config.scripts import programs
from mmd.config.values import Agent, Policy, Team
from mmd.errors import UsageError
from mmd.policy.rule import Rule
from mmd.policy.rule_set import Folders, RuleSet
from mmd.processes import ProcessEnv
from mmd.sandbox.bounds import Bounds, narrow, under_policy
from mmd.sandbox.confinement import Confinement
from mmd.sandbox.files import Locator
from mmd.sandbox.keeper import wait_until_closed
from mmd.sandbox.parking import Parking
from mmd.sandbox.planner import Planner
from mmd.sandbox.probe import NoSandbox, Probe, consent_path, find_bubblewrap
from mmd.sandbox.programs import changes_to, trusted_folders
from mmd.sandbox.project import find_project, home_of
from mmd.sandbox.protected import Protected
from mmd.sandbox.safe_files import exists, is_within_any
from mmd.sandbox.sandbox import Mode, Sandbox, Shared
from mmd.sandbox.survey import Survey
from mmd.sandbox.toolchains import search_path

_SURVEYS_REMEMBERED = 8
_SEARCHES_REMEMBERED = 64
_BY_FILE = "`sandbox: false`"
_ON_VALUES = ("", "on", "1", "true")
_OFF_VALUES = ("off", "0", "false")

ServeTree = Callable[[Shared, socket.socket], Awaitable[Callable[[], None]]]
"""Starts to answer the `mm` of a box's commands, and returns the function that stops it."""


class SandboxRequest(Struct, frozen=True):
    team: Team
    agent: Agent
    policy: Policy
    env: ProcessEnv
    notify: Callable[[str], None]
    deny: Sequence[Rule] = ()
    """The agent's own rules, with those of options and policy."""
    runs_unasked: bool = False
    """Whether `yolo` or an `allow` rule would run a command with nobody asked."""
    option_off: bool = False
    """Whether the client gave --no-sandbox."""
    caller: Sandbox | None = None
    previous: Sandbox | None = None
    """The session's sandbox before its files were loaded again."""
    notify_once: Callable[[str], None] | None = None
    """Takes the warnings given on opening, so that each callee of a tree does not repeat them."""

    def warn(self, text: str) -> None:
        (self.notify_once or self.notify)(text)


class Sandboxes:
    """What the daemon's sandboxes have in common."""

    def __init__(self) -> None:
        self.serve_tree: ServeTree = _serve_nobody
        self._probe = Probe()
        self._parking = Parking()
        self._surveys = LruCache[object, Survey](_SURVEYS_REMEMBERED)
        self._programs = LruCache[object, str](_SEARCHES_REMEMBERED)

    async def open(self, request: SandboxRequest) -> Sandbox:
        """Raise `UsageError` if the agent or a policy needs a sandbox that it can't have."""
        turned_off_by = _turned_off_by(request)
        bounds = _bounds(request, turned_off_by is None)
        program = None if turned_off_by else self._find_program(request.env, bounds)
        mode = Mode(turned_off_by) if turned_off_by else await self._mode(request, program)
        hidden = _rules_that_hide(request)
        related = request.caller or request.previous
        was = related and (related.bounds, related.mode, related.shared.hidden)
        if related and was == (bounds, mode, hidden):
            shared = related.shared
        else:
            shared = self._share(request, bounds, hidden, program if mode.is_confined else None)
        shared.planner.protected.add(request.team, request.policy, request.env.cwd)
        sandbox = Sandbox(shared, mode)
        if not mode.turned_off_by:
            _tell_changed_programs(request, sandbox)
        return sandbox

    async def close(self) -> None:
        """Wait until what the jobs of closed sessions left has been dealt with."""
        await wait_until_closed()

    def _find_program(self, env: ProcessEnv, bounds: Bounds) -> str | None:
        key = env.env.get("PATH"), bounds.untrusted
        if not (program := self._programs.get(key)):
            is_changeable = partial(is_within_any, bounds.untrusted)
            program = find_bubblewrap(trusted_folders(search_path(env.env), is_changeable))
            if not program or is_changeable(program):
                return None
            self._programs.put(key, program)
        return program

    async def _mode(self, request: SandboxRequest, program: str | None) -> Mode:
        if (obstacle := await self._probe.obstacle(program)) is None:
            return Mode()
        has_bash = "bash" in request.agent.tools
        if request.policy.sandboxes and has_bash:
            origin = request.policy.sandboxes[0].origin
            raise UsageError(f"the policy in {origin} requires a sandbox, but {obstacle}")
        if exists(consent_path()) and not request.policy.sandboxes:
            return Mode(f"to stop that, remove {consent_path()}", obstacle)
        if request.runs_unasked and has_bash:
            raise NoSandbox(
                f"{request.agent.name} would run commands unasked, and there is no sandbox: "
                f"{obstacle}\nto run them unconfined instead, pass --no-sandbox"
            )
        return Mode(None, obstacle)

    def _share(
        self,
        request: SandboxRequest,
        bounds: Bounds,
        hidden: tuple[Rule, ...],
        program: str | None,
    ) -> Shared:
        if request.caller:
            protected = request.caller.shared.planner.protected
        else:
            protected = Protected(request.env, bounds.home)
        folders = Folders(request.env.cwd, bounds.home, bounds.root)
        is_denied = partial(_is_denied, RuleSet(hidden, folders)) if hidden else None
        survey_of = partial(self._survey, (hidden, folders) if hidden else None, is_denied)
        planner = Planner(bounds, request.env, protected, survey_of, is_denied)
        locator = Locator(planner, confined=program is not None)
        shared = Shared(planner, locator, None, hidden)
        if program and bounds.project:
            serve = partial(self.serve_tree, shared)
            shared.confinement = Confinement(
                planner, locator, program, serve, request.notify, self._parking
            )
        return shared

    def _survey(self, rules: object, is_denied: Callable[[str], bool] | None, root: str) -> Survey:
        if not (survey := self._surveys.get((root, rules))):
            survey = Survey(root, is_denied)
            self._surveys.put((root, rules), survey)
        return survey


def _rules_that_hide(request: SandboxRequest) -> tuple[Rule, ...]:
    """Return the `deny` rules on `read`, with those of the callers."""
    above = request.caller.shared.hidden if request.caller else ()
    own = (rule for rule in request.deny if rule.pattern and fnmatchcase("read", rule.tool))
    return tuple(dict.fromkeys([*above, *own]))


def _is_denied(rules: RuleSet, path: str) -> bool:
    return rules.hides(path) is not None


async def _serve_nobody(shared: Shared, listener: socket.socket) -> Callable[[], None]:
    listener.close()
    return lambda: None


def _turned_off_by(request: SandboxRequest) -> str | None:
    if caller := request.caller:
        has_own = bool(request.agent.sandbox) and caller.mode.turned_off_by == _BY_FILE
        return None if has_own or caller.mode.obstacle else caller.mode.turned_off_by
    value = request.env.env.get("MM_SANDBOX", "").lower()
    if value not in (*_ON_VALUES, *_OFF_VALUES):
        raise UsageError(f"MM_SANDBOX must be on or off, not {value[:40]!r}")
    causes = {
        "--no-sandbox": request.option_off,
        "MM_SANDBOX=off": value in _OFF_VALUES,
        _BY_FILE: request.agent.sandbox is False,
    }
    cause = next((cause for cause, applies in causes.items() if applies), None)
    if cause and request.policy.sandboxes:
        origin = request.policy.sandboxes[0].origin
        raise UsageError(f"{cause} turns the sandbox off, but the policy in {origin} requires it")
    return cause


def _bounds(request: SandboxRequest, is_on: bool) -> Bounds:
    cwd = request.env.cwd
    if request.caller is None:
        home = home_of(request.env.env)
        bounds = under_policy(find_project(cwd, home), home, cwd, request.policy.sandboxes)
        project = bounds.project
        if is_on and project and not project.repository and os.path.isfile(f"{project.root}/.git"):
            request.warn(
                f"{project.root}/.git points to git data that does not point back, so commands "
                "can't use it; if it is yours, list it under `sandbox.write`"
            )
    else:
        bounds = request.caller.bounds
        if not is_within_any(bounds.untrusted, cwd):  # only an mm outside the box can be there
            bounds = replace(bounds, project=find_project(cwd, bounds.home))
    settings = request.agent.sandbox
    return narrow(bounds, settings, cwd, request.warn) if settings and is_on else bounds


def _tell_changed_programs(request: SandboxRequest, sandbox: Sandbox) -> None:
    env = request.env
    for guards in (request.agent, request.policy):
        for program in programs(guards, env.cwd, env.env):
            if program.sandboxed:
                continue
            for change in changes_to(program, env, sandbox.is_changeable):
                request.warn(f"{program.label} {change}; to run that, give it `sandbox: true`")
