"""The socket inside a sandbox. It lets an `mm` there join its tree, and do nothing else."""

import asyncio
import socket
from collections.abc import Callable
from contextlib import suppress

from msgspec.structs import replace

from mmclient import contract
from mmd.errors import UsageError
from mmd.host.manager import SessionManager
from mmd.host.opening import OpenRequest
from mmd.host.sandboxing import nested_request
from mmd.messages import Json
from mmd.rpc import params
from mmd.rpc.connection import Connection
from mmd.rpc.management import Management
from mmd.rpc.methods import Params
from mmd.rpc.sandbox import SandboxMethods
from mmd.rpc.sessions import SessionMethods
from mmd.sandbox import Shared

MAX_CONNECTIONS = 64
_SERVED = ("session/new", "session/prompt", "session/cancel", "session/close", "_mm/ask")


async def _refuse(request: Params) -> None:
    raise UsageError(
        "inside a sandbox, mm can only ask the agents of its own tree: "
        "it cannot read other sessions or manage the daemon"
    )


class _InnerConnection(Connection):
    async def _hello(self, hello: params.Hello) -> Json:
        return await super()._hello(replace(hello, stop_if_stale=False, process=None))

    async def _initialize(self, request: params.Initialize) -> Json:
        reply = await super()._initialize(params.Initialize(1, client_info=request.client_info))
        self.is_editor = False
        return reply


class _InnerSessions(SessionMethods):
    def __init__(self, manager: SessionManager, connection: Connection, box: Shared) -> None:
        super().__init__(manager, connection)
        self._box = box

    async def _open_request(self, request: params.NewSession, stored_id: str | None) -> OpenRequest:
        if request.mcp_servers:
            raise UsageError("inside a sandbox, mm cannot add MCP servers")
        return await nested_request(self._manager, self._box, self._connection.hello)

    async def _prompt(self, request: params.Prompt) -> Json:
        if any(block.type == "resource_link" for block in request.prompt):
            raise UsageError("inside a sandbox, mm cannot attach files by name; send their text")
        return await super()._prompt(request)


class InnerSocket:
    """Serves one sandbox."""

    def __init__(self, manager: SessionManager, box: Shared, stopping: asyncio.Event) -> None:
        self._manager = manager
        self._box = box
        self._stopping = stopping
        self._connections: set[Connection] = set()

    async def start(self, listener: socket.socket) -> Callable[[], None]:
        """Return the function that stops it."""
        server = await asyncio.start_unix_server(
            self._accept, sock=listener, limit=contract.MAX_MESSAGE_BYTES, cleanup_socket=False
        )

        def stop() -> None:
            server.close()
            for connection in self._connections:
                connection.hang_up()

        return stop

    async def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with suppress(asyncio.CancelledError):  # the daemon is stopping
            if len(self._connections) < MAX_CONNECTIONS:
                await self._serve(reader, writer)
        writer.close()

    async def _serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        connection = _InnerConnection(reader, writer, self._stopping, lambda _: False, False)
        sessions = _InnerSessions(self._manager, connection, self._box)
        management = Management(self._manager, connection, self._stopping, 0)
        sandbox = SandboxMethods(self._manager.services, connection)
        known = [*sessions.methods, *management.methods, *sandbox.methods]
        connection.offer(dict.fromkeys(known, (Params, _refuse)))
        connection.offer({name: sessions.methods[name] for name in _SERVED})
        self._connections.add(connection)
        try:
            await connection.serve(sessions.close_all)
        finally:
            self._connections.discard(connection)
