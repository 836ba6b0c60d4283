"""Asks a callee that this daemon runs itself, from an agent file."""

from mmd.config.values import Callee
from mmd.errors import CutOff, MmError
from mmd.session import lifecycle
from mmd.session.context import RunContext
from mmd.session.state import RememberedCallee, Session, Setup
from mmd.turn.loop import Question, answer


async def ask(
    context: RunContext,
    callee: Callee,
    prompt: str,
    hook_context: str,
    remembered: RememberedCallee | None,
) -> str:
    """Return the callee's answer, from a new conversation or from the remembered one."""
    setup = _setup(context.session, callee)
    if remembered and remembered.session:
        session = remembered.session
        await _catch_up(session, setup)
    else:
        session = await _open(context, callee, setup, remembered)
    theirs = context.for_callee(session, context.stream_to)
    try:
        async with context.clock.limit(callee.timeout), theirs.turn() as turn:
            return await answer(turn, Question(prompt, hook_context))
    except TimeoutError:
        raise CutOff(f"timed out after {callee.timeout:g} s", "".join(theirs.draft)) from None
    except MmError as error:
        error.partial = error.partial or "".join(theirs.draft)
        raise
    finally:
        if remembered is None:
            await lifecycle.close(context.for_callee(session))


def _setup(caller: Session, callee: Callee) -> Setup:
    assert callee.path
    agent = caller.team.member(callee.path)
    model = agent.model or caller.model_choice
    return Setup(caller.team, agent, model, lifecycle.lineage_below(caller), caller.policy)


async def _catch_up(session: Session, setup: Setup) -> None:
    """A remembered callee follows its caller's `/reload` and `/model`, and keeps its history."""
    outdated = session.team is not setup.team or session.lineage.guards is not setup.lineage.guards
    if outdated or setup.model != session.model_choice:
        await lifecycle.reconfigure(session, setup)


async def _open(
    context: RunContext, callee: Callee, setup: Setup, remembered: RememberedCallee | None
) -> Session:
    caller, stored = context.session, None
    if remembered and remembered.conversation:
        stored = caller.services.archive.find(remembered.conversation)
    record = stored or lifecycle.new_record(caller.process_env.cwd, setup.agent, "callee", caller)
    session = Session(caller.tree, caller.journal, caller.tracer, record, caller.process_env, setup)
    await lifecycle.start(context.for_callee(session), resumed=stored is not None)
    if remembered:
        remembered.session = session
        lifecycle.remember(caller, callee, session.id)
    return session
