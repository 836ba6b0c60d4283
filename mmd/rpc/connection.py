"""One client of the daemon: its greeting, its methods and its end."""

import asyncio
import os
from collections.abc import Awaitable, Callable, Mapping
from functools import partial

import msgspec

from mmclient import contract
from mmd.errors import MmError
from mmd.jsonrpc import Handler, Peer
from mmd.messages import Json
from mmd.rpc import params, replies
from mmd.rpc.methods import Method, call
from mmd.rpc.presenter import Presenter
from mmd.session.client import Settings
from mmd.session.tokens import is_in_a_tree

_LAST_ANSWERS_SECONDS = 2
"""How long a client that has stopped sending still gets the answers that it asked for."""

_FOR_ANY_CLIENT = ("_mm/hello", "_mm/status", "_mm/stop")
"""Whatever its version, a client can greet the daemon, look at it and stop it."""

_BUILD = contract.build()


class Connection:
    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        stopping: asyncio.Event,
        is_idle: Callable[["Connection"], bool],
        replaceable: bool,
    ) -> None:
        """`replaceable` is whether a client could start a daemon in this one's place."""
        self._replaceable = replaceable
        self._serves = True
        self._stopping = stopping
        self._is_idle = is_idle
        self.hello = params.Hello()
        self.greeted = False
        self._reader = reader
        self._is_mm = False
        self.is_editor = False
        self._files = params.FileCapabilities()
        self._handlers: dict[str, Handler] = {}
        self.peer = Peer(reader, writer, self._handlers)
        self.offer(
            {
                "_mm/hello": (params.Hello, self._hello),
                "initialize": (params.Initialize, self._initialize),
            }
        )

    def offer(self, methods: Mapping[str, Method]) -> None:
        for name, method in methods.items():
            precondition = None if name in _FOR_ANY_CLIENT else self._require_fit
            self._handlers[name] = partial(call, method, precondition)

    @property
    def settings(self) -> Settings:
        hello = self.hello
        return (
            hello
            if hello.env
            else msgspec.structs.replace(hello, env=contract.minimal_environment())
        )

    def presenter(self) -> Presenter:
        return Presenter(self.peer, self.hello, self._files, self._is_mm)

    async def serve(self, close_sessions: Callable[[], Awaitable[object]]) -> None:
        """Answer requests until the client goes. `close_sessions` cancels its turns at once."""
        try:
            await self.peer.serve()
        finally:
            closed = close_sessions()
            await self.peer.close(_LAST_ANSWERS_SECONDS)
            await closed
            await close_sessions()  # those that were still opening
            self._handlers.clear()  # they lead back here, and would keep the sessions in memory

    def hang_up(self) -> None:
        self.peer.hang_up()
        self._reader.feed_eof()  # closing alone would wait for a client that has stopped reading

    def _require_fit(self) -> None:
        if self._stopping.is_set():
            raise MmError("the daemon is stopping; try again")
        if not self._serves:
            raise MmError("this daemon cannot run commands with this client's rights and limits")
        if self.hello.protocol != contract.PROTOCOL:
            raise MmError(
                f"this daemon is mm {contract.VERSION}, with protocol {contract.PROTOCOL}"
            )

    async def _hello(self, hello: params.Hello) -> Json:
        self.hello = hello
        stale = hello.build not in (None, _BUILD) or hello.protocol != contract.PROTOCOL
        # The commands of an mm inside a tree have the tree's rights, whatever its own are.
        process = None if is_in_a_tree(hello.env) else hello.process
        other_rights = process is not None and not process.is_confined_like_daemon
        too_limited = process is not None and not process.is_within_daemon_limits
        self._serves = not (other_rights or too_limited)
        stale |= too_limited and self._replaceable
        if stale and hello.stop_if_stale and not other_rights and self._is_idle(self):
            self._stopping.set()
        self.greeted = not self._stopping.is_set()
        return {
            "version": contract.VERSION,
            "pid": os.getpid(),
            "protocol": contract.PROTOCOL,
            "build": _BUILD,
            "serves": self._serves,
            "stopping": self._stopping.is_set(),
        }

    async def _initialize(self, request: params.Initialize) -> Json:
        self._files, self.greeted = request.client_capabilities.fs, True
        self._is_mm = bool(request.client_info and request.client_info.name == "mm")
        self.is_editor = not self._is_mm
        return replies.INITIALIZED
