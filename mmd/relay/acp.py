"""Asks a `command:` callee: finds its process and conversation, and accounts for its turn."""

import os
from contextlib import AsyncExitStack

from msgspec.structs import replace

from mmd.config.values import Callee, Limits
from mmd.errors import MmError
from mmd.messages import excerpt, join
from mmd.peers.process import AgentProcess, Launch, MemoryKey
from mmd.relay.acp_turn import AcpTurn
from mmd.session import lifecycle
from mmd.session.budget import Budget
from mmd.session.context import RunContext
from mmd.session.state import RememberedCallee, Session


async def ask(
    context: RunContext,
    callee: Callee,
    prompt: str,
    hook_context: str,
    remembered: RememberedCallee | None,
) -> str:
    """Return the callee's answer, from a new conversation or from the remembered one."""
    session = context.session
    context.budget.require_request()
    # A budget of its own, so that its reservation is kept apart from those of parallel callees.
    budget = Budget(callee.name, Limits(), session.lineage.depth + 1, context.budget)
    context = replace(context, budget=budget)
    prompt = join(prompt, hook_context)
    if prompt.lstrip().startswith("/"):  # or the agent would take it for a user's command
        prompt = f"The question: {prompt}"
    memory_key = (session.id, lifecycle.memory_key(callee)) if remembered else None
    turn = AcpTurn(context, callee)
    session.tracer.annotate(context.span, {"remote": "acp"}, input=prompt)
    try:
        async with AsyncExitStack() as held:
            process = None
            try:
                async with context.clock.limit(callee.timeout):
                    lease = session.services.peers.lease(_launch(callee, session), memory_key)
                    process = await held.enter_async_context(lease)
                    async with context.tokens.issue(context, "callee", process.token):
                        await _converse(turn, process, prompt, remembered, memory_key)
            except TimeoutError:
                late = f"timed out after {callee.timeout:g} s"
                raise process.give_up(late) if process else MmError(late) from None
        return turn.conclude()
    except MmError as error:
        error.partial = turn.answer
        raise
    finally:
        turn.close()


def _launch(callee: Callee, caller: Session) -> Launch:
    """Say how to start it. A `cwd` that is not on this machine is for the far end of ssh."""
    assert callee.command
    cwd = callee.cwd or caller.process_env.cwd
    sandbox = caller.sandbox
    env = caller.command_env() if callee.sandbox else caller.process_env
    env = env.with_env({"MM_CONFIG_DIR": os.path.dirname(callee.origin.file)})
    if callee.cwd and os.access(callee.cwd, os.X_OK):
        env = replace(env, cwd=cwd)
    if callee.sandbox:
        return Launch(callee.command, env, cwd, sandbox)
    return Launch(callee.command, sandbox.program_env(callee.command, env), cwd)


async def _converse(
    turn: AcpTurn,
    process: AgentProcess,
    prompt: str,
    remembered: RememberedCallee | None,
    memory_key: MemoryKey | None,
) -> None:
    context = turn.context
    session = context.session
    callee = turn.callee
    depth = session.lineage.depth + 1
    earlier = remembered.conversation if remembered else None
    terms = {"depth": depth, "save": session.journal.saves}
    conversation, is_new = await process.open(memory_key, earlier, {"mm": terms})
    if remembered and is_new:
        if earlier:
            session.notify(f"{callee.name} could not continue its conversation, and starts anew")
        lifecycle.remember(session, callee, conversation)
    if modes := process.modes:
        mode = modes.current_mode_id if session.tree.settings.yolo else modes.asking_mode
        if mode != modes.current_mode_id:
            await process.set_mode(conversation, mode)
        session.notify_once(f"{callee.name} works in its mode {excerpt(mode)}")
    inside = session.tree.open_sessions.get(conversation)
    joined = inside is not None and inside.tree is session.tree
    try:
        async with turn.metered(prompt, is_mm=process.capabilities.is_mm, joined=joined):
            limits = {"mm": {"limits": context.budget.remaining(depth)}}
            meta = {**limits, **session.tracer.carrier(context.span)}
            await process.prompt(conversation, prompt, meta, turn)
    finally:
        if remembered is None:
            await process.close(conversation)
