"""An MCP server over HTTP, with one session's proxies and certificates."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import anyio
import httpx2
from mcp import types
from mcp.client.sse import sse_client
from mcp.client.streamable_http import streamable_http_client

from mmclient.contract import MAX_MESSAGE_BYTES
from mmd.addresses import parse_address, proxy_for
from mmd.errors import ProcessError
from mmd.tools.mcp.launch import Launch
from mmd.tools.mcp.stdio import TOO_LONG, Streams


class _BoundedBody(httpx2.AsyncByteStream):
    def __init__(self, body: httpx2.AsyncByteStream) -> None:
        self._body = body

    async def __aiter__(self) -> AsyncIterator[bytes]:
        size = 0
        async for chunk in self._body:
            if (size := size + len(chunk)) > MAX_MESSAGE_BYTES:
                raise ProcessError(TOO_LONG)
            yield chunk

    async def aclose(self) -> None:
        await self._body.aclose()


async def _inspect(response: httpx2.Response) -> None:
    """Do what the SDK does not: name a refusal's status, bound a reply, and notice a restart."""
    if response.request.method != "POST":
        return
    if response.status_code in (401, 403):
        raise ProcessError(f"answered {response.status_code}: check its `headers`")
    if isinstance(response.stream, httpx2.AsyncByteStream):
        response.stream = _BoundedBody(response.stream)
    if await _has_lost_session(response):
        response.status_code = 404


async def _has_lost_session(response: httpx2.Response) -> bool:
    """Return whether this stands for the 404 that the protocol gives to an unknown session id."""
    if response.status_code not in (400, 410) or "mcp-session-id" not in response.request.headers:
        return False
    try:
        reply = types.JSONRPCError.model_validate_json(await response.aread())
    except ValueError:
        return True
    return reply.error.code not in (types.INVALID_PARAMS, types.METHOD_NOT_FOUND)


def _client(launch: Launch, url: str) -> httpx2.AsyncClient:
    env = launch.process_env.env
    proxy = proxy_for(parse_address(url, "its url"), env)
    try:
        trusted = ssl.create_default_context(
            cafile=env.get("SSL_CERT_FILE") or None, capath=env.get("SSL_CERT_DIR") or None
        )
    except OSError as error:
        raise ProcessError(f"cannot be reached: SSL_CERT_FILE: {error.strerror}") from error
    return httpx2.AsyncClient(
        headers={"Accept-Encoding": "identity", **launch.headers},  # so the bound holds
        proxy=proxy.geturl() if proxy else None,
        verify=trusted,
        trust_env=False,
        timeout=None,  # the callers' clocks bound every request
        event_hooks={"response": [_inspect]},
    )


@asynccontextmanager
async def over_http(launch: Launch, url: str) -> AsyncIterator[Streams]:
    """Connect by streamable HTTP."""
    async with (
        await asyncio.to_thread(_client, launch, url) as client,
        streamable_http_client(
            url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES
        ) as streams,
    ):
        yield streams


@asynccontextmanager
async def over_sse(launch: Launch, url: str) -> AsyncIterator[Streams]:
    """Connect by the older HTTP+SSE. Raise `ProcessError` as soon as the event stream ends."""
    client = await asyncio.to_thread(_client, launch, url)
    to_client, incoming = anyio.create_memory_object_stream[object]()

    async def receive() -> None:
        async for message in events:
            await to_client.send(message)
        raise ProcessError("closed the connection")

    with to_client, incoming:
        async with (
            sse_client(
                url,
                httpx_client_factory=lambda headers=None, timeout=None, auth=None: client,
                max_sse_event_size=MAX_MESSAGE_BYTES,
            ) as (events, outgoing),
            anyio.create_task_group() as tasks,
        ):
            tasks.start_soon(receive)
            yield incoming, outgoing
            tasks.cancel_scope.cancel()
