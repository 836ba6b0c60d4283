"""The MCP servers that the daemon keeps warm."""

import asyncio
import importlib
from collections import Counter
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING, TypeVar

from mmd.errors import ProcessError
from mmd.tools.mcp.launch import Launch

if TYPE_CHECKING:
    from mmd.tools.mcp.connection import Connection

T = TypeVar("T")

IDLE_SECONDS = 30 * 60
MAX_SERVERS = 64


class McpPool:
    def __init__(self) -> None:
        self._sdk_loaded = False
        self._latest: dict[Launch, Connection] = {}
        self._owners: set[asyncio.Task[None]] = set()
        self._users: Counter[Connection] = Counter()
        self._idle: dict[Connection, asyncio.TimerHandle] = {}

    def servers(self) -> list[str]:
        return [launch.name for launch, connection in self._latest.items() if connection.usable]

    async def close(self) -> None:
        for connection in self._latest.values():
            connection.stop()
        if self._owners:
            await asyncio.wait(self._owners)

    async def use(self, launch: Launch, job: Callable[["Connection"], Awaitable[T]]) -> T:
        """Run `job` on the server, started or restarted if need be. Raises `ProcessError`."""
        if not self._sdk_loaded:
            await asyncio.to_thread(importlib.import_module, "mmd.tools.mcp.connection")
            self._sdk_loaded = True
        from mmd.tools.mcp.connection import Forgotten

        try:
            return await self._lend(self._connect(launch), job)
        except Forgotten:
            return await self._lend(self._connect(launch), job)

    def _connect(self, launch: Launch) -> "Connection":
        from mmd.tools.mcp.connection import Connection

        if (connection := self._latest.get(launch)) and connection.usable:
            return connection
        if len(self.servers()) >= MAX_SERVERS:
            longest_idle = next((each for each in self._idle if each.usable), None)
            if not longest_idle:
                raise ProcessError(f"could not start: {MAX_SERVERS} servers are at work already")
            longest_idle.stop()
        connection = self._latest[launch] = Connection(launch)
        self._owners.add(connection.owner)
        connection.owner.add_done_callback(partial(self._forget, launch, connection))
        return connection

    async def _lend(
        self, connection: "Connection", job: Callable[["Connection"], Awaitable[T]]
    ) -> T:
        self._end_idleness(connection)
        self._users[connection] += 1
        try:
            return await job(connection)
        finally:
            self._users -= Counter([connection])
            if connection.usable and connection not in self._users:
                loop = asyncio.get_running_loop()
                self._idle[connection] = loop.call_later(IDLE_SECONDS, connection.stop)

    def _end_idleness(self, connection: "Connection") -> None:
        if timer := self._idle.pop(connection, None):
            timer.cancel()

    def _forget(self, launch: Launch, connection: "Connection", owner: asyncio.Task[None]) -> None:
        self._owners.discard(owner)
        self._end_idleness(connection)
        if self._latest.get(launch) is connection:
            del self._latest[launch]
