"""Has each of the user's questions recorded for undo, with all that its tree of agents does."""

import os
from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, nullcontext
from functools import cache, partial

from mmclient import contract
from mmd.errors import MmError
from mmd.hooks.chain import matching
from mmd.messages import HookContext
from mmd.paths import relative_to
from mmd.policy.call import MCP_SEPARATOR, RELAY_TOOL, Call
from mmd.sandbox import Sandbox
from mmd.sandbox.safe_files import is_within_any, resolve_all
from mmd.session.context import RunContext
from mmd.session.state import Session
from mmd.tools.base import Action
from mmd.undo.recording import Recording
from mmd.undo.scan import Project

_CHANGING_TOOLS = frozenset({"bash", "edit", "write"})


@asynccontextmanager
async def recorded_turn(context: RunContext, callee: str = "") -> AsyncIterator[RunContext]:
    """Run a turn, and record it if it is the top agent's. A callee's turn is part of that record.

    `callee` is given when the whole turn is one relay to that callee.
    """
    session = context.session
    if not (session.is_top and session.journal.saves):
        async with context.turn() as turn:
            yield turn
        return
    undo, subject = session.services.undo, _Subject(session, callee)
    recording = session.tree.recording = Recording(undo, session.id, subject)
    try:
        async with context.turn() as turn:
            subject.turn = turn
            if session.record.title and (news := undo.take_news(session.id)):
                session.history.add(HookContext(news))
            if not recording.is_small and _may_change_files(session):
                recording.scan_soon()
            yield turn
    finally:
        session.tree.recording = None
        await recording.finish()


def recorded_call(session: Session, action: Action) -> AbstractAsyncContextManager[None]:
    """Surround a call and its `postToolCall` hooks."""
    recording, call = session.tree.recording, action.call
    if recording is None:
        return nullcontext()
    if call.tool == RELAY_TOOL:
        return recorded_relay(session, call.subject)
    _note_reach(recording, session, call, changes=action.changes_files)
    is_read_only = call.reach == "inside" and not session.sandbox.bounds.writable
    changes = action.changes_files and not is_read_only
    return recording.step(changes=changes, left_jobs=session.sandbox.left_jobs)


def recorded_relay(session: Session, name: str) -> AbstractAsyncContextManager[None]:
    """Surround a relay. mm sees each call of a local callee, and none of a `command:` one."""
    recording, callee = session.tree.recording, session.agent.callees.get(name)
    if recording is None or callee is None:
        return nullcontext()
    if callee.command and callee.sandbox and session.sandbox.confined:
        _note_write_folders(recording, session.sandbox)
    elif callee.command:
        recording.note_unseen("whatever this callee did beyond the project", name)
    return recording.step(changes=bool(callee.command))


def _note_reach(recording: Recording, session: Session, call: Call, *, changes: bool) -> None:
    """Name what a call may do where no scan looks."""
    subject = call.subject if session.journal.saves else call.tool
    if call.reach is None:
        server = call.tool.partition(MCP_SEPARATOR)[0]
        recording.note_unseen("whatever this MCP server did beyond the project", server)
    elif call.path:
        is_kept = call.reach != "inside" or is_within_any(session.sandbox.bounds.write, call.path)
        if changes and call.in_project:
            recording.note_written(call.path)
        elif changes and is_kept:
            recording.note_outside("a file changed outside the project", subject)
    elif call.reach == "outside":
        recording.note_outside("a command that ran outside the sandbox", subject)
    elif call.reach == "unconfined":
        recording.note_unseen("whatever commands did beyond the project, with no sandbox")
    else:
        _note_write_folders(recording, session.sandbox)


def _note_write_folders(recording: Recording, sandbox: Sandbox) -> None:
    for folder in sandbox.bounds.write:
        if not is_within_any(sandbox.bounds.project_folders, folder):
            recording.note_unseen("whatever changed in this `write` folder", folder)


def _may_change_files(session: Session) -> bool:
    agent, sandbox = session.agent, session.sandbox
    if sandbox.confined and not sandbox.bounds.writable:
        return False
    return bool(agent.callees or _CHANGING_TOOLS.intersection(agent.tools))


class _Subject:
    """A session, as its `Recording` sees it."""

    turn: RunContext

    def __init__(self, session: Session, callee: str) -> None:
        self._session = session
        self._callee = callee
        self.root = session.sandbox.project
        self.notify = session.notify_once

    def has_late_hooks(self) -> bool:
        return any(guard.hook.command for guard in matching(self._session.guards, "postGeneration"))

    def question(self) -> str:
        """Return the question's text, as the hooks left it."""
        return f"ask {self._callee}" if self._callee else self.turn.span.detail

    def project(self) -> Project:
        sandbox = self._session.sandbox
        if (root := self.root) is None:
            raise MmError("a home folder is no project")
        own = (relative_to(root, folder) for folder in _own_folders())
        return Project(
            os.fsencode(root),
            user_ignores=lambda: sandbox.shared.planner.settings.git_ignores,
            is_secret=lambda path: path in sandbox.bounds.read or sandbox.is_secret(path),
            protected=partial(_protected_in, root, sandbox),
            skipped=frozenset(os.fsencode(folder) for folder in own if folder),
        )


def _protected_in(root: str, sandbox: Sandbox) -> list[str]:
    paths = sandbox.protected_paths()
    if repository := sandbox.bounds.repository:
        controls = repository.controls(sandbox.bounds.home)
        paths += (resolved.path for resolved in resolve_all(controls))
    return [path for path in paths if relative_to(root, path)]


@cache
def _own_folders() -> list[str]:
    return [os.path.realpath(each) for each in (contract.state_dir(), contract.cache_dir())]
