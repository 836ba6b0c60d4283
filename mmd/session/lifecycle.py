"""The start and the end of any session, top or callee."""

import asyncio
import random
import time
from contextlib import suppress

from mmd.config.scripts import check_scripts
from mmd.config.values import Agent, Callee, Policy
from mmd.errors import MmError
from mmd.hooks.chain import matching
from mmd.session.context import RunContext
from mmd.session.hooks import raise_if_refused, run_hooks
from mmd.session.model_choice import FALLBACK_MODEL
from mmd.session.sandboxing import open_sandbox
from mmd.session.state import Lineage, RememberedCallee, Session, Setup
from mmd.store.records import SessionKind, SessionRecord
from mmd.tools.project import load_user_skills

_FALLBACK_NOTICE = (
    "no model was chosen, so mm uses its small embedded one\n"
    "for a stronger model run `mmctl init`, or pass --model"
)


def new_record(
    cwd: str, agent: Agent, kind: SessionKind, parent: Session | None = None
) -> SessionRecord:
    # Ids in the order of time keep the writes to each of the store's indexes on one page.
    session_id = f"{time.time_ns() // 1000:x}{random.getrandbits(12):03x}"
    tree, parent_id = (parent.journal.tree, parent.id) if parent else (session_id, None)
    return SessionRecord(session_id, tree, parent_id, kind, cwd, agent.file)


def lineage_below(session: Session) -> Lineage:
    """Return what a callee of `session` inherits."""
    above = session.lineage
    return Lineage(
        session.chain,
        above.depth + 1,
        above.hook_depth,
        session.guards,
        session.key_variables,
        session.rules,
        session.sandbox,
    )


def memory_key(callee: Callee) -> str:
    """A name that comes to mean another agent does not get the old one's conversation."""
    return f"{callee.name} {callee.path or callee.command}"


def remember(caller: Session, callee: Callee, conversation: str) -> None:
    key = memory_key(callee)
    caller.remembered[key].conversation = conversation
    caller.journal.remember(caller.id, key, conversation)


async def start(context: RunContext, *, resumed: bool) -> None:
    """Register the context's session, and run its `sessionStart` hooks."""
    session = context.session
    session.tree.open_sessions.add(session)
    try:
        await _prepare(session, session.agent, session.policy)
        session.use_sandbox(await open_sandbox(session, session.setup))
        if session.model_choice is FALLBACK_MODEL and not session.relays_only:
            session.notify_once(_FALLBACK_NOTICE)
        if resumed:
            _load_remembered(session)
        if matching(session.guards, "sessionStart"):
            source = {"source": "resume" if resumed else "new"}
            verdict = await run_hooks(context, "sessionStart", source)
            raise_if_refused(verdict, "the session did not open")
            session.start_context = verdict.context
        await _list_skills(session)
    except BaseException:
        _release(session)
        raise


async def reconfigure(session: Session, setup: Setup) -> None:
    """Give a session new files. The callees that it remembers get them when next asked."""
    await _prepare(session, setup.agent, setup.policy)
    sandbox = await open_sandbox(session, setup)
    if session.prefix:
        session.prefix.toolbox.restart_servers()
    session.configure(setup)
    session.use_sandbox(sandbox)
    _release_processes(session)
    await _list_skills(session)


async def close(context: RunContext) -> None:
    """Close the context's session. A cancelled one runs no hooks: nothing of its tree may go on."""
    session, task = context.session, asyncio.current_task()
    cancelled = bool(task and task.cancelling())
    try:
        await _close_callees(context)
        if matching(session.guards, "sessionEnd") and not cancelled:
            verdict = await run_hooks(context, "sessionEnd", {})
            if verdict.refusal:
                session.notify(verdict.refusal)
        # A callee is committed with its caller, and a session that was never used is not stored.
        if context.current_span is None and session.record.updated:
            with suppress(MmError):
                await session.journal.commit()
    finally:
        _release(session)


async def _prepare(session: Session, agent: Agent, policy: Policy) -> None:
    for guards in (agent, policy):
        check_scripts(guards, session.process_env.cwd, session.process_env.env.get("HOME"))
    await session.services.hooks.prepare((*agent.hooks, *policy.hooks), session.tree.client.emit)
    for notice in (*agent.notices, *policy.notices):
        session.notify_once(notice)


async def _list_skills(session: Session) -> None:
    if session.is_top and session.tree.client.streams:
        session.skills = await load_user_skills(session.agent, session.process_env, session.rules)


def _load_remembered(session: Session) -> None:
    stored = session.services.archive.remembered(session.id)
    for key, conversation in stored.items():
        session.remembered[key] = RememberedCallee(conversation)
    names = {key.partition(" ")[0] for key in stored}
    for callee in session.agent.callees.values():
        if callee.remember and callee.name in names and memory_key(callee) not in stored:
            session.notify(f"{callee.name} now names another file or command, and starts anew")


async def _close_callees(context: RunContext) -> None:
    """Close the remembered conversations. The store has them for the next relay."""
    for remembered in context.session.remembered.values():
        if callee := remembered.session:
            remembered.session = None
            await close(context.for_callee(callee))


def _release_processes(session: Session) -> None:
    for key in session.remembered:
        session.services.peers.release((session.id, key))


def _release(session: Session) -> None:
    session.tree.open_sessions.discard(session)
    session.scope.close()
    session.prefix = None  # its tools refer back to the session
    if session.opened_sandbox:
        session.opened_sandbox.close()
    _release_processes(session)
    for remembered in session.remembered.values():
        if remembered.session:
            _release(remembered.session)
