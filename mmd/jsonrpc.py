"""JSON-RPC 2.0, one message a line, in both directions."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from typing import Any, Literal

import msgspec
import structlog
from msgspec import UNSET, Struct, UnsetType

from mmclient.contract import MAX_MESSAGE_BYTES
from mmd.surrogates import mend_surrogates

PARSE_ERROR = -32700
INVALID_REQUEST = -32600
METHOD_NOT_FOUND = -32601
INVALID_PARAMS = -32602
INTERNAL_ERROR = -32603

MAX_REQUESTS_AT_ONCE = 1024
MAX_UNREAD_BYTES = 2 * MAX_MESSAGE_BYTES
LAST_READ_SECONDS = 10
"""How long the other end has, after the hang-up, to read what was sent."""

Handler = Callable[[Any], Awaitable[object]]
"""Takes a message's `params`. A `msgspec.ValidationError` from it means they were invalid."""

_LINES_AT_ONCE = 64
"""A burst is handled together, which shares commits and writes. Then others get their turn."""
_TOO_MANY = f"more than {MAX_REQUESTS_AT_ONCE} requests at once"
_log = structlog.get_logger()


class RpcError(Exception):
    def __init__(self, code: int, message: str, data: object = None) -> None:
        super().__init__(message)
        self.code, self.data = code, data


class Disconnected(Exception):
    """The other end went away, or broke the protocol beyond repair."""


class _Request(Struct):
    jsonrpc: Literal["2.0"]
    method: str
    params: dict[str, Any] | list[Any] | None = None
    id: str | int | float | UnsetType | None = UNSET
    """A notification has none."""


def _failure(request_id: object, error: RpcError) -> dict[str, object]:
    body: dict[str, object] = {"code": error.code, "message": str(error)}
    if error.data is not None:
        body["data"] = error.data
    return {"jsonrpc": "2.0", "id": request_id, "error": body}


def _id_of(message: object) -> object:
    found = message.get("id") if isinstance(message, dict) else None
    return found if type(found) in (str, int, float) else None


def _is_response(message: object) -> bool:
    return (
        isinstance(message, dict)
        and "method" not in message
        and ("result" in message or "error" in message)
    )


class Peer:
    """One end of a connection. The reader's line limit must be `MAX_MESSAGE_BYTES`."""

    def __init__(
        self,
        reader: asyncio.StreamReader,
        writer: asyncio.StreamWriter,
        handlers: Mapping[str, Handler],
        on_noise: Callable[[bytes], None] | None = None,
    ) -> None:
        """A line that is not JSON goes to `on_noise`, or else is answered with a parse error."""
        self._reader, self._writer = reader, writer
        self._handlers, self._on_noise = handlers, on_noise
        self._ids = itertools.count(1)
        self._awaited: dict[int, asyncio.Future[Any]] = {}
        self._tasks: set[asyncio.Task[None]] = set()
        self._requests_at_work = 0
        self._listening = True
        self._loop = asyncio.get_running_loop()
        self._unsent: list[bytes] = []

    async def serve(self) -> None:
        """Handle messages until the other end stops sending."""
        try:
            lines = 0
            while line := await self._reader.readline():
                if not line.isspace():
                    self._receive(line)
                lines += 1
                if lines % _LINES_AT_ONCE == 0:
                    await asyncio.sleep(0)
            await asyncio.sleep(0)  # the last requests start before the connection ends
        except ValueError:
            too_long = f"a message is over the limit of {MAX_MESSAGE_BYTES >> 20} MiB"
            self._send(_failure(None, RpcError(INVALID_REQUEST, too_long)))
        except OSError:
            pass
        finally:
            self._listening = False
            for reply in self._awaited.values():
                if not reply.done():
                    reply.set_exception(Disconnected())

    async def close(self, grace_seconds: float = 0) -> None:
        """Give the requests at work time to answer, cancel the rest, and hang up."""
        if self._tasks and grace_seconds:
            await asyncio.wait(self._tasks, timeout=grace_seconds)
        self.cancel_requests()
        if self._tasks:
            await asyncio.wait(self._tasks)
        self.hang_up()

    def hang_up(self) -> None:
        self._flush()
        transport = self._writer.transport
        if transport.get_write_buffer_size():
            self._loop.call_later(LAST_READ_SECONDS, transport.abort)
        self._writer.close()

    def cancel_requests(self) -> None:
        """Stop work on all that the other end has asked for."""
        for task in self._tasks:
            task.cancel()

    async def request(self, method: str, params: object, *, withdraw: bool = False) -> Any:
        """Call the other end. Raises `RpcError` or `Disconnected`.

        With `withdraw`, the other end is told if the call is cancelled, in ACP's way.
        """
        if not self._listening:
            raise Disconnected
        request_id = next(self._ids)
        reply = self._awaited[request_id] = self._loop.create_future()
        try:
            self._send({"jsonrpc": "2.0", "id": request_id, "method": method, "params": params})
            return await reply
        except asyncio.CancelledError:
            if withdraw and reply.cancelled():
                self.notify("$/cancel_request", {"requestId": request_id})
            raise
        finally:
            del self._awaited[request_id]

    def notify(self, method: str, params: object) -> None:
        self._send({"jsonrpc": "2.0", "method": method, "params": params})

    async def drain(self) -> None:
        """Wait until the other end has caught up with what was sent."""
        self._flush()
        with suppress(OSError):
            await self._writer.drain()

    def _send(self, message: object) -> None:
        """What one pass of the event loop has to say goes out in one write."""
        line = msgspec.json.encode(message)
        if not self._unsent:
            self._loop.call_soon(self._flush)
        self._unsent += (line, b"\n")

    def _flush(self) -> None:
        lines, self._unsent = self._unsent, []
        transport = self._writer.transport
        if not lines or transport.is_closing():
            return
        if transport.get_write_buffer_size() > MAX_UNREAD_BYTES:
            _log.warning("dropped a peer that stopped reading")
            transport.abort()
        else:
            transport.write(b"".join(lines))

    def _receive(self, line: bytes) -> None:
        try:
            message = _decode(line)
        except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
            if self._on_noise:
                self._on_noise(line)
            else:
                self._send(_failure(None, RpcError(PARSE_ERROR, "Parse error")))
            return
        if _is_response(message):
            self._resolve(message)
        else:
            task = self._loop.create_task(self._reply(message))
            self._tasks.add(task)
            task.add_done_callback(self._tasks.discard)

    def _resolve(self, response: dict[str, Any]) -> None:
        request_id = response.get("id")
        reply = self._awaited.get(request_id) if type(request_id) is int else None
        if reply is None or reply.done():
            return
        if isinstance(error := response.get("error"), dict):
            code, message = error.get("code", INTERNAL_ERROR), str(error.get("message"))
            reply.set_exception(RpcError(code, message, error.get("data")))
        else:
            reply.set_result(response.get("result"))

    async def _reply(self, message: object) -> None:
        reply: object
        if not (isinstance(message, list) and message):
            reply = await self._answer(message)
        elif len(message) > MAX_REQUESTS_AT_ONCE:
            reply = _failure(None, RpcError(INVALID_REQUEST, _TOO_MANY))
        else:
            reply = list(filter(None, await asyncio.gather(*map(self._answer, message))))
        try:
            if reply:
                self._send(reply)
        except UnicodeEncodeError:
            not_text = "the reply holds a file name that is not UTF-8"
            self._send(_failure(_id_of(message), RpcError(INTERNAL_ERROR, not_text)))

    async def _answer(self, message: Any) -> dict[str, object] | None:
        if _is_response(message):
            self._resolve(message)
            return None
        try:
            request = msgspec.convert(message, _Request)
        except msgspec.ValidationError:
            return _failure(_id_of(message), RpcError(INVALID_REQUEST, "Invalid Request"))
        try:
            result = await self._call(request.method, request.params or {})
            reply = {"jsonrpc": "2.0", "id": request.id, "result": result}
        except RpcError as error:
            reply = _failure(request.id, error)
        return None if request.id is UNSET else reply

    async def _call(self, method: str, params: object) -> object:
        if method not in self._handlers:
            raise RpcError(METHOD_NOT_FOUND, "Method not found")
        if self._requests_at_work >= MAX_REQUESTS_AT_ONCE:
            raise RpcError(INTERNAL_ERROR, _TOO_MANY)
        self._requests_at_work += 1
        try:
            return await self._handlers[method](params)
        except RpcError:
            raise
        except msgspec.ValidationError as error:
            raise RpcError(INVALID_PARAMS, f"Invalid params: {error}") from error
        except Exception as error:
            _log.exception("a request failed", method=method)
            raise RpcError(INTERNAL_ERROR, "internal error; see `mmctl logs`") from error
        finally:
            self._requests_at_work -= 1


def _decode(line: bytes) -> Any:
    try:
        return msgspec.json.decode(line)
    except msgspec.DecodeError:
        return msgspec.json.decode(mend_surrogates(line.decode(), "?"))
