"""One running ACP agent, which serves one relay at a time."""

import asyncio
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from msgspec import Struct, ValidationError

from mmctl import contract
from mmd.errors import ProcessError
from mmd.jsonrpc import Disconnected, Peer, RpcError
from mmd.messages import Json
from mmd.peers.wire import Ending, Listener, answer_permission, deliver, read_ending
from mmd.processes import Place, Scope, Tail, describe_exit

_AUTH_REQUIRED = -32000
_GRACE_SECONDS = 0.4
"""For a cancelled turn to end, a conversation to close, or a dying process to exit."""


class Launch(Struct, frozen=True):
    command: str
    place: Place


class AgentProcess:
    def __init__(self, launch: Launch, token: str) -> None:
        self.launch, self.token = launch, token
        self.conversations: set[str] = set()
        """Those that it has open."""
        self._scope, self._stderr = Scope(), Tail()
        self._peer: Peer | None = None
        self._capabilities: Mapping[str, Any] = {}
        self._turn: tuple[str, Listener] | None = None
        self._stopped = self._noisy = False
        self._greeted = False

    @property
    def usable(self) -> bool:
        return self._greeted and not (self._stopped or self._serving.done())

    async def start(self) -> None:
        place = self.launch.place.with_env({contract.TOKEN_VARIABLE: self.token})
        self._child, reader, writer = await self._scope.converse(
            ("/bin/sh", "-c", self.launch.command),
            place,
            stderr=self._stderr,
            line_limit=contract.MAX_MESSAGE_BYTES,
        )
        handlers = {"session/update": self._update, "session/request_permission": self._permit}
        self._peer = Peer(reader, writer, handlers, on_noise=self._noise)
        self._serving = asyncio.create_task(self._peer.serve())
        greeting = {
            "protocolVersion": contract.ACP_VERSION,
            "clientCapabilities": {
                "fs": {"readTextFile": False, "writeTextFile": False},
                "terminal": False,
            },
            "clientInfo": {"name": "mm", "version": contract.VERSION},
        }
        reply = await self._request("initialize", greeting)
        if reply.get("protocolVersion") != contract.ACP_VERSION:
            raise self.failure(f"does not speak version {contract.ACP_VERSION} of ACP")
        self._capabilities = _object(reply.get("agentCapabilities"))
        self._greeted = True

    def failure(self, cause: str) -> ProcessError:
        return ProcessError(cause, str(self._stderr))

    def _offers(self, capability: str) -> bool:
        return _object(self._capabilities.get("sessionCapabilities")).get(capability) is not None

    @property
    def _reopening_method(self) -> str | None:
        if self._offers("resume"):
            return "session/resume"
        return "session/load" if self._capabilities.get("loadSession") else None

    async def open(self, earlier: str | None, meta: Json) -> str:
        """The `earlier` conversation if the agent still has it, else a new one."""
        if earlier and earlier in self.conversations:
            return earlier
        params = {"cwd": self.launch.place.cwd, "mcpServers": [], "_meta": meta}
        conversation = None
        if earlier and (method := self._reopening_method):
            with suppress(ProcessError):
                await self._request(method, params | {"sessionId": earlier})
                conversation = earlier
        conversation = conversation or (await self._request("session/new", params)).get("sessionId")
        if not isinstance(conversation, str):
            raise self.failure("opened no session")
        self.conversations.add(conversation)
        return conversation

    async def prompt(self, conversation: str, text: str, meta: Json, listener: Listener) -> Ending:
        assert self._peer
        params = {"sessionId": conversation, "prompt": [{"type": "text", "text": text}]}
        self._turn = conversation, listener
        turn = asyncio.create_task(self._request("session/prompt", params | {"_meta": meta}))
        try:
            return read_ending(await asyncio.shield(turn))
        except ValidationError as error:
            raise self.failure(f"ended its turn in a way that is not ACP: {error}") from None
        except asyncio.CancelledError:
            self._turn = None
            self._peer.notify("session/cancel", {"sessionId": conversation})
            self._peer.cancel_requests()
            stopped = False
            try:
                with suppress(TimeoutError, ProcessError):
                    await asyncio.wait_for(turn, _GRACE_SECONDS)
                    stopped = True
            finally:
                self._stopped |= not stopped
            raise
        finally:
            self._turn = None
            self._peer.cancel_requests()

    async def close(self, conversation: str) -> None:
        if self.usable and self._offers("close"):
            self.conversations.discard(conversation)
            with suppress(TimeoutError, ProcessError):
                async with asyncio.timeout(_GRACE_SECONDS):
                    await self._request("session/close", {"sessionId": conversation})

    async def set_aside(self, conversation: str) -> None:
        """Close a conversation if it can be opened again."""
        if self._reopening_method:
            await self.close(conversation)

    async def stop(self) -> None:
        self._stopped = True
        try:
            if self._peer:
                self._serving.cancel()
                await self._peer.close()
                await self._child.stop()
        finally:
            self._scope.close()

    async def _request(self, method: str, params: Json) -> Json:
        assert self._peer
        try:
            return _object(await self._peer.request(method, params))
        except RpcError as error:
            if error.code == _AUTH_REQUIRED:
                raise self.failure(f"needs a login ({error}); run it by hand first") from None
            raise self.failure(str(error)[:500]) from None
        except Disconnected:
            if self._noisy:
                raise self.failure("printed something on stdout that is not ACP") from None
            cause = "closed its output"
            with suppress(TimeoutError):
                cause = describe_exit(await asyncio.wait_for(self._child.wait(), _GRACE_SECONDS))
            raise self.failure(cause) from None

    def _noise(self, line: bytes) -> None:
        self._stderr(line)
        self._noisy = True
        self._serving.cancel()

    def _listener(self, params: Any) -> Listener | None:
        if self._turn and _object(params).get("sessionId") == self._turn[0]:
            return self._turn[1]
        return None

    async def _update(self, params: Any) -> None:
        if listener := self._listener(params):
            deliver(_object(params.get("update")), listener)

    async def _permit(self, params: Any) -> Json:
        if listener := self._listener(params):
            with suppress(asyncio.CancelledError):  # ACP wants an answer even then
                if answer := await answer_permission(params, listener):
                    return answer
        return {"outcome": {"outcome": "cancelled"}}


def _object(value: object) -> Json:
    return value if isinstance(value, dict) else {}
