"""One client: its greeting, and the ACP methods of the sessions that it drives."""

import asyncio
import os
from collections.abc import Callable, Mapping
from functools import partial

import msgspec

from mmclient import contract
from mmd.agent.client import Settings
from mmd.agent.opening import Opening
from mmd.agent.runtime import Runtime
from mmd.agent.seat import Seat
from mmd.config.values import Limits
from mmd.errors import MmError, UnknownSession
from mmd.jsonrpc import Handler, Peer
from mmd.messages import Json, join
from mmd.rpc import listing, params, removal, replies
from mmd.rpc.alias import FolderAlias
from mmd.rpc.content import prompt_text
from mmd.rpc.methods import Method, OfSession, failure, handler
from mmd.rpc.presenter import Presenter

MAX_SESSIONS = 1024
_LAST_ANSWERS_SECONDS = 2
"""How long a client that has stopped sending still gets the answers that it asked for."""

_BUILD = contract.build()


class Connection:
    def __init__(
        self,
        runtime: Runtime,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        stopping: asyncio.Event,
        is_idle: Callable[["Connection"], bool],
    ) -> None:
        self._runtime, self._stopping, self._is_idle = runtime, stopping, is_idle
        self.hello = params.Hello()
        self.greeted = False
        self._reader = reader
        self._is_mm = False
        self._files = params.FileCapabilities()
        self._seats: dict[str, Seat] = {}
        self._handlers: dict[str, Handler] = {}
        self.peer = Peer(reader, writer, self._handlers)
        self.offer(
            {
                "_mm/hello": (params.Hello, self._hello),
                "initialize": (params.Initialize, self._initialize),
                "session/new": (params.NewSession, self._new),
                "session/resume": (params.StoredSession, partial(self._resume, replay=False)),
                "session/load": (params.StoredSession, partial(self._resume, replay=True)),
                "session/list": (params.ListSessions, self._list),
                "session/prompt": (params.Prompt, self._prompt),
                "session/cancel": (OfSession, self._cancel),
                "session/close": (OfSession, self._close),
                "session/delete": (OfSession, self._delete),
                "_mm/ask": (params.Ask, self._ask),
                "_mm/latest": (params.InFolder, self._latest),
            }
        )

    def offer(self, methods: Mapping[str, Method]) -> None:
        for name, method in methods.items():
            # Whatever its version, a client can greet the daemon, look at it and stop it.
            always = name in ("_mm/hello", "_mm/status", "_mm/stop")
            self._handlers[name] = handler(method, (lambda: None) if always else self._require_fit)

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

    async def serve(self) -> None:
        try:
            await self.peer.serve()
        finally:
            for seat in self._seats.values():
                seat.leave()
            await self.peer.close(_LAST_ANSWERS_SECONDS)
            await asyncio.gather(*(seat.close() for seat in self._seats.values()))
            self._handlers.clear()  # they lead back here, and would keep the sessions in memory

    def hang_up(self) -> None:
        self.peer.hang_up()
        self._reader.feed_eof()  # closing alone would wait for a client that has stopped reading

    def _require_fit(self) -> None:
        if self._stopping.is_set():
            raise MmError("the daemon is stopping; try again")
        if self.hello.protocol != contract.PROTOCOL:
            raise MmError(
                f"this daemon is mm {contract.VERSION}, with protocol {contract.PROTOCOL}"
            )

    async def _hello(self, hello: params.Hello) -> Json:
        self.hello = hello
        stale = hello.build not in (None, _BUILD) or hello.protocol != contract.PROTOCOL
        if stale and hello.stop_if_stale and self._is_idle(self):
            self._stopping.set()
        self.greeted = not self._stopping.is_set()
        return {
            "version": contract.VERSION,
            "pid": os.getpid(),
            "protocol": contract.PROTOCOL,
            "build": _BUILD,
            "stopping": self._stopping.is_set(),
        }

    async def _initialize(self, request: params.Initialize) -> Json:
        self._files, self.greeted = request.client_capabilities.fs, True
        self._is_mm = bool(request.client_info and request.client_info.name == "mm")
        return replies.INITIALIZED

    async def _open(
        self, request: params.NewSession, stored_id: str | None
    ) -> tuple[Seat, Presenter]:
        if len(self._seats) >= MAX_SESSIONS:
            raise MmError(f"a connection can have {MAX_SESSIONS} open sessions; close some")
        presenter, servers = self.presenter(), [server.value() for server in request.mcp_servers]
        settings, depth = self.settings, request.extra("depth", int) or 0
        if request.extra("save", bool) is False:
            settings = msgspec.structs.replace(settings, save=False)
        opening = Opening(self._runtime, presenter, settings, request.cwd, servers, depth)
        try:
            seat = await opening.open(stored_id)
        except MmError as error:  # there will be no thread to show the notices in
            error.args = (join(str(error), *presenter.held_notices()),)
            raise
        self._seats[seat.session.id] = seat
        presenter.alias = FolderAlias(seat.session.place.cwd, request.cwd)
        return seat, presenter

    def _opened(self, seat: Seat, presenter: Presenter) -> Json:
        # The response goes out before this callback runs: a client must know a session's id first.
        asyncio.get_running_loop().call_soon(presenter.attach, seat.session)
        return {"_meta": {"mm": replies.describe(seat.session)}}

    async def _new(self, request: params.NewSession) -> Json:
        seat, presenter = await self._open(request, None)
        return {"sessionId": seat.session.id, **self._opened(seat, presenter)}

    async def _resume(self, request: params.StoredSession, replay: bool) -> Json:
        session_id = request.session_id
        if seat := self._seats.get(session_id):
            if replay:  # it would show the running calls as interrupted
                seat.require_idle()
            presenter = self.presenter()
        else:
            seat, presenter = await self._open(request, session_id)
        if replay:
            await presenter.replay(session_id, await self._runtime.archive.entries(session_id))
        return self._opened(seat, presenter)

    async def _list(self, request: params.ListSessions) -> Json:
        archive = self._runtime.archive
        return await listing.page(archive, request.cwd, self.hello.agent, request.cursor)

    async def _latest(self, request: params.InFolder) -> Json:
        return await listing.latest(self._runtime.archive, request.cwd, self.hello.agent)

    def _seat(self, session_id: str) -> Seat:
        if session_id not in self._seats:
            raise UnknownSession(f"session {session_id} is not open on this connection")
        return self._seats[session_id]

    async def _prompt(self, request: params.Prompt) -> Json:
        seat = self._seat(request.session_id)
        presenter = self.presenter().for_session(seat.session.id)
        read = partial(prompt_text, request.prompt, presenter)
        agent = seat.session.agent
        result = await seat.prompt(read, request.extra("limits", Limits))
        if seat.session.agent is not agent:
            presenter.advertise(seat.session.agent)
        summary = replies.summarise(seat, result)
        if result.answer.error and result.stop_reason not in (None, "cancelled"):
            presenter.spell_out(result.answer.error)
        presenter.list_hooks(summary["hooks"])
        if result.stop_reason is None:
            raise failure(summary["error"], summary)
        return {"stopReason": result.stop_reason, "_meta": {"mm": summary}}

    async def _ask(self, request: params.Ask) -> Json:
        seat = self._seat(request.session_id)
        result = await seat.ask(request.agent, request.prompt)
        summary = replies.summarise(seat, result)
        if result.stop_reason != "end_turn":
            raise failure(summary["error"], summary)
        return summary

    async def _cancel(self, request: OfSession) -> None:
        self._seat(request.session_id).cancel()

    async def _close(self, request: OfSession) -> None:
        seat = self._seat(request.session_id)
        del self._seats[request.session_id]
        await seat.close()

    async def _delete(self, request: OfSession) -> Json:
        """ACP has this succeed for a session that does not exist."""
        if request.session_id in self._seats:
            await self._close(request)
        return {
            "_meta": {"mm": {"removed": await removal.remove(self._runtime, request.session_id)}}
        }
