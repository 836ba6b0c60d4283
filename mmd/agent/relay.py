"""The one path of a relay: by tool, command or CLI, to a local callee or an ACP one."""

import time
from collections.abc import Awaitable, Callable
from typing import Literal

from msgspec.structs import replace

from mmclient import contract
from mmd.agent import callees
from mmd.agent.guards import consult, enforce, keep_for_replay
from mmd.agent.report import Answer
from mmd.agent.session import excerpt
from mmd.agent.work import Work
from mmd.config.suggest import nearest
from mmd.config.values import Callee
from mmd.errors import MmError, ProcessError, Refused, UsageError
from mmd.events import Text
from mmd.hooks.chain import Verdict, matching
from mmd.messages import Json, join

Via = Literal["tool", "command", "cli"]


class RelayFailed(MmError):
    """The callee failed, and no hook gave an answer in its place."""

    def __init__(self, message: str, cause: MmError, partial: str, context: str) -> None:
        super().__init__(message)
        self.status = contract.REFUSED if isinstance(cause, Refused) else contract.FAILED
        self.partial, self.context = partial, context


async def relay(
    work: Work,
    name: str,
    via: Via,
    prompt: str,
    transcript: str = "",
    before_leaving: Callable[[], Awaitable[None]] | None = None,
) -> tuple[str, Answer]:
    """The question and the answer, as the hooks left them. Raises `Refused` or `RelayFailed`."""
    agent = work.session.agent
    if name not in agent.callees:
        caller = agent.file or "no agent file was named, and the built-in agent"
        hint = nearest(name, agent.callees) if agent.callees else ""
        raise UsageError(f"{caller} has no {excerpt(name)} in its mmConfigs{hint}")
    # A person sees the callee's words as they come, unless a hook may yet rewrite them.
    speak = None if via == "tool" else work.speak
    streams = speak and not matching(work.session.guards, "postAsk", name)
    with replace(work, speak=speak if streams else None).step("relay", name, via) as work:
        ask = {"agent": name, "via": via, "prompt": prompt, "transcript": transcript}
        before = await consult(work, "preAsk", {"ask": ask})
        if via == "tool":
            keep_for_replay(work, before)
        enforce(before, f"{name} was not asked")
        if before_leaving:
            await before_leaving()

        started = time.perf_counter()
        text, failure = await _send(work, agent.callees[name], ask, before.context)
        returned = {"answer": text, "durationMs": round((time.perf_counter() - started) * 1000)}
        if via != "tool" and not isinstance(failure, Refused):
            _keep_question(work, before)
        if failure:
            returned["error"] = str(failure)
        after = await consult(work, "postAsk", {"ask": ask, **returned})
        enforce(after, f"the answer of {name} was withheld")

        text, error = after.payload["answer"], f"{name} failed: {failure}" if failure else None
        if speak and text and not streams:
            speak(Text(text))
        if failure and error:
            if not after.rewritten:
                raise RelayFailed(error, failure, text, after.context)
            work.end_span(work.span, "failed", error)
        return ask["prompt"], Answer(text, error, after.context or None)


def _keep_question(work: Work, verdict: Verdict) -> None:
    """A person's words are stored only once no hook has refused them, the callee's included."""
    keep_for_replay(work, verdict)
    if work.session.relays_only:
        work.session.entitle(verdict.payload["ask"]["prompt"])


async def _send(work: Work, callee: Callee, ask: Json, context: str) -> tuple[str, MmError | None]:
    """What the callee said, and how it failed if it did."""
    prompt = ask["prompt"]
    if ask["transcript"]:
        prompt = join(prompt, "For context, the conversation that led here:", ask["transcript"])
    try:
        work.budget.start_relay(work.session.lineage.depth + 1)
        work.doing(f"asking {callee.name}")
        return await callees.ask(work, callee, prompt, context), None
    except MmError as failure:
        if isinstance(failure, ProcessError) and failure.stderr:
            work.session.notify(f"{callee.name} wrote on stderr:\n{failure.stderr}")
        return failure.partial, failure
