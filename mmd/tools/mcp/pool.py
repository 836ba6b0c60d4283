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
        self._current: dict[Launch, Connection] = {}
        self._running: set[Connection] = set()
        """The current ones, and those that were replaced and have a call to finish."""
        self._calls: Counter[Connection] = Counter()
        self._idle_timers: dict[Connection, asyncio.TimerHandle] = {}

    def servers(self) -> list[str]:
        """Return the names of the servers that are ready for a call."""
        return [launch.name for launch, connection in self._current.items() if connection.usable]

    async def close(self) -> None:
        for connection in self._running:
            connection.stop()
        if self._running:
            await asyncio.wait([connection.task for connection in self._running])

    async def use(self, launch: Launch, job: Callable[["Connection"], Awaitable[T]]) -> T:
        """Run `job` on the server, started or restarted if need be. Raises `ProcessError`."""
        if not self._sdk_loaded:
            await asyncio.to_thread(importlib.import_module, "mmd.tools.mcp.connection")
            self._sdk_loaded = True
        from mmd.tools.mcp.connection import SessionLost

        try:
            return await self._run(launch, job)
        except SessionLost:
            return await self._run(launch, job)

    def retire(self, launch: Launch) -> None:
        """Stop a server once its calls have ended. The next call starts a new one."""
        connection = self._current.pop(launch, None)
        if connection and connection not in self._calls:
            connection.stop()

    async def _run(self, launch: Launch, job: Callable[["Connection"], Awaitable[T]]) -> T:
        if launch.enter_sandbox:
            await launch.enter_sandbox()  # rebuilds a box that is out of date, ending its servers
        connection = self._connect(launch)
        self._cancel_idle_timer(connection)
        self._calls[connection] += 1
        try:
            return await job(connection)
        finally:
            self._calls -= Counter([connection])
            if connection.usable and connection not in self._calls:
                seconds = IDLE_SECONDS if self._current.get(launch) is connection else 0
                timer = asyncio.get_running_loop().call_later(seconds, connection.stop)
                self._idle_timers[connection] = timer

    def _connect(self, launch: Launch) -> "Connection":
        from mmd.tools.mcp.connection import Connection

        connection = self._current.get(launch)
        if connection and connection.usable:
            if connection.script_versions == launch.script_versions():
                return connection
            self.retire(launch)
        if len(self.servers()) >= MAX_SERVERS:
            longest_idle = next((each for each in self._idle_timers if each.usable), None)
            if not longest_idle:
                raise ProcessError(f"could not start: {MAX_SERVERS} servers are at work already")
            longest_idle.stop()
        connection = self._current[launch] = Connection(launch)
        self._running.add(connection)
        connection.task.add_done_callback(partial(self._forget, launch, connection))
        return connection

    def _cancel_idle_timer(self, connection: "Connection") -> None:
        if timer := self._idle_timers.pop(connection, None):
            timer.cancel()

    def _forget(self, launch: Launch, connection: "Connection", _: asyncio.Task[None]) -> None:
        self._running.discard(connection)
        self._cancel_idle_timer(connection)
        if self._current.get(launch) is connection:
            del self._current[launch]
