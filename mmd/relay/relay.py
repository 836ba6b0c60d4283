"""The one path of a relay: by tool, command or CLI, to a local callee or an ACP one."""

import time
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from typing import Literal

from msgspec.structs import replace

from mmclient import contract
from mmd.config.suggest import nearest
from mmd.config.values import Callee
from mmd.errors import MmError, ProcessError, Refused, UsageError
from mmd.events import RelayStatus, Text
from mmd.hooks.chain import Verdict, matching
from mmd.messages import Json, excerpt, join
from mmd.relay import acp, local
from mmd.session import lifecycle
from mmd.session.context import RunContext
from mmd.session.hooks import keep_for_replay, raise_if_refused, run_hooks
from mmd.session.report import Answer

Via = Literal["tool", "command", "cli"]


class RelayFailed(MmError):
    """The callee failed, and no hook gave an answer in its place."""

    def __init__(self, message: str, cause: MmError, partial: str, hook_context: str) -> None:
        super().__init__(message)
        self.status = contract.REFUSED if isinstance(cause, Refused) else contract.FAILED
        self.kind = cause.kind
        self.partial = partial
        self.hook_context = hook_context


async def relay(
    context: RunContext,
    name: str,
    via: Via,
    prompt: str,
    transcript: str = "",
    before_leaving: Callable[[], Awaitable[None]] | None = None,
) -> tuple[str, Answer]:
    """Ask a callee, and return the question and the answer as the hooks left them.

    Raises `Refused` or `RelayFailed`.
    """
    agent = context.session.agent
    if name not in agent.callees:
        caller = agent.file or "no agent file was named, and the built-in agent"
        hint = nearest(name, agent.callees) if agent.callees else ""
        raise UsageError(f"{caller} has no {excerpt(name)} in its mmConfigs{hint}")
    # A person sees the callee's words as they come, unless a hook may yet rewrite them.
    reader = None if via == "tool" else context.stream_to
    streams = reader and not matching(context.session.guards, "postAsk", name)
    with _relay_step(replace(context, stream_to=reader if streams else None), name, via) as context:
        ask = {"agent": name, "via": via, "prompt": prompt, "transcript": transcript}
        before = await run_hooks(context, "preAsk", {"ask": ask})
        if via == "tool":
            keep_for_replay(context, before)
        raise_if_refused(before, f"{name} was not asked")
        if before_leaving:
            await before_leaving()

        started = time.perf_counter()
        text, failure = await _send(context, agent.callees[name], ask, before.context)
        returned = {"answer": text, "durationMs": round((time.perf_counter() - started) * 1000)}
        if via != "tool" and not isinstance(failure, Refused):
            _keep_question(context, before)
        if failure:
            returned["error"] = str(failure)
        after = await run_hooks(context, "postAsk", {"ask": ask, **returned})
        raise_if_refused(after, f"the answer of {name} was withheld")

        text, error = after.payload["answer"], f"{name} failed: {failure}" if failure else None
        if reader and text and not streams:
            reader.emit(Text(text))
        if failure and error:
            if not after.rewritten:
                raise RelayFailed(error, failure, text, after.context)
            context.end_span(context.span, "failed", error)
        return ask["prompt"], Answer(text, error, after.context or None)


@contextmanager
def _relay_step(context: RunContext, name: str, via: Via) -> Iterator[RunContext]:
    chain = context.session.chain
    context.emit(RelayStatus(chain, name, via, "started"))
    try:
        with context.step("relay", name, via) as step:
            yield step
    finally:
        context.emit(RelayStatus(chain, name, via, step.span.outcome or "failed"))


def _keep_question(context: RunContext, verdict: Verdict) -> None:
    """A person's words are stored only once no hook has refused them, the callee's included."""
    keep_for_replay(context, verdict)
    if context.session.relays_only:
        context.session.set_title(verdict.payload["ask"]["prompt"])


async def _send(
    context: RunContext, callee: Callee, ask: Json, hook_context: str
) -> tuple[str, MmError | None]:
    """Return what the callee said, and how it failed if it did."""
    prompt = ask["prompt"]
    if ask["transcript"]:
        prompt = join(prompt, "For context, the conversation that led here:", ask["transcript"])
    try:
        context.budget.start_relay(context.session.lineage.depth + 1)
        context.doing(f"asking {callee.name}")
        await context.session.journal.commit()  # a relay is a call, and so is stored before it runs
        ask_callee = local.ask if callee.path else acp.ask
        if not callee.remember:
            return await ask_callee(context, callee, prompt, hook_context, None), None
        remembered = context.session.remembered[lifecycle.memory_key(callee)]
        async with remembered.lock:
            return await ask_callee(context, callee, prompt, hook_context, remembered), None
    except MmError as failure:
        if isinstance(failure, ProcessError) and failure.stderr:
            context.session.notify(f"{callee.name} wrote on stderr:\n{failure.stderr}")
        return failure.partial, failure
