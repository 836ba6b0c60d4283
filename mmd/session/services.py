"""What the daemon keeps warm, and lends to every session."""

import asyncio
import os
from collections.abc import Callable, Sequence
from functools import cached_property

from mmclient import contract
from mmd.config.loader import Loader
from mmd.config.values import Agent
from mmd.hooks.runners import HookRunners
from mmd.models.pool import Models
from mmd.peers.pool import PeerPool
from mmd.sandbox import Sandboxes
from mmd.session.tokens import new_token
from mmd.store.archive import Archive
from mmd.store.database import Database
from mmd.telemetry import Telemetry
from mmd.tools.base import Tool
from mmd.tools.mcp.pool import McpPool
from mmd.undo.service import UndoService


class Services:
    def __init__(self, extra_tools: Callable[[Agent], Sequence[Tool]]) -> None:
        self.extra_tools = extra_tools
        """Gives an agent's tools that live in a layer above the turn: `ask_agent`."""
        self.loader = Loader()
        self.models = Models()
        self.hooks = HookRunners()
        self.sandboxes = Sandboxes()
        self.mcp = McpPool()
        self.peers = PeerPool(new_token)
        self.telemetry = Telemetry()
        self.undo = UndoService(os.path.join(contract.state_dir(), "undo"))

    @cached_property
    def database(self) -> Database:
        """A store that won't open fails the requests that need it, and each tries again."""
        return Database(os.path.join(contract.state_dir(), "sessions.db"))

    @cached_property
    def archive(self) -> Archive:
        return Archive(self.database)

    async def close(self) -> None:
        await asyncio.gather(
            self.sandboxes.close(),
            self.undo.close(),
            self.telemetry.close(),
            self.peers.close(),
            self.mcp.close(),
            self.hooks.close(),
            self.models.close(),
        )
        if "database" in vars(self):
            await self.database.close()
