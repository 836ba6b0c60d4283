"""Everything that the daemon keeps warm between sessions."""

import asyncio
import os
from functools import cached_property
from typing import TYPE_CHECKING

from mmclient import contract
from mmd.agent.tickets import Tickets
from mmd.config.loader import Loader
from mmd.errors import MmError
from mmd.heap import Heap
from mmd.hooks.wasm.pool import WasmPool
from mmd.models.pool import Models
from mmd.peers.pool import PeerPool
from mmd.store.archive import Archive
from mmd.store.database import Database
from mmd.tools.mcp.pool import McpPool

if TYPE_CHECKING:
    from mmd.agent.seat import Seat
    from mmd.agent.session import Session


class Runtime:
    def __init__(self) -> None:
        self.loader = Loader()
        self.models = Models()
        self.wasm = WasmPool()
        self.mcp = McpPool()
        self.tickets = Tickets()
        self.peers = PeerPool(self.tickets.new_token)
        self.sessions: dict[str, Session] = {}
        """Every open session, callees included."""
        self.seats: dict[str, Seat] = {}
        """The sessions that a client drives."""
        self.heap = Heap(lambda: any(seat.busy for seat in self.seats.values()))

    @cached_property
    def database(self) -> Database:
        """A store that won't open fails the requests that need it, and each tries again."""
        return Database(os.path.join(contract.state_dir(), "sessions.db"))

    @cached_property
    def archive(self) -> Archive:
        return Archive(self.database)

    def require_unused(self, session_id: str) -> None:
        if session_id in self.sessions:
            raise MmError(f"session {session_id} is in use by another client")

    def admit(self, session: "Session") -> None:
        self.require_unused(session.id)
        if _needs_claim(session):
            self.database.claim(session.id)
        self.sessions[session.id] = session

    def dismiss(self, session: "Session") -> None:
        if self.sessions.pop(session.id, None) and _needs_claim(session):
            self.database.claims.release(session.id)

    async def close(self) -> None:
        await asyncio.gather(
            self.peers.close(), self.mcp.close(), self.wasm.close(), self.models.close()
        )
        if "database" in vars(self):
            await self.database.close()


def _needs_claim(session: "Session") -> bool:
    """The claim on a top session covers its callees."""
    return session.journal.saves and session.record.parent is None
