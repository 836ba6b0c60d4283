"""Decide which hooks run, in what order, and what their replies add up to."""

import asyncio
from collections.abc import Callable, Iterable, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mmd.config.hook_events import HookEvent, Outcome
from mmd.config.values import Agent, Hook
from mmd.errors import ProcessError
from mmd.hooks.reply import Reply
from mmd.messages import Json, join
from mmd.processes import ProcessEnv, Scope
from mmd.sandbox import Sandbox

MAX_CONTEXT_CHARACTERS = 16 << 20
"""The most that the hooks of one event may add together."""
_WEAKEST_FIRST: tuple[Outcome, ...] = (
    "pass",
    "error",
    "context",
    "rewrite",
    "allow",
    "ask",
    "deny",
)


class Owner(Struct, frozen=True):
    """The session that declared a hook. Its hooks run in its directory, one at a time."""

    agent: Agent
    process_env: ProcessEnv
    scope: Scope
    lock: asyncio.Lock
    sandbox: Sandbox | None = None
    command_env: Callable[[], ProcessEnv] | None = None
    """Returns `process_env` less its secrets, for a script with `sandbox: true`."""


class Guard(Struct, frozen=True):
    """A hook that is in force for a session."""

    hook: Hook
    owner: Owner
    inherited: bool = False
    from_policy: bool = False


class Run(Struct, frozen=True):
    """What one hook did with one event."""

    guard: Guard
    outcome: Outcome
    reason: str
    duration_ms: float
    stderr: str = ""
    notice: str = ""
    halts: bool = False

    @property
    def blocks(self) -> bool:
        failed = self.outcome == "error" and not self.guard.hook.skip_on_error
        return failed or self.outcome == "deny"

    @property
    def explanation(self) -> str:
        """Why the hook refused, or how it failed."""
        hook = self.guard.hook
        if self.outcome != "error":
            return f"refused by the {hook.event} hook {hook.name}" + (
                f": {self.reason}" if self.reason else ""
            )
        sequel = "it was skipped" if hook.skip_on_error else "`onError: continue` would skip it"
        return f"the {hook.event} hook {hook.name} {self.reason} ({sequel})"


class Verdict(Struct):
    """An event as the chain left it."""

    event: HookEvent
    payload: Json
    context: str = ""
    rewritten: bool = False
    decisive: Run | None = None
    """The run that the outcome comes from."""

    @property
    def outcome(self) -> Outcome:
        return self.decisive.outcome if self.decisive else "pass"

    @property
    def refusal(self) -> str | None:
        return self.decisive.explanation if self.decisive and self.decisive.blocks else None

    def field(self, name: str) -> object:
        """Return the current value of a field that hooks can rewrite."""
        return self._holder(name).get(name)

    def _holder(self, name: str) -> Json:
        subject = self.event.subject
        holder: Json = (
            self.payload[subject] if subject and name not in self.event.inputs else self.payload
        )
        return holder

    def absorb(self, reply: Reply, inherited: bool) -> Outcome:
        """Apply one hook's reply to the event, and return that run's outcome."""
        if reply.action == "deny":
            return "deny"
        if len(self.context) + len(reply.context) > MAX_CONTEXT_CHARACTERS:
            raise ProcessError(f"took the context over {MAX_CONTEXT_CHARACTERS:,} characters")
        changes = {key: new for key, new in reply.rewrites.items() if self._changes(key, new)}
        for key, new in changes.items():
            self._holder(key)[key] = new
        if changes:
            self.rewritten = True
            if self.outcome == "allow":  # what was allowed is no longer what will run
                self.decisive = None
        self.context = join(self.context, reply.context)
        if reply.action == "ask":
            return "ask"
        if reply.action == "allow" and not inherited:
            return "allow"
        return "rewrite" if changes else "context" if reply.context else "pass"

    def _changes(self, name: str, value: object) -> bool:
        current = self.field(name)
        if name != "attachments":
            return value != current
        if value and value != current:
            raise ProcessError("changed attachments, which a hook can only drop, with []")
        return bool(current) and not value

    def weigh(self, run: Run) -> None:
        """Make `run` the decisive one if it is the strongest so far."""
        if run.blocks or _WEAKEST_FIRST.index(run.outcome) > _WEAKEST_FIRST.index(self.outcome):
            self.decisive = run


def guards_in_force(
    owner: Owner, above: Sequence[Guard] = (), policy: Iterable[Hook] = ()
) -> list[Guard]:
    """Return an agent's own hooks, then those that it inherits, then those of the policy.

    A hook that is both its own and inherited runs once. A hook that also runs above keeps the
    outermost owner, because parallel callees share that owner's lock.
    """
    inherited = {_identity(g.hook): g for g in above if g.hook.inherit and not g.from_policy}
    imposed = {_identity(g.hook): g for g in above if g.from_policy}
    guards = []
    for hook in owner.agent.hooks:
        outer = inherited.pop(_identity(hook), None) if inherited else None
        guards.append(Guard(hook, outer.owner if outer else owner))
    guards += [replace(guard, inherited=True) for guard in inherited.values()]
    for hook in policy:
        outer = imposed.get(_identity(hook)) if imposed else None
        guards.append(outer or Guard(hook, owner, from_policy=True))
    return guards


def _identity(hook: Hook) -> object:
    """Return a key that an edit of the hook changes: a nested `mm` reads its files again."""
    return (
        hook.declaration,
        (hook.matcher and hook.matcher.source, hook.inherit),
        (hook.command, hook.python, hook.module and hook.module.digest),
        msgspec.json.encode(hook.config),
        (hook.read, hook.write, hook.timeout, hook.memory, hook.sandbox),
    )


def subject_of(event: HookEvent, payload: Json) -> str | None:
    """Return the name of the tool or the callee that the event is about."""
    if event.subject is None:
        return None
    return str(payload[event.subject]["name" if event.subject == "tool" else "agent"])


def matching(guards: Iterable[Guard], event: str, subject: str | None = None) -> list[Guard]:
    return [
        guard
        for guard in guards
        if (hook := guard.hook).event == event
        and (hook.matcher is None or subject is None or hook.matcher.fits(subject))
    ]
