"""HTTP for every model, over kept connections that remember nothing of a session."""

import asyncio
import os
import socket
import ssl
import time
from collections.abc import AsyncIterator, Coroutine, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Any, Protocol, TypeVar

import msgspec

from mmclient import contract, platform
from mmd.cache import LruCache
from mmd.errors import MmError, ModelError
from mmd.messages import Json
from mmd.models import framing
from mmd.models.endpoint import STALL_VARIABLE, Endpoint
from mmd.models.failures import ServerFault, Unreachable, from_response


@contextmanager
def _without_default_certificates() -> Iterator[None]:
    before = os.environ.copy()
    os.environ["SSL_CERT_FILE"] = os.devnull
    try:
        yield
    finally:
        del os.environ["SSL_CERT_FILE"]
        os.environ.update(before)


# Half of aiohttp's import is two readings of the system's certificates, for default TLS contexts
# that are never used here: every request brings its session's own.
with _without_default_certificates():
    import aiohttp

MAX_RESPONSE_BYTES = 64 << 20
MAX_RESPONSE_PIECES = 5_000_000
"""Lines and JSON values, counted by punctuation. A tiny value grows thirtyfold when parsed."""
_UNCOUNTED_BYTES = 1 << 20
"""A reply this small does no harm, so an ordinary one is spared the count."""
CONNECT_SECONDS = 15
LOOKUP_SECONDS = 3
KEEP_SECONDS = 600
"""How long an idle connection is kept, which saves a later request the TLS handshake."""
PROBE_SECONDS = 15
"""How often the kernel probes an idle connection. That also keeps routers from forgetting it."""
UNACKNOWLEDGED_SECONDS = 8
SILENCE_SECONDS = 4
"""The least time that a kept connection gets to start a response: see `_Pool.patience`."""
_SLOW_BYTES_A_SECOND = 20_000
_READ_BUFFER_BYTES = 1 << 15
"""With its larger default, aiohttp restarts its parser for each small chunk that is read."""
_MAX_ERROR_BYTES = 1 << 16
_MAX_TLS_CONTEXTS = 16
_MAX_SERVERS = 64
_LINGER_SECONDS = 0.5
_DEAD_CONNECTION = (
    aiohttp.ServerDisconnectedError,
    aiohttp.ClientOSError,
    ConnectionError,
    TimeoutError,
)
_NO_CONNECTION = (
    aiohttp.ClientConnectorError,
    aiohttp.ConnectionTimeoutError,
    aiohttp.ClientHttpProxyError,
    aiohttp.InvalidURL,
    UnicodeError,
)
_HEADERS = {"Content-Type": "application/json", "User-Agent": f"mm/{contract.VERSION}"}

T = TypeVar("T")


class Reader(Protocol):
    def read(self, documents: list[bytes]) -> bool:
        """Take the documents of one network read, and return whether the stream has ended."""


def _watched_socket(address: aiohttp.AddrInfoType) -> socket.socket:
    family, kind, protocol, _, _ = address
    connection = socket.socket(family, kind, protocol)
    platform.watch_connection(connection, PROBE_SECONDS, UNACKNOWLEDGED_SECONDS)
    return connection


class _Pool:
    """The connections to one server."""

    def __init__(self, endpoint: Endpoint, slowest: float | None = None) -> None:
        connector: aiohttp.BaseConnector
        if endpoint.socket:
            connector = aiohttp.UnixConnector(endpoint.socket)
        else:
            connector = aiohttp.TCPConnector(
                limit=0, keepalive_timeout=KEEP_SECONDS, socket_factory=_watched_socket
            )
        self.session = aiohttp.ClientSession(
            connector=connector,
            cookie_jar=aiohttp.DummyCookieJar(),
            headers=_HEADERS,
            read_bufsize=_READ_BUFFER_BYTES,
            timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS),
        )
        self.slowest = slowest
        """The longest that the server has taken to start a reply, in seconds."""
        self.last_used = float("-inf")
        self._requests = 0
        self._idle = asyncio.Event()
        self._idle.set()

    def patience(self, endpoint: Endpoint, body: bytes) -> float | None:
        """Return how long to wait for a response before taking the connection for dead.

        A proxy on the way can acknowledge data that it never delivers, so the kernel sees nothing
        wrong. Only a silence far longer than any before counts, since the request is then sent
        twice. A server without TLS is nearby, and may be loading its model.
        """
        if self.slowest is None or not endpoint.is_secure:
            return None
        return SILENCE_SECONDS + 4 * self.slowest + len(body) / _SLOW_BYTES_A_SECOND

    def acquire(self) -> None:
        self._requests += 1
        self._idle.clear()

    def release(self) -> None:
        self.last_used = time.monotonic()
        self._requests -= 1
        if not self._requests:
            self._idle.set()

    async def close_when_idle(self) -> None:
        try:
            await self._idle.wait()
        finally:
            await self.session.close()


class Http:
    def __init__(self) -> None:
        self._pools: LruCache[str, _Pool] = LruCache(_MAX_SERVERS)
        self._contexts: LruCache[object, ssl.SSLContext] = LruCache(_MAX_TLS_CONTEXTS)
        self._tasks: set[asyncio.Task[None]] = set()

    async def stream(self, endpoint: Endpoint, path: str, body: bytes, reader: Reader) -> None:
        """Post a request, and hand its response to `reader` as it comes. Raise `ServerFault`."""
        now = asyncio.get_running_loop().time
        try:
            async with (
                asyncio.timeout(endpoint.stall_seconds) as stall,
                self._request("POST", endpoint, path, body) as response,
            ):
                frames = None
                async for packet in _packets(response):
                    frames = frames or framing.choose(response.content_type, packet)
                    if documents := frames.feed(packet):  # keep-alive comments are not progress
                        # A connection can be used again only if its response is read to the end.
                        wait = _LINGER_SECONDS if reader.read(documents) else endpoint.stall_seconds
                        stall.reschedule(now() + wait)
                with suppress(msgspec.DecodeError):  # cut short, which the reader can tell
                    reader.read(frames.finish() if frames else [])
        except TimeoutError:
            silence = f"sent nothing for {endpoint.stall_seconds:g} s ({STALL_VARIABLE})"
            raise ServerFault(silence, retryable=True) from None

    async def look_up(
        self, endpoint: Endpoint, path: str, shape: type[T], question: Json | None = None
    ) -> T | None:
        """Return what a server tells of itself, or None if it doesn't."""
        method = "POST" if question else "GET"
        body = msgspec.json.encode(question) if question else b""
        with suppress(MmError, TimeoutError, ValueError, RecursionError):
            async with (
                asyncio.timeout(LOOKUP_SECONDS),
                self._request(method, endpoint, path, body) as response,
            ):
                answer = b"".join([packet async for packet in _packets(response)])
            return msgspec.json.decode(answer, type=shape)
        return None

    def connect_ahead(self, endpoint: Endpoint) -> None:
        """Make sure in the background of a live TLS connection. No key or header is sent."""
        if endpoint.is_secure:
            pool = self._pool(endpoint)
            if time.monotonic() - pool.last_used > PROBE_SECONDS:
                pool.last_used = time.monotonic()
                self._start(self._probe(msgspec.structs.replace(endpoint, headers={}, query="")))

    async def close(self) -> None:
        for pool in self._pools.values():
            await pool.session.close()
        await asyncio.sleep(0)  # a task that is cancelled before it starts would close nothing
        for task in self._tasks:
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)

    async def _probe(self, endpoint: Endpoint) -> None:
        with suppress(MmError, TimeoutError):
            async with asyncio.timeout(CONNECT_SECONDS), self._request("HEAD", endpoint, "/", b""):
                pass

    def _start(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    def _pool(self, endpoint: Endpoint, dead: _Pool | None = None) -> _Pool:
        """Return the server's pool: a new one if it was `dead`, whose other connections may be."""
        pool = self._pools.get(endpoint.url)
        if pool is None or pool is dead:
            retired = [pool] if pool else []
            pool = _Pool(endpoint, pool.slowest if pool else None)
            for old in retired + self._pools.put(endpoint.url, pool):
                self._start(old.close_when_idle())
        return pool

    @asynccontextmanager
    async def _request(
        self, method: str, endpoint: Endpoint, path: str, body: bytes
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """Yield a 200 response. A request that meets a dead connection gets a new one."""
        pool = _Pool(endpoint) if endpoint.socket else self._pool(endpoint)
        pool.acquire()
        response = None
        try:
            if not endpoint.socket:
                # llama.cpp closes connections that it offered to keep, and any server may.
                with suppress(*_DEAD_CONNECTION):
                    async with asyncio.timeout(pool.patience(endpoint, body)):
                        response = await self._send(pool, method, endpoint, path, body)
                if response is None:
                    pool.release()
                    pool = self._pool(endpoint, dead=pool)
                    pool.acquire()
            response = response or await self._send(pool, method, endpoint, path, body)
            await _check(response)
            yield response
        except aiohttp.ClientError as error:
            cause = "" if isinstance(error, aiohttp.ClientPayloadError) else _cause(error)
            raise ServerFault("broke off its reply", cause, retryable=True) from None
        finally:
            if response:
                response.release()
            pool.release()
            if endpoint.socket:
                await pool.session.close()

    async def _send(
        self, pool: _Pool, method: str, endpoint: Endpoint, path: str, body: bytes
    ) -> aiohttp.ClientResponse:
        began = time.monotonic()
        try:
            response = await pool.session.request(
                method,
                f"{endpoint.url}{path}{endpoint.query}",
                data=body or None,
                headers=endpoint.headers,
                proxy=endpoint.proxy,
                ssl=await self._tls(*endpoint.certificates) if endpoint.is_secure else True,
                allow_redirects=False,  # a redirect could take the key and the prompt anywhere
            )
        except _NO_CONNECTION as error:
            retryable = bool(endpoint.socket)  # mm's own server is started again
            raise Unreachable("cannot be reached", _cause(error), retryable=retryable) from None
        if body and response.ok:
            pool.slowest = max(pool.slowest or 0, time.monotonic() - began)
        return response

    async def _tls(self, file: str | None, folder: str | None) -> ssl.SSLContext:
        try:
            key = (file, folder, file and os.stat(file).st_mtime_ns)
            if context := self._contexts.get(key):
                return context
            made = await asyncio.to_thread(ssl.create_default_context, cafile=file, capath=folder)
        except OSError as error:
            raise ModelError(f"cannot load SSL_CERT_FILE ({file}): {error.strerror}") from None
        # Connections are shared only under one context, and another request may have made one.
        context = self._contexts.get(key) or made
        self._contexts.put(key, context)
        return context


async def _check(response: aiohttp.ClientResponse) -> None:
    if response.status == 200 and response.content_type != "text/html":
        return
    body = b""
    with suppress(aiohttp.ClientError):
        while more := await response.content.read(_MAX_ERROR_BYTES - len(body)):
            body += more
    text = body.decode(errors="replace")
    if response.status == 200:
        raise ServerFault("answered with a web page", text)
    raise from_response(response.status, text, response.headers)


async def _packets(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    size = pieces = 0
    while packet := await response.content.readany():
        if (size := size + len(packet)) > MAX_RESPONSE_BYTES:
            raise ServerFault(f"sent more than {MAX_RESPONSE_BYTES >> 20} MiB for one reply")
        if size > _UNCOUNTED_BYTES:
            pieces += len(packet) - len(packet.translate(None, b"[{,\r\n"))
        if pieces > MAX_RESPONSE_PIECES:
            raise ServerFault(f"sent more than {MAX_RESPONSE_PIECES:,} lines and values")
        yield packet


def _cause(error: Exception) -> str:
    """Describe an error without its own text, which may hold a URL with credentials."""
    match error:
        case aiohttp.ClientConnectorCertificateError():
            return f"{error.certificate_error}; SSL_CERT_FILE names the authorities to trust"
        case aiohttp.ClientConnectorDNSError() | aiohttp.ClientSSLError():
            return error.strerror or "no secure connection"
        case aiohttp.ClientHttpProxyError():
            return f"the proxy answered HTTP {error.status}"
        case aiohttp.ClientResponseError():
            return "the response is not valid HTTP"
        case aiohttp.ConnectionTimeoutError():
            return f"no connection within {CONNECT_SECONDS} s"
        case aiohttp.InvalidURL() | UnicodeError():
            return "the address is not valid"
        case OSError(errno=int(number)):
            return os.strerror(number)
    return "the connection was closed"
