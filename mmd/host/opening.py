"""Builds the session that a client asks for: a top one, or one nested in a running tree."""

import os
from collections.abc import Sequence

from msgspec import Struct
from msgspec.structs import replace

from mmclient import contract
from mmd.config.loader import Loader
from mmd.config.rules_in_force import NONE_IN_FORCE
from mmd.config.values import Agent, McpServer, Team
from mmd.errors import UsageError
from mmd.events import Notice
from mmd.session import lifecycle
from mmd.session.client import Settings
from mmd.session.context import RunContext
from mmd.session.model_choice import choose_model
from mmd.session.state import Lineage, Session, Setup, Tree
from mmd.session.tokens import CallToken
from mmd.session.tracer import Tracer
from mmd.store.journal import Journal, PrivateJournal
from mmd.store.records import SessionKind, SessionRecord

_BUILT_IN = Team(Agent("mm"))


class OpenRequest(Struct, frozen=True):
    settings: Settings
    cwd: str
    stored_id: str | None = None
    servers: Sequence[McpServer] = ()
    depth: int = 0
    """For a session that an mm with another daemon asks."""
    team: Team | None = None
    """For an mm inside a sandbox, which has no say in what is loaded."""


async def load_team(loader: Loader, request: OpenRequest, stored: SessionRecord | None) -> Team:
    if request.team:
        return request.team
    named, env = request.settings.agent, request.settings.env
    if named and (not os.path.isabs(named) or "\0" in named):
        raise UsageError(f"the agent file must be an absolute path: {named}")
    if stored:
        path = _file_to_resume_with(stored, named)
    elif chosen := named or env.get("MM_CONFIG"):
        path = os.path.join(request.cwd, chosen)
    else:
        default = contract.user_agent_file(env)
        path = default if os.path.lexists(default) else None
    return await loader.load(path) if path else _BUILT_IN


async def top_session(
    tree: Tree, request: OpenRequest, team: Team, stored: SessionRecord | None
) -> Session:
    settings, services = request.settings, tree.services
    if stored and stored.parent:
        raise UsageError(f"session {stored.id} is a callee's; its top session is {stored.tree}")
    process_env = settings.process_env(real_folder(request.cwd))
    kind: SessionKind = "ask" if settings.relay_only else "chat"
    record = stored or lifecycle.new_record(process_env.cwd, team.top, kind)
    journal = Journal(services.database if settings.save else None, record.tree)
    tracer = Tracer(journal, services.archive.next_span_number(record.tree) if stored else 0)
    client = tree.client
    tracer.export = services.telemetry.open(settings.env, lambda text: client.emit(Notice(text)))
    if stored:
        record.cwd = process_env.cwd
        record.file = team.top.file
        for agent, usage in await services.archive.usage(record.tree):
            tree.usage.add(agent, usage)
    model = await choose_model(services.loader, team.top, process_env, settings.model)
    policy = await services.loader.policy(settings.env)
    setup = Setup(team, team.top, model, Lineage(depth=request.depth), policy)
    return Session(tree, journal, tracer, record, process_env, setup)


async def nested_session(
    token: CallToken[RunContext], request: OpenRequest, team: Team, stored: SessionRecord | None
) -> Session:
    caller, settings = token.context.session, request.settings
    lineage = _nested_lineage(token, settings)
    # The tree's environment, not the command's: it has the keys, and no model can edit it.
    process_env = replace(caller.process_env, cwd=real_folder(request.cwd))
    record = stored or lifecycle.new_record(process_env.cwd, team.top, "callee", caller)
    if (top := caller.tree.open_sessions.get(caller.journal.tree)) and not top.record.updated:
        # A sessionStart hook is asking. Only a stored top session can be found and removed.
        top.journal.save_session(top.record)
    journal, tracer = caller.journal, caller.tracer
    if token.private or not settings.save:
        journal, tracer = PrivateJournal(journal), tracer.without_text()
    if journal.saves and record.tree != journal.tree:  # neither tree could remove it whole
        raise UsageError(
            f"session {record.id} is not part of the running one; "
            "from a tool or a hook it can only be read, with --no-save"
        )
    loader = caller.services.loader
    model = await choose_model(loader, team.top, process_env, settings.model, caller.model_choice)
    setup = Setup(team, team.top, model, lineage, caller.policy)
    return Session(caller.tree, journal, tracer, record, process_env, setup)


def _nested_lineage(token: CallToken[RunContext], settings: Settings) -> Lineage:
    caller, budget = token.context.session, token.context.budget
    lineage = lifecycle.lineage_below(caller)
    if token.holder == "hook":
        lineage = replace(
            lineage, guards=(), rules=NONE_IN_FORCE, hook_depth=lineage.hook_depth + 1
        )
        budget.require_depth(lineage.hook_depth)
    if settings.relay_only:  # its relay will be the step down
        lineage = replace(lineage, depth=caller.lineage.depth)
    budget.require_depth(lineage.depth)
    return lineage


def borrows_session(token: CallToken[RunContext], settings: Settings) -> bool:
    """Return whether this is a tool's `mm --ask` with no file, which uses the running agent's."""
    if settings.agent is not None:
        return False
    if token.holder == "hook":
        raise UsageError("an mm that a hook starts must name its agent file")
    borrows = token.holder == "tool" and settings.relay_only
    if borrows and token.context.session.journal.saves and not settings.save:
        raise UsageError("the running agent stores its relays; --no-save needs a FILE")
    return borrows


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


def real_folder(path: str) -> str:
    """Return a folder's path with its links resolved."""
    if not (os.path.isabs(path) and os.path.isdir(path)):
        raise UsageError(f"the working directory must be an absolute path to a folder: {path}")
    try:
        return os.path.realpath(path).encode().decode()
    except UnicodeEncodeError:
        raise UsageError(f"{path} leads to a folder whose name is not UTF-8") from None


def notify_changes(session: Session, before: SessionRecord) -> None:
    """Tell the user what is different since a resumed session last ran."""
    now = session.record
    if now.file != before.file:
        session.notify(f"the agent file has changed from {before.file} to {now.file}")
    if now.model != before.model:
        session.notify(f"the model has changed from {before.model} to {now.model}")
    if now.hooks_digest != before.hooks_digest:
        session.notify("the hooks have changed since this session last ran")
    if now.cwd != before.cwd:
        session.notify(f"this session last ran in {before.cwd}, and now works in {now.cwd}")
