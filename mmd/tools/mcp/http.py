"""An MCP server over streamable HTTP, with one session's proxies and certificates."""

import asyncio
import ssl
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx2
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
    # The SDK hides the status of a refusal, and sets no bound on a JSON reply.
    if response.request.method == "POST":
        if response.status_code in (401, 403):
            raise ProcessError(f"answered {response.status_code}: check its `headers`")
        if isinstance(response.stream, httpx2.AsyncByteStream):
            response.stream = _BoundedBody(response.stream)


def _client(launch: Launch, url: str) -> httpx2.AsyncClient:
    env = dict(launch.env)
    proxy = proxy_for(parse_address(url, "its url"), env)
    try:
        trusted = ssl.create_default_context(
            cafile=env.get("SSL_CERT_FILE") or None, capath=env.get("SSL_CERT_DIR") or None
        )
    except OSError as error:
        raise ProcessError(f"cannot be reached: SSL_CERT_FILE: {error.strerror}") from error
    return httpx2.AsyncClient(
        headers={"Accept-Encoding": "identity", **dict(launch.headers)},  # so the bound holds
        proxy=proxy.geturl() if proxy else None,
        verify=trusted,
        trust_env=False,
        timeout=None,  # the callers' clocks bound every request
        event_hooks={"response": [_inspect]},
    )


@asynccontextmanager
async def over_http(launch: Launch, url: str) -> AsyncIterator[Streams]:
    async with (
        await asyncio.to_thread(_client, launch, url) as client,
        streamable_http_client(
            url, http_client=client, max_sse_event_size=MAX_MESSAGE_BYTES
        ) as streams,
    ):
        yield streams
