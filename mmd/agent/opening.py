"""Opens a session for a client: a top one, or one that joins the tree whose token it holds."""

import os
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from mmclient import contract
from mmd.agent import lifecycle
from mmd.agent.client import Client, Settings
from mmd.agent.model_choice import choose_model
from mmd.agent.runtime import Runtime
from mmd.agent.seat import Seat
from mmd.agent.session import Lineage, Session, Setup, Tree
from mmd.agent.tickets import Ticket
from mmd.config.values import Agent, McpServer, Team
from mmd.errors import MmError, UsageError
from mmd.processes import ProcessEnv
from mmd.store.journal import Journal, WordlessJournal
from mmd.store.records import SessionKind, SessionRecord

_BUILT_IN = Team(Agent("mm"))


async def require_vacant(runtime: Runtime, session_id: str) -> None:
    """A client that has just gone is no obstacle: its session is about to close."""
    if (seat := runtime.seats.get(session_id)) and seat.leaving:
        await seat.vacated.wait()
    runtime.require_unused(session_id)


class Opening(Struct, frozen=True):
    runtime: Runtime
    client: Client
    settings: Settings
    cwd: str
    servers: Sequence[McpServer] = ()
    depth: int = 0
    """For a session that an mm with another daemon asks."""

    async def open(self, stored_id: str | None = None) -> Seat:
        cwd = _real_folder(self.cwd)
        ticket = self.runtime.tickets.find(self.settings.env)
        if ticket and self.settings.agent is None:
            if ticket.holder == "hook":
                raise UsageError("an mm that a hook starts must name its agent file")
            if ticket.holder == "tool" and self.settings.relay_only:
                if ticket.work.session.journal.saves and not self.settings.save:
                    raise UsageError("the running agent stores its relays; --no-save needs a FILE")
                return Seat(ticket.work.session, self.client, self.settings, borrowed=True)
        stored = await self._stored(stored_id)
        team = await self._team(stored)
        before = replace(stored) if stored else None
        if ticket:
            session = await self._joined(ticket, team, stored, cwd)
        else:
            session = await self._top(team, stored, cwd)
        if await self._stored(stored_id) != before:
            raise MmError(f"session {stored_id} was used by another client meanwhile; try again")
        seat = Seat(session, self.client, self.settings)
        await seat.start(resumed=stored is not None)
        if before:
            _tell_changes(session, before)
        return seat

    async def _stored(self, session_id: str | None) -> SessionRecord | None:
        if session_id is None:
            return None
        await require_vacant(self.runtime, session_id)
        return self.runtime.archive.session(session_id)

    async def _team(self, stored: SessionRecord | None) -> Team:
        named, env = self.settings.agent, self.settings.env
        if named and (not os.path.isabs(named) or "\0" in named):
            raise UsageError(f"the agent file must be an absolute path: {named}")
        if stored:
            path = _file_to_resume_with(stored, named)
        elif chosen := named or env.get("MM_CONFIG"):
            path = os.path.join(self.cwd, chosen)
        else:
            default = contract.user_agent_file(env)
            path = default if os.path.lexists(default) else None
        return await self.runtime.loader.load(path) if path else _BUILT_IN

    async def _top(self, team: Team, stored: SessionRecord | None, cwd: str) -> Session:
        settings, runtime = self.settings, self.runtime
        if stored and stored.parent:
            raise UsageError(f"session {stored.id} is a callee's; its top session is {stored.tree}")
        place = ProcessEnv(cwd, settings.env, settings.umask)
        kind: SessionKind = "ask" if settings.relay_only else "chat"
        record = stored or lifecycle.new_record(place, team.top, kind)
        journal = Journal(runtime.database if settings.save else None, record.tree)
        if stored:
            journal.continue_trace(runtime.database)
            record.cwd, record.file = place.cwd, team.top.file
        tree = Tree(runtime, self.client, settings, displays_hooks=team.top.display_hooks)
        model = await choose_model(runtime, team.top, place, settings.model)
        setup = Setup(team, team.top, model, Lineage(depth=self.depth))
        return self._session(tree, journal, record, place, setup)

    async def _joined(
        self, ticket: Ticket, team: Team, stored: SessionRecord | None, cwd: str
    ) -> Session:
        caller, budget = ticket.work.session, ticket.work.budget
        lineage = lifecycle.below(caller)
        if ticket.holder == "hook":
            lineage = replace(lineage, guards=(), hook_depth=lineage.hook_depth + 1)
            budget.require_depth(lineage.hook_depth)
        if self.settings.relay_only:  # its relay will be the step down
            lineage = replace(lineage, depth=caller.lineage.depth)
        budget.require_depth(lineage.depth)
        # The tree's environment, not the command's: it has the keys, and no model can edit it.
        place = replace(caller.place, cwd=cwd)
        record = stored or lifecycle.new_record(place, team.top, "callee", caller)
        if (top := self.runtime.sessions.get(caller.journal.tree)) and not top.record.updated:
            # A sessionStart hook is asking. Only a stored top session can be found and removed.
            top.journal.save_session(top.record)
        journal = caller.journal
        if ticket.private or not self.settings.save:
            journal = WordlessJournal(journal)
        if journal.saves and record.tree != journal.tree:  # neither tree could remove it whole
            raise UsageError(
                f"session {record.id} is not part of the running one; "
                "from a tool or a hook it can only be read, with --no-save"
            )
        option = self.settings.model
        model = await choose_model(self.runtime, team.top, place, option, caller.model_choice)
        setup = Setup(team, team.top, model, lineage)
        return self._session(caller.tree, journal, record, place, setup)

    def _session(
        self, tree: Tree, journal: Journal, record: SessionRecord, place: ProcessEnv, setup: Setup
    ) -> Session:
        return Session(
            tree,
            journal,
            record,
            place,
            setup,
            extra_servers=self.servers,
            relays_only=self.settings.relay_only,
            model_option=self.settings.model,
        )


def _file_to_resume_with(stored: SessionRecord, named: str | None) -> str | None:
    """Only the user can say that another file takes the place of one that is gone."""
    if stored.file and not os.path.exists(stored.file):
        if named is None:
            raise UsageError(
                f"the agent file of this session, {stored.file}, is gone; "
                f"if it has moved, run `mm FILE --resume {stored.id}`"
            )
        return named
    if named and os.path.realpath(named) != os.path.realpath(stored.file or "/"):
        own = stored.file or "the built-in agent"
        raise UsageError(f"session {stored.id} belongs to {own}, not to {named}")
    return stored.file


def _real_folder(path: str) -> str:
    if not (os.path.isabs(path) and os.path.isdir(path)):
        raise UsageError(f"the working directory must be an absolute path to a folder: {path}")
    try:
        return os.path.realpath(path).encode().decode()
    except UnicodeEncodeError:
        raise UsageError(f"{path} leads to a folder whose name is not UTF-8") from None


def _tell_changes(session: Session, before: SessionRecord) -> None:
    now = session.record
    if now.file != before.file:
        session.notify(f"the agent file has changed from {before.file} to {now.file}")
    if now.model != before.model:
        session.notify(f"the model has changed from {before.model} to {now.model}")
    if now.hooks_digest != before.hooks_digest:
        session.notify("the hooks have changed since this session last ran")
    if now.cwd != before.cwd:
        session.notify(f"this session last ran in {before.cwd}, and now works in {now.cwd}")
