"""HTTP for every model, over connections that stay warm and remember nothing of a session."""

import asyncio
import os
import ssl
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from typing import Protocol, TypeVar

import msgspec

from mmclient import contract
from mmd.errors import MmError
from mmd.models import framing
from mmd.models.endpoint import STALL_VARIABLE, Endpoint
from mmd.models.failures import ServerFault, Unreachable, refusal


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
"""Lines and JSON values, by their punctuation. Parsed, a tiny one takes thirty times its bytes."""
CONNECT_SECONDS = 15
LOOKUP_SECONDS = 3
_MAX_ERROR_BYTES = 1 << 16
_MAX_TLS_CONTEXTS = 16
_LINGER_SECONDS = 0.5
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
        """Take the documents of one network read. True once the server has said that it is done."""


def _session(connector: aiohttp.BaseConnector) -> aiohttp.ClientSession:
    return aiohttp.ClientSession(
        connector=connector,
        cookie_jar=aiohttp.DummyCookieJar(),
        headers=_HEADERS,
        timeout=aiohttp.ClientTimeout(total=None, connect=CONNECT_SECONDS),
    )


class Http:
    def __init__(self) -> None:
        self._warm: aiohttp.ClientSession | None = None
        self._contexts: dict[object, ssl.SSLContext] = {}

    async def stream(self, endpoint: Endpoint, path: str, body: bytes, reader: Reader) -> None:
        """Post, and hand the response to `reader` as it comes. Raises `ServerFault`."""
        now = asyncio.get_running_loop().time
        try:
            async with (
                asyncio.timeout(endpoint.stall_seconds) as stall,
                self._request(endpoint, path, body) as response,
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
            raise ServerFault(silence, passing=True) from None

    async def look_up(self, endpoint: Endpoint, path: str, shape: type[T]) -> T | None:
        """What a server tells of itself, if it does."""
        with suppress(MmError, TimeoutError, ValueError, RecursionError):
            async with asyncio.timeout(LOOKUP_SECONDS), self._request(endpoint, path) as response:
                body = b"".join([packet async for packet in _packets(response)])
            return msgspec.json.decode(body, type=shape)
        return None

    async def close(self) -> None:
        if self._warm:
            await self._warm.close()

    @asynccontextmanager
    async def _request(
        self, endpoint: Endpoint, path: str, body: bytes | None = None
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        """A 200 response."""
        fresh = response = None
        try:
            if not endpoint.socket:
                self._warm = self._warm or _session(aiohttp.TCPConnector(limit=0))
                # llama.cpp closes connections that it offered to keep, and any server may.
                with suppress(
                    aiohttp.ServerDisconnectedError, aiohttp.ClientOSError, ConnectionError
                ):
                    response = await self._send(self._warm, endpoint, path, body)
            if response is None:
                unix = endpoint.socket
                fresh = _session(aiohttp.UnixConnector(unix) if unix else aiohttp.TCPConnector())
                response = await self._send(fresh, endpoint, path, body)
            await _check(response)
            yield response
        except aiohttp.ClientError as error:
            cause = "" if isinstance(error, aiohttp.ClientPayloadError) else _cause(error)
            raise ServerFault("broke off its reply", cause, passing=True) from None
        finally:
            if response:
                response.release()
            if fresh:
                await fresh.close()

    async def _send(
        self, session: aiohttp.ClientSession, endpoint: Endpoint, path: str, body: bytes | None
    ) -> aiohttp.ClientResponse:
        secure = any((url or "").startswith("https:") for url in (endpoint.url, endpoint.proxy))
        try:
            return await session.request(
                "POST" if body else "GET",
                f"{endpoint.url}{path}{endpoint.query}",
                data=body,
                headers=endpoint.headers,
                proxy=endpoint.proxy,
                ssl=await self._tls(*endpoint.certificates) if secure else True,
                allow_redirects=False,  # a redirect could take the key and the prompt anywhere
            )
        except _NO_CONNECTION as error:
            passing = bool(endpoint.socket)  # mm's own server is started again
            raise Unreachable("cannot be reached", _cause(error), passing=passing) from None

    async def _tls(self, file: str | None, folder: str | None) -> ssl.SSLContext:
        try:
            key = (file, folder, file and os.stat(file).st_mtime_ns)
            if key not in self._contexts:
                made = await asyncio.to_thread(
                    ssl.create_default_context, cafile=file, capath=folder
                )
                if len(self._contexts) >= _MAX_TLS_CONTEXTS:
                    self._contexts.clear()
                self._contexts.setdefault(key, made)
        except OSError as error:
            raise MmError(f"cannot load SSL_CERT_FILE ({file}): {error.strerror}") from None
        return self._contexts[key]


async def _check(response: aiohttp.ClientResponse) -> None:
    if response.status == 200 and response.content_type != "text/html":
        return
    body = b""
    with suppress(aiohttp.ClientError):
        while more := await response.content.read(_MAX_ERROR_BYTES - len(body)):
            body += more
    said = body.decode(errors="replace")
    if response.status == 200:
        raise ServerFault("answered with a web page", said)
    raise refusal(response.status, said, response.headers)


async def _packets(response: aiohttp.ClientResponse) -> AsyncIterator[bytes]:
    size = pieces = 0
    while packet := await response.content.readany():
        if (size := size + len(packet)) > MAX_RESPONSE_BYTES:
            raise ServerFault(f"sent more than {MAX_RESPONSE_BYTES >> 20} MiB for one reply")
        pieces += len(packet) - len(packet.translate(None, b"[{,\r\n"))
        if pieces > MAX_RESPONSE_PIECES:
            raise ServerFault(f"sent more than {MAX_RESPONSE_PIECES:,} lines and values")
        yield packet


def _cause(error: Exception) -> str:
    """Not the error's own text, which may hold a URL with its credentials."""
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
