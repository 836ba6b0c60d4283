"""The daemon's side of the socket: every connection, and what they share."""

import asyncio
import time
from contextlib import suppress

from mmd.agent.runtime import Runtime
from mmd.errors import MmError
from mmd.rpc.connection import Connection
from mmd.rpc.management import Management

_CLOSING_SECONDS = 3


class Server:
    def __init__(self) -> None:
        self.stopping = asyncio.Event()
        self._runtime = Runtime()
        with suppress(MmError):  # opening may sync or recover, so do it before anyone is served
            _ = self._runtime.database
        self._started = time.monotonic()
        self._connections: dict[Connection, asyncio.Task[None] | None] = {}

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = Connection(self._runtime, reader, writer, self.stopping, self._is_idle)
        connection.offer(
            Management(self._runtime, connection, self.stopping, self._started).methods
        )
        self._connections[connection] = asyncio.current_task()
        try:
            await connection.serve()
        finally:
            del self._connections[connection]

    def _is_idle(self, asker: Connection) -> bool:
        others = (connection for connection in self._connections if connection is not asker)
        return not self._runtime.sessions and not any(other.greeted for other in others)

    async def close(self) -> None:
        for connection in self._connections:
            connection.hang_up()
        if tasks := list(filter(None, self._connections.values())):
            await asyncio.wait(tasks, timeout=_CLOSING_SECONDS)
        await self._runtime.close()
