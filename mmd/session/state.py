"""The state of a session, of the tree that it is part of, and the list of those that are open."""

import asyncio
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import msgspec
from msgspec import Struct

from mmd.config.rules_in_force import NONE_IN_FORCE, RulesInForce, rules_in_force
from mmd.config.values import Agent, McpServer, ModelChoice, Policy, Team
from mmd.errors import MmError
from mmd.events import Chain, Notice, show_chain
from mmd.hooks.chain import Guard, Owner, guards_in_force
from mmd.messages import ToolSpec, estimate_tokens, title_of
from mmd.models.endpoint import key_variables
from mmd.policy.decision import Grant
from mmd.processes import ProcessEnv, Scope
from mmd.sandbox import Sandbox
from mmd.session.client import Client, Settings
from mmd.session.history import History
from mmd.session.report import UsageByAgent
from mmd.session.services import Services
from mmd.session.tracer import Tracer
from mmd.store.journal import Journal
from mmd.store.records import SessionRecord
from mmd.tools.base import Tool
from mmd.tools.environment import CommandEnvironment, keys_of
from mmd.tools.skills import Skill
from mmd.tools.toolbox import Toolbox
from mmd.undo.recording import Recording


class Tree:
    """What a top session shares with every session below it."""

    def __init__(
        self, services: Services, open_sessions: "OpenSessions", client: Client, settings: Settings
    ) -> None:
        self.services = services
        self.open_sessions = open_sessions
        self.client = client
        self.settings = settings
        self.approval_lock = asyncio.Lock()
        """The user gets one approval at a time."""
        self.grants: set[Grant] = set()
        """What the user allowed for the session."""
        self.usage = UsageByAgent()
        """Of the whole conversation, including what was stored before it was resumed."""
        self.given_notices: set[str] = set()
        self.displays_hooks = False
        """The top agent's `displayHooks`, which covers the hooks below it too."""
        self.recording: Recording | None = None
        """Of the user's question that is running, for undo."""

    def notify(self, text: str) -> None:
        self.client.emit(Notice(text))


class Lineage(Struct, frozen=True):
    """What a session inherits from the one above it."""

    chain: Chain = ()
    depth: int = 0
    hook_depth: int = 0
    """How many of the sessions above were started by a hook."""
    guards: Sequence[Guard] = ()
    key_variables: frozenset[str] = frozenset()
    rules: RulesInForce = NONE_IN_FORCE
    sandbox: Sandbox | None = None


class Setup(Struct, frozen=True):
    """What a session opens with, and what `/reload` replaces."""

    team: Team
    agent: Agent
    model: ModelChoice
    lineage: Lineage
    policy: Policy


class RequestPrefix(Struct, frozen=True):
    """The start of every request of a session, and the tools that it offers."""

    toolbox: Toolbox
    tools: dict[str, Tool]
    system: str
    specs: Sequence[ToolSpec]

    def estimate_tokens(self) -> int:
        return estimate_tokens(self.system + msgspec.json.encode(self.specs).decode())


class RememberedCallee:
    """The one conversation that a session keeps with a `remember` callee."""

    def __init__(self, conversation: str | None = None) -> None:
        self.lock = asyncio.Lock()
        self.conversation = conversation
        self.session: Session | None = None


class Session:
    """One agent's conversation. A callee is a session with a parent."""

    def __init__(
        self,
        tree: Tree,
        journal: Journal,
        tracer: Tracer,
        record: SessionRecord,
        process_env: ProcessEnv,
        setup: Setup,
    ) -> None:
        self.id = record.id
        self.record = record
        self.tree = tree
        self.services = tree.services
        self.journal = journal
        self.tracer = tracer
        self.process_env = process_env
        self.scope = Scope()
        self.busy = False
        self.extra_servers: Sequence[McpServer] = ()
        """The MCP servers that an editor listed."""
        self.skills: Mapping[str, Skill] = {}
        """Those that the client is offered as slash commands."""
        self.relays_only = False
        self.model_option: str | None = None
        """From `--model` or `/model`."""
        self.remembered: defaultdict[str, RememberedCallee] = defaultdict(RememberedCallee)
        self.start_context = ""
        """From the `sessionStart` hooks, until the first turn puts it in the history."""
        self.unestimated_tokens: int | None = None
        """What the server counted in the last request beyond the history's own estimate."""
        self._hook_lock = asyncio.Lock()
        self._history: History | None = None
        self.opened_sandbox: Sandbox | None = None
        self.guards: Sequence[Guard] = ()
        self.configure(setup)

    def configure(self, setup: Setup) -> None:
        """Take new files. `use_sandbox` must follow."""
        self.setup = setup
        self.team = setup.team
        self.agent = agent = setup.agent
        self.lineage = setup.lineage
        self.is_top = not self.lineage.chain
        self.policy = setup.policy
        self.chain = (*self.lineage.chain, agent.name)
        options = self.tree.settings if self.is_top else Settings()
        self.rules = rules_in_force(
            agent,
            setup.policy,
            self.process_env.cwd,
            self.process_env.env,
            self.lineage.rules,
            allow=options.allow,
            deny=options.deny,
        )
        self.prefix: RequestPrefix | None = None
        self.record.agent = agent.name
        self.record.hooks_digest = agent.hooks_digest
        if self.is_top:
            self.tree.displays_hooks = agent.display_hooks
        self._use_model(setup.model)

    def use_sandbox(self, sandbox: Sandbox) -> None:
        """Replace the session's sandbox, and give the programs that it runs their bounds."""
        if self.opened_sandbox:
            self.opened_sandbox.close()
        self.opened_sandbox = sandbox
        self._bind_hooks()
        if self.model_choice.api_key_command:
            self._use_model(self.model_choice)

    def _bind_hooks(self) -> None:
        env = self.process_env
        owner = Owner(self.agent, env, self.scope, self._hook_lock, self.sandbox, self.command_env)
        self.guards = guards_in_force(owner, self.lineage.guards, self.policy.hooks)

    @property
    def sandbox(self) -> Sandbox:
        assert self.opened_sandbox, "use_sandbox() comes first"
        return self.opened_sandbox

    @property
    def command_env(self) -> Callable[[], ProcessEnv]:
        """Gives the environment less its secrets, for a program that runs in the sandbox.

        It does not refer to the session, or the hooks that hold it would make a reference cycle.
        """
        given = self.process_env, self.key_variables, self.agent.pass_env
        return lambda: CommandEnvironment(*given).cleaned

    def switch_model(self, choice: ModelChoice, option: str | None) -> None:
        self._use_model(choice)
        self.model_option = option
        # The new model's key must be hidden from commands and sandboxed hooks too.
        self.prefix = None
        self._bind_hooks()

    def _use_model(self, choice: ModelChoice) -> None:
        self.model_choice = choice
        env = self.process_env
        if choice.api_key_command and self.opened_sandbox:
            env = self.sandbox.program_env(choice.api_key_command, env)
        self.model = self.services.models.open(choice, env)
        self.record.model = str(choice)
        own = key_variables(choice, self.process_env.env)
        self.key_variables = self.lineage.key_variables | keys_of(self.team) | own
        """The variables that hold the keys of this model, of its team and of those above."""
        self.unestimated_tokens = None

    @property
    def history(self) -> History:
        assert self._history, "load_history() comes first"
        return self._history

    async def load_history(self) -> None:
        if self._history is None:
            stored = await self.services.archive.entries(self.record) if self.record.title else []
            self._history = await History.restore(self.journal, self.id, stored)

    def unload_history(self) -> None:
        """Free the memory of the conversation, if the store holds all of it."""
        if self.journal.saves and self.journal.committed and self.record.title:
            self._history = None
            self._use_model(self.model_choice)
            for callee in self.remembered.values():
                if callee.session:
                    callee.session.unload_history()

    def set_title(self, question: str) -> None:
        """Name the session after its first question."""
        self.record.title = self.record.title or title_of(question) or "…"
        self.journal.save_session(self.record)

    def notify(self, text: str) -> None:
        prefix = "" if self.is_top else f"{show_chain(self.chain)}: "
        self.tree.notify(prefix + text)

    def notify_once(self, text: str) -> None:
        if text not in self.tree.given_notices:
            self.tree.given_notices.add(text)
            self.notify(text)


class OpenSessions(dict[str, Session]):
    """Every open session of the daemon by id, callees included."""

    def require_unused(self, session_id: str) -> None:
        if session_id in self:
            raise MmError(f"session {session_id} is in use by another client")

    def add(self, session: Session) -> None:
        self.require_unused(session.id)
        if _needs_claim(session):
            session.services.database.claim(session.id)
        self[session.id] = session

    def discard(self, session: Session) -> None:
        if self.pop(session.id, None) and _needs_claim(session):
            session.services.database.claims.release(session.id)


def _needs_claim(session: Session) -> bool:
    """The claim on a top session covers its callees."""
    return session.journal.saves and session.record.parent is None
