"""Gets a callee's answer, in a fresh conversation or in the one that its caller remembers."""

from mmd.agent import foreign, lifecycle
from mmd.agent.session import Memory, Session, Setup
from mmd.agent.work import Work
from mmd.config.values import Callee
from mmd.errors import CutOff, MmError
from mmd.messages import join


async def ask(work: Work, callee: Callee, prompt: str, context: str) -> str:
    if not callee.remember:
        return await _ask_in_time(work, callee, prompt, context, None)
    memory = work.session.memories[lifecycle.memory_key(callee)]
    async with memory.queue:
        return await _ask_in_time(work, callee, prompt, context, memory)


async def _ask_in_time(
    work: Work, callee: Callee, prompt: str, context: str, memory: Memory | None
) -> str:
    if callee.path is None:
        return await foreign.ask(work, callee, join(prompt, context), memory)
    setup = _setup(work.session, callee.path)
    if memory and memory.session:
        session = memory.session
        await _catch_up(session, setup)
    else:
        session = await _open(work, callee, setup, memory)
    theirs = Work.start(session, work, work.speak)
    try:
        async with work.clock.limit(callee.timeout):
            return await _answer(theirs, prompt, context)
    except TimeoutError:
        raise CutOff(f"timed out after {callee.timeout:g} s", "".join(theirs.draft)) from None
    except MmError as error:
        error.partial = error.partial or "".join(theirs.draft)
        raise
    finally:
        if memory is None:
            await lifecycle.close(session, work)


async def _answer(work: Work, prompt: str, context: str) -> str:
    # The loop leads here through its tool calls, so it can only be imported once it has loaded.
    from mmd.agent.loop import answer

    async with work.question() as question:
        return await answer(question, prompt, context)


def _setup(caller: Session, path: str) -> Setup:
    agent = caller.team.member(path)
    return Setup(caller.team, agent, agent.model or caller.model_choice, lifecycle.below(caller))


async def _catch_up(session: Session, setup: Setup) -> None:
    """A remembered callee follows its caller's `/reload` and `/model`, and keeps its history."""
    outdated = session.team is not setup.team or session.lineage.guards is not setup.lineage.guards
    if outdated or setup.model != session.model_choice:
        await lifecycle.reconfigure(session, setup)


async def _open(work: Work, callee: Callee, setup: Setup, memory: Memory | None) -> Session:
    caller = work.session
    stored = (
        caller.runtime.archive.find(memory.conversation) if memory and memory.conversation else None
    )
    record = stored or lifecycle.new_record(caller.place, setup.agent, "callee", caller)
    session = Session(caller.tree, caller.journal, record, caller.place, setup)
    await lifecycle.start(session, work, resumed=stored is not None)
    if memory:
        memory.session = session
        lifecycle.remember(caller, callee, session.id)
    return session
