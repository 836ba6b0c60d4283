"""The start and the end of any session, top or callee."""

import asyncio
import random
import time

from mmd.agent.guards import consult, enforce
from mmd.agent.report import Report
from mmd.agent.session import Lineage, Memory, Session, Setup
from mmd.agent.work import Work
from mmd.config.values import Agent, Callee, ModelChoice
from mmd.hooks.chain import matching
from mmd.hooks.runners import prepare_hooks
from mmd.processes import ProcessEnv
from mmd.store.records import SessionKind, SessionRecord

FALLBACK_MODEL = ModelChoice("local")
"""This very object stands for "nothing was chosen", unlike a `local` that someone wrote."""

_FALLBACK_NOTICE = (
    "no model was chosen, so mm uses its small embedded one\n"
    "for a stronger model run `mmctl init`, or pass --model"
)


def new_record(
    place: ProcessEnv, agent: Agent, kind: SessionKind, parent: Session | None = None
) -> SessionRecord:
    # Ids in the order of time keep the writes to each of the store's indexes on one page.
    session_id = f"{time.time_ns() // 1000:x}{random.getrandbits(12):03x}"
    tree, parent_id = (parent.journal.tree, parent.id) if parent else (session_id, None)
    return SessionRecord(session_id, tree, parent_id, kind, place.cwd, agent.file)


def below(session: Session) -> Lineage:
    """What a callee of `session` inherits."""
    above = session.lineage
    return Lineage(
        session.chain, above.depth + 1, above.hook_depth, session.guards, session.key_variables
    )


def memory_key(callee: Callee) -> str:
    """A name that comes to mean another agent does not get the old one's conversation."""
    return f"{callee.name} {callee.path or callee.command}"


def remember(caller: Session, callee: Callee, conversation: str) -> None:
    key = memory_key(callee)
    caller.memories[key].conversation = conversation
    caller.journal.remember(caller.id, key, conversation)


def _recall(session: Session) -> None:
    stored = session.runtime.archive.remembered(session.id)
    for key, conversation in stored.items():
        session.memories[key] = Memory(conversation)
    names = {key.partition(" ")[0] for key in stored}
    for callee in session.agent.callees.values():
        if callee.remember and callee.name in names and memory_key(callee) not in stored:
            session.notify(f"{callee.name} now names another file or command, and starts anew")


async def start(session: Session, above: Work | None, *, resumed: bool) -> Report:
    runtime, work = session.runtime, Work.start(session, above)
    runtime.admit(session)
    try:
        await prepare_hooks(session.agent.hooks, runtime.wasm, session.tree.client.emit)
        for notice in session.agent.notices:
            session.notify_once(notice)
        if session.model_choice is FALLBACK_MODEL and not session.relays_only:
            session.notify_once(_FALLBACK_NOTICE)
        if resumed:
            _recall(session)
        if matching(session.guards, "sessionStart"):
            source = {"source": "resume" if resumed else "new"}
            verdict = await consult(work, "sessionStart", source)
            enforce(verdict, "the session did not open")
            session.pending_context = verdict.context
    except BaseException:
        _release(session)
        raise
    return work.report


async def reconfigure(session: Session, setup: Setup) -> None:
    """Give a session new files. The callees that it remembers get them when next asked."""
    await prepare_hooks(setup.agent.hooks, session.runtime.wasm, session.tree.client.emit)
    session.configure(setup)
    for notice in setup.agent.notices:
        session.notify_once(notice)
    _release_processes(session)


async def close(session: Session, above: Work | None) -> None:
    """A cancelled session runs no more hooks: nothing of its tree may go on."""
    task = asyncio.current_task()
    try:
        await _close_callees(session, above)
        if matching(session.guards, "sessionEnd") and not (task and task.cancelling()):
            verdict = await consult(Work.start(session, above), "sessionEnd", {})
            if verdict.refusal:
                session.notify(verdict.refusal)
        if above is None and session.record.updated:  # else it was never used, nor stored
            session.journal.try_commit()
    finally:
        _release(session)


async def _close_callees(session: Session, above: Work | None) -> None:
    """Close the remembered conversations. The store has them for the next relay."""
    for memory in session.memories.values():
        if memory.session:
            callee, memory.session = memory.session, None
            await close(callee, Work.start(session, above))


def _release_processes(session: Session) -> None:
    for key in session.memories:
        session.runtime.peers.release((session.id, key))


def _release(session: Session) -> None:
    session.runtime.dismiss(session)
    session.scope.close()
    _release_processes(session)
    for memory in session.memories.values():
        if memory.session:
            _release(memory.session)
