"""The hook chain: who runs, in what order, and what their replies add up to."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Iterable, Sequence

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from mmd.config.hook_events import HookEvent, Outcome
from mmd.config.values import Agent, Hook
from mmd.errors import ProcessError
from mmd.hooks.reply import Reply
from mmd.messages import Json, join
from mmd.processes import ProcessEnv, Scope

MAX_CONTEXT_CHARACTERS = 16 << 20
"""From all the hooks of one event."""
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
    """The session that declared a hook. Its hooks run in its place, one at a time."""

    agent: Agent
    place: ProcessEnv
    scope: Scope
    lock: asyncio.Lock


class Guard(Struct, frozen=True):
    hook: Hook
    owner: Owner
    inherited: bool = False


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
        """The present value of something that hooks can rewrite."""
        return self._holder(name).get(name)

    def _holder(self, name: str) -> Json:
        subject = self.event.subject
        holder: Json = (
            self.payload[subject] if subject and name not in self.event.inputs else self.payload
        )
        return holder

    def absorb(self, reply: Reply, inherited: bool) -> Outcome:
        """Take in one hook's reply, and say what it came to."""
        if reply.action == "deny":
            return "deny"
        if len(self.context) + len(reply.context) > MAX_CONTEXT_CHARACTERS:
            raise ProcessError(f"took the context over {MAX_CONTEXT_CHARACTERS:,} characters")
        changes = {key: new for key, new in reply.rewrites.items() if new != self.field(key)}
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

    def weigh(self, run: Run) -> None:
        if run.blocks or _WEAKEST_FIRST.index(run.outcome) > _WEAKEST_FIRST.index(self.outcome):
            self.decisive = run


def guards_in_force(owner: Owner, above: Iterable[Guard] = ()) -> list[Guard]:
    """An agent's own hooks, then those it inherits. A declaration that is both runs once."""
    inherited = {_identity(g.hook): g for g in above if g.hook.inherit}
    guards = []
    for hook in owner.agent.hooks:
        # The outermost owner's lock is the one that parallel callees share.
        outer = inherited.pop(_identity(hook), None) if inherited else None
        guards.append(Guard(hook, outer.owner if outer else owner))
    return guards + [replace(guard, inherited=True) for guard in inherited.values()]


def _identity(hook: Hook) -> object:
    """An `mm` inside the tree reads its files anew, and an edited hook is not the inherited one."""
    return (
        hook.declaration,
        (hook.matcher and hook.matcher.source, hook.inherit),
        (hook.command, hook.module and hook.module.digest, msgspec.json.encode(hook.config)),
        (hook.read, hook.write, hook.timeout, hook.memory),
    )


def subject_of(event: HookEvent, payload: Json) -> str | None:
    """The name of the tool or the callee."""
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


async def run_chain(
    event: HookEvent,
    payload: Json,
    guards: Sequence[Guard],
    call: Callable[[Guard, Json], Awaitable[Reply]],
    on_run: Callable[[Run], object],
) -> Verdict:
    """Run the guards that match, in order. Their rewrites go into `payload`."""
    verdict = Verdict(event, payload)
    for guard in matching(guards, event.name, subject_of(event, payload)):
        async with guard.owner.lock:
            started, stderr, reply = time.perf_counter(), "", Reply()
            try:
                reply = await call(guard, payload)
                outcome, reason = verdict.absorb(reply, guard.inherited), reply.reason
            except ProcessError as error:
                outcome, reason, stderr = "error", str(error), error.stderr
        duration_ms = (time.perf_counter() - started) * 1000
        run = Run(guard, outcome, reason, duration_ms, stderr, reply.notice, reply.halts)
        verdict.weigh(run)
        on_run(run)
        if run.blocks:
            break
    return verdict
