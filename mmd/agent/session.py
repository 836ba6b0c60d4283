"""The state of a session, and of the tree that it is part of."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence

import msgspec
from msgspec import Struct

from mmd.agent.client import Client, Settings
from mmd.agent.history import History
from mmd.agent.report import Report
from mmd.agent.runtime import Runtime
from mmd.config.values import Agent, AllowRule, McpServer, ModelChoice, Team
from mmd.events import Chain, Notice, show_chain
from mmd.hooks.chain import Guard, Owner, guards_in_force
from mmd.messages import ToolSpec, estimate_tokens
from mmd.models.endpoint import key_variables
from mmd.processes import ProcessEnv, Scope
from mmd.store.journal import Journal
from mmd.store.records import SessionRecord
from mmd.tools.environment import keys_of
from mmd.tools.toolbox import Toolbox

_TITLE_CHARACTERS = 200


def excerpt(text: str) -> str:
    """The start of a text, on one line."""
    return " ".join(text[: _TITLE_CHARACTERS * 2].split())[:_TITLE_CHARACTERS]


class Tree:
    """What a top session shares with every session below it."""

    def __init__(
        self,
        runtime: Runtime,
        client: Client,
        settings: Settings,
        *,
        displays_hooks: bool,
    ) -> None:
        self.runtime, self.client, self.settings = runtime, client, settings
        self.asking = asyncio.Lock()
        """The user gets one approval at a time."""
        self.granted: defaultdict[str | None, list[AllowRule]] = defaultdict(list)
        """What the user allowed for the session, by agent file."""
        self.totals = Report()
        self.told: set[str] = set()
        """The notices that are given only once."""
        self.displays_hooks = displays_hooks
        """The top agent's `displayHooks`, which covers the hooks below it too."""


class Lineage(Struct, frozen=True):
    """What a session gets from the one above it."""

    chain: Chain = ()
    depth: int = 0
    hook_depth: int = 0
    """How many of the sessions above were started by a hook."""
    guards: Sequence[Guard] = ()
    key_variables: frozenset[str] = frozenset()


class Setup(Struct, frozen=True):
    """What a session opens with, and what `/reload` replaces."""

    team: Team
    agent: Agent
    model: ModelChoice
    lineage: Lineage


class Equipment(Struct, frozen=True):
    """The part of every request that never changes."""

    toolbox: Toolbox
    system: str
    specs: Sequence[ToolSpec]

    def estimate_tokens(self) -> int:
        return estimate_tokens(self.system + msgspec.json.encode(self.specs).decode())


class Memory:
    """The one conversation that a session keeps with a `remember` callee."""

    def __init__(self, conversation: str | None = None) -> None:
        self.queue = asyncio.Lock()
        self.conversation = conversation
        self.session: Session | None = None


class Session:
    def __init__(
        self,
        tree: Tree,
        journal: Journal,
        record: SessionRecord,
        place: ProcessEnv,
        setup: Setup,
        *,
        extra_servers: Sequence[McpServer] = (),
        relays_only: bool = False,
        model_option: str | None = None,
    ) -> None:
        self.id, self.record = record.id, record
        self.tree, self.place = tree, place
        self.runtime, self.journal = tree.runtime, journal
        self.extra_servers = extra_servers
        self.scope = Scope()
        self.busy = False
        self.relays_only = relays_only
        self.model_option = model_option
        """From `--model` or `/model`."""
        self.memories: defaultdict[str, Memory] = defaultdict(Memory)
        self.pending_context = ""
        """From `sessionStart` and `postGeneration` hooks, for the model's next question."""
        self.unestimated_tokens: int | None = None
        """What the server counted in the last request beyond the history's own estimate."""
        self._hook_lock = asyncio.Lock()
        self._history: History | None = None
        self.configure(setup)

    def configure(self, setup: Setup) -> None:
        agent = setup.agent
        self.team, self.agent, self.lineage = setup.team, agent, setup.lineage
        self.chain = (*self.lineage.chain, agent.name)
        owner = Owner(agent, self.place, self.scope, self._hook_lock)
        self.guards = guards_in_force(owner, self.lineage.guards)
        self.equipment: Equipment | None = None
        self.record.agent, self.record.hooks_digest = agent.name, agent.hooks_digest
        self._use_model(setup.model)

    def switch_model(self, choice: ModelChoice, option: str) -> None:
        self._use_model(choice)
        self.model_option = option
        self.equipment = None  # the new model's key must be hidden from commands too

    def _use_model(self, choice: ModelChoice) -> None:
        self.model_choice = choice
        self.model = self.runtime.models.open(choice, self.place.env)
        self.record.model = str(choice)
        self.unestimated_tokens = None

    @property
    def key_variables(self) -> frozenset[str]:
        """The variables that hold the keys of this model, of its team and of those above."""
        own = key_variables(self.model_choice, self.place.env)
        return self.lineage.key_variables | keys_of(self.team) | own

    @property
    def history(self) -> History:
        assert self._history, "wake() comes first"
        return self._history

    async def wake(self) -> None:
        """Have the history in memory."""
        if self._history is None:
            stored = await self.runtime.archive.entries(self.id) if self.record.title else []
            self._history = await History.restore(self.journal, self.id, stored)

    def doze(self) -> None:
        """Let go of what the store also holds."""
        if self.journal.saves and self.journal.committed:
            self._history = None
            self._use_model(self.model_choice)
            for memory in self.memories.values():
                if memory.session:
                    memory.session.doze()

    def entitle(self, question: str) -> None:
        self.record.title = self.record.title or excerpt(question) or "…"
        self.journal.save_session(self.record)

    def notify(self, text: str) -> None:
        prefix = f"{show_chain(self.chain)}: " if self.lineage.chain else ""
        self.tree.client.emit(Notice(prefix + text))

    def notify_once(self, text: str) -> None:
        if text not in self.tree.told:
            self.tree.told.add(text)
            self.notify(text)
