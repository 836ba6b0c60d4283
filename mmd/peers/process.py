"""One running ACP agent, which serves one relay at a time."""

import asyncio
from contextlib import suppress
from typing import Any

from msgspec import Struct, ValidationError

from mmclient import contract
from mmd.errors import ProcessError
from mmd.jsonrpc import Disconnected, Peer, RpcError
from mmd.messages import Json
from mmd.peers import wire
from mmd.processes import ProcessEnv, Scope, Tail, describe_exit
from mmd.sandbox import Sandbox

_AUTH_REQUIRED = -32000
_GRACE_SECONDS = 0.4
"""For a cancelled turn to end, a conversation to close, or a dying process to exit."""

MemoryKey = tuple[str, str]
"""A session and its callee. An agent's own ids won't do: two processes may give out the same."""


class Launch(Struct, frozen=True):
    command: str
    env: ProcessEnv
    cwd: str
    """Where the agent is told to work, which may be on another machine."""
    sandbox: Sandbox | None = None
    """The sandbox that it runs in, if any."""


class AgentProcess:
    def __init__(self, launch: Launch, token: str) -> None:
        self.launch = launch
        self.token = token
        self.kept: dict[MemoryKey, str] = {}
        """The remembered conversations that it has open."""
        self.unclosed = 0
        """How many conversations it has opened and not closed."""
        self.modes: wire.Modes | None = None
        """The modes that the latest `open` was told of. None if its conversation was still open."""
        self.capabilities = wire.Capabilities()
        self._scope = Scope()
        self._stderr = Tail()
        self._peer: Peer | None = None
        self._turn: tuple[str, wire.Listener] | None = None
        self._greeted = self._broken = self._noisy = False

    @property
    def usable(self) -> bool:
        return self._greeted and not (self._broken or self._serving.done())

    @property
    def can_reopen(self) -> bool:
        return self.capabilities.reopening_method is not None

    async def open(
        self, memory_key: MemoryKey | None, earlier: str | None, meta: Json
    ) -> tuple[str, bool]:
        """Return a conversation, and whether it is new. It is `earlier` if the agent has that."""
        self._stderr = Tail()  # what it wrote before is another relay's
        self.modes = None
        if memory_key and earlier and self.kept.get(memory_key) == earlier:
            return earlier, False
        try:
            if not self._greeted:
                await self._start()
            conversation, is_new = await self._open(earlier, meta)
        except BaseException:
            self._broken |= not self.kept  # a fresh start costs nothing, and may be the cure
            raise
        self.unclosed += 1
        if memory_key:
            self.kept[memory_key] = conversation
        return conversation, is_new

    async def prompt(
        self, conversation: str, text: str, meta: Json, listener: wire.Listener
    ) -> None:
        params = {"sessionId": conversation, "prompt": [{"type": "text", "text": text}]}
        assert self._peer
        self._turn = conversation, listener
        turn = asyncio.create_task(self._take_turn(params | {"_meta": meta}, listener))
        try:
            await asyncio.shield(turn)
        except asyncio.CancelledError:
            self._turn = None
            self._peer.notify("session/cancel", {"sessionId": conversation})
            self._peer.cancel_requests()
            try:
                with suppress(TimeoutError, ProcessError):
                    await asyncio.wait_for(turn, _GRACE_SECONDS)
            finally:
                self._broken |= turn.cancelled() or not turn.done()
            raise
        finally:
            self._turn = None
            self._peer.cancel_requests()

    async def set_mode(self, conversation: str, mode: str) -> None:
        try:
            await self._request("session/set_mode", {"sessionId": conversation, "modeId": mode})
        except ProcessError as error:
            raise self.give_up(f"could not be put in its mode {mode}: {error}") from None

    async def close(self, conversation: str) -> None:
        if self.usable and self.capabilities.can_close:
            with suppress(TimeoutError, ProcessError):
                async with asyncio.timeout(_GRACE_SECONDS):
                    await self._request("session/close", {"sessionId": conversation})
                self.unclosed -= 1

    async def set_aside(self, memory_key: MemoryKey) -> None:
        """Close a remembered conversation, if it can be opened again."""
        if self.can_reopen and self.capabilities.can_close:
            await self.close(self.kept.pop(memory_key))

    def give_up(self, cause: str) -> ProcessError:
        """Return the error for a process that will serve no other relay."""
        self._broken = True
        return ProcessError(cause, str(self._stderr))

    async def stop(self) -> None:
        self._broken = True
        try:
            if self._peer:
                self._serving.cancel()
                await self._peer.close()
                await self._child.stop()
                await self._watching
        finally:
            self._scope.close()

    async def _start(self) -> None:
        if self.launch.sandbox:
            self._scope = await self.launch.sandbox.scope()
        self._child, reader, writer = await self._scope.converse(
            ("/bin/sh", "-c", self.launch.command),
            self.launch.env.with_env({contract.TOKEN_VARIABLE: self.token}),
            stderr=lambda chunk: self._stderr(chunk),
            line_limit=contract.MAX_MESSAGE_BYTES,
        )
        handlers = {"session/update": self._update, "session/request_permission": self._permit}
        self._peer = Peer(reader, writer, handlers, on_noise=self._noise)
        self._serving = asyncio.create_task(self._peer.serve())
        self._watching = asyncio.create_task(self._watch())
        reply = await self._request("initialize", wire.GREETING)
        if reply.get("protocolVersion") != contract.ACP_VERSION:
            raise self.give_up(f"does not speak version {contract.ACP_VERSION} of ACP")
        self.capabilities = wire.read_capabilities(reply)
        self._greeted = True

    async def _watch(self) -> None:
        """When it exits, kill its background jobs, which could hold its output open."""
        await self._child.wait()
        self._child.kill()

    async def _open(self, earlier: str | None, meta: Json) -> tuple[str, bool]:
        params = {"cwd": self.launch.cwd, "mcpServers": [], "_meta": meta}
        if earlier and (method := self.capabilities.reopening_method):
            try:
                opened = await self._request(method, params | {"sessionId": earlier})
                self.modes = wire.read_modes(opened)
                return earlier, False
            except ProcessError:
                if not self.usable:
                    raise
        opened = await self._request("session/new", params)
        conversation = opened.get("sessionId")
        self.modes = wire.read_modes(opened)
        if not isinstance(conversation, str):
            raise self.give_up("opened no session")
        return conversation, True

    async def _take_turn(self, params: Json, listener: wire.Listener) -> None:
        try:
            listener.on_end(wire.read_ending(await self._request("session/prompt", params)))
        except ValidationError as error:
            raise self.give_up(f"ended its turn in a way that is not ACP: {error}") from None
        except ProcessError as error:
            if isinstance(error.__cause__, RpcError):
                with suppress(ValidationError):
                    listener.on_end(wire.read_failed_ending(error.__cause__))
            raise

    async def _request(self, method: str, params: Json) -> Json:
        assert self._peer
        try:
            return wire.as_object(await self._peer.request(method, params))
        except RpcError as error:
            cause = wire.describe_error(error)
            if error.code == _AUTH_REQUIRED:
                raise self.give_up(f"needs a login ({cause}); run it by hand first") from None
            raise ProcessError(cause, str(self._stderr)) from error
        except Disconnected:
            if self._noisy:
                raise self.give_up("printed something on stdout that is not ACP") from None
            cause = f"closed its output, or sent a line over {contract.MAX_MESSAGE_BYTES >> 20} MiB"
            with suppress(TimeoutError):
                cause = describe_exit(await asyncio.wait_for(self._child.wait(), _GRACE_SECONDS))
            raise self.give_up(cause) from None

    def _noise(self, line: bytes) -> None:
        self._stderr(line)
        self._noisy = True
        self._serving.cancel()

    def _listener(self, params: Any) -> wire.Listener | None:
        if self._turn and wire.as_object(params).get("sessionId") == self._turn[0]:
            return self._turn[1]
        return None

    async def _update(self, params: Any) -> None:
        if listener := self._listener(params):
            wire.deliver(wire.as_object(params.get("update")), listener)

    async def _permit(self, params: Any) -> Json:
        if listener := self._listener(params):
            with suppress(asyncio.CancelledError):  # ACP wants an answer even then
                if answer := await wire.answer_permission(params, listener):
                    return answer
        return {"outcome": {"outcome": "cancelled"}}
