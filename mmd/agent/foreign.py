"""Asks a `command:` callee: finds its process and conversation, and accounts for its turn."""

import os
from contextlib import AsyncExitStack

from msgspec.structs import replace

from mmd.agent import lifecycle
from mmd.agent.session import Memory
from mmd.agent.visit import Visit
from mmd.agent.work import Work
from mmd.config.values import Callee
from mmd.errors import MmError
from mmd.peers.process import AgentProcess, Keeper, Launch
from mmd.processes import ProcessEnv


async def ask(work: Work, callee: Callee, prompt: str, memory: Memory | None) -> str:
    session, runtime = work.session, work.session.runtime
    work.budget.require_request()
    session.journal.commit()
    if prompt.lstrip().startswith("/"):  # or the agent would take it for a user's command
        prompt = f"The question: {prompt}"
    keeper = (session.id, lifecycle.memory_key(callee)) if memory else None
    visit, late = Visit(work, callee), f"timed out after {callee.timeout:g} s"
    try:
        async with AsyncExitStack() as held:
            process = None
            try:
                async with work.clock.limit(callee.timeout):
                    lease = runtime.peers.lease(_launch(callee, session.place), keeper)
                    process = await held.enter_async_context(lease)
                    async with runtime.tickets.issue(work, "callee", process.token):
                        await _converse(visit, process, prompt, memory, keeper)
            except TimeoutError:
                raise process.give_up(late) if process else MmError(late) from None
        return visit.conclude()
    except MmError as error:
        error.partial = visit.answer
        raise
    finally:
        visit.leave()


def _launch(callee: Callee, callers: ProcessEnv) -> Launch:
    """A `cwd` that is not on this machine is for the far end of a command such as ssh."""
    assert callee.command
    cwd = callee.cwd or callers.cwd
    place = callers.with_env({"MM_CONFIG_DIR": os.path.dirname(callee.origin.file)})
    if callee.cwd and os.access(callee.cwd, os.X_OK):
        place = replace(place, cwd=cwd)
    return Launch(callee.command, place, cwd)


async def _converse(
    visit: Visit, process: AgentProcess, prompt: str, memory: Memory | None, keeper: Keeper | None
) -> None:
    work, session, callee = visit.work, visit.work.session, visit.callee
    depth, earlier = session.lineage.depth + 1, memory.conversation if memory else None
    terms = {"depth": depth, "save": session.journal.saves}
    conversation, is_new = await process.open(keeper, earlier, {"mm": terms})
    if memory and is_new:
        if earlier:
            session.notify(f"{callee.name} could not continue its conversation, and starts anew")
        lifecycle.remember(session, callee, conversation)
    inside = session.runtime.sessions.get(conversation)
    joined = inside is not None and inside.tree is session.tree
    try:
        async with visit.metered(prompt, is_mm=process.traits.is_mm, joined=joined):
            limits = {"mm": {"limits": work.budget.remaining(depth)}}
            await process.prompt(conversation, prompt, limits, visit)
    finally:
        if memory is None:
            await process.close(conversation)
