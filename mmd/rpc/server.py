"""The daemon's side of the socket: every connection, and what they share."""

import asyncio
import socket
import time
from collections.abc import Callable
from contextlib import suppress

from mmd.errors import MmError
from mmd.host.manager import SessionManager
from mmd.rpc.connection import Connection
from mmd.rpc.inner import InnerSocket
from mmd.rpc.management import Management
from mmd.rpc.sandbox import SandboxMethods
from mmd.rpc.sessions import SessionMethods
from mmd.sandbox import Shared

_CLOSING_SECONDS = 3
_DETACHED_CLOSING_SECONDS = 1


class Server:
    def __init__(self, *, replaceable: bool = True) -> None:
        """`replaceable` is false under systemd, which would start the same daemon again."""
        self._replaceable = replaceable
        self.stopping = asyncio.Event()
        self._manager = SessionManager()
        self._manager.services.sandboxes.serve_tree = self._serve_inside
        with suppress(MmError):  # opening may sync or recover, so do it before anyone is served
            _ = self._manager.services.database
        self._started = time.monotonic()
        self._connections: dict[Connection, asyncio.Task[None] | None] = {}

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = Connection(reader, writer, self.stopping, self._is_idle, self._replaceable)
        connection.offer(
            Management(self._manager, connection, self.stopping, self._started).methods
        )
        connection.offer(SandboxMethods(self._manager.services, connection).methods)
        sessions = SessionMethods(self._manager, connection)
        connection.offer(sessions.methods)
        self._connections[connection] = asyncio.current_task()
        try:
            await connection.serve(sessions.close_all)
        finally:
            del self._connections[connection]

    async def _serve_inside(self, box: Shared, listener: socket.socket) -> Callable[[], None]:
        return await InnerSocket(self._manager, box, self.stopping).start(listener)

    @property
    def is_idle(self) -> bool:
        """Whether there is no client, and no session that one could attach to."""
        return not (self._connections or self._manager.open_sessions)

    def _is_idle(self, asker: Connection) -> bool:
        others = (connection for connection in self._connections if connection is not asker)
        return self._manager.is_idle and not any(other.greeted for other in others)

    async def close(self) -> None:
        for connection in self._connections:
            connection.hang_up()
        if tasks := list(filter(None, self._connections.values())):
            await asyncio.wait(tasks, timeout=_CLOSING_SECONDS)
        await self._manager.shut_down(_DETACHED_CLOSING_SECONDS)
