"""One running MCP server. Importing this loads the SDK, which takes most of a second."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio
import httpx2
import msgspec
from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError

from mmclient.contract import VERSION
from mmd.errors import MmError, ProcessError
from mmd.masking import mask
from mmd.messages import Json, ToolSpec
from mmd.processes import Tail
from mmd.tools.base import Output
from mmd.tools.excerpt import shorten
from mmd.tools.mcp.http import over_http
from mmd.tools.mcp.launch import Launch
from mmd.tools.mcp.stdio import over_stdio

T = TypeVar("T")

START_SECONDS = 60
MAX_TOOLS = 1000
MAX_LIST_BYTES = 8 << 20
_CAUSE_CHARACTERS = 300


class Forgotten(ProcessError):
    """An HTTP server has restarted, and turned the request down without acting on it."""


class Connection:
    """Its methods raise `ProcessError`, with words that follow the server's name."""

    def __init__(self, launch: Launch) -> None:
        self._stderr, self._secrets = Tail(), launch.secrets
        self._client: Client | None = None
        self._failure = "was stopped"
        self._settled = asyncio.Event()
        self._lifetime = anyio.CancelScope(deadline=anyio.current_time() + START_SECONDS)
        # The SDK's contexts must be entered and left by one task, which outlives any session.
        self.owner = asyncio.create_task(self._own(launch))

    @property
    def usable(self) -> bool:
        return not self._lifetime.cancel_called

    def stop(self) -> None:
        self._lifetime.cancel()

    async def list_tools(self) -> list[ToolSpec]:
        return await self._request(_list_tools)

    async def call(self, tool: str, arguments: Json) -> Output:
        async def call_tool(client: Client) -> Output:
            try:
                result = await client.call_tool(tool, arguments)
            except (ConnectionClosedError, SessionNotFoundError):
                raise
            except MCPError as error:
                return self._failed(error.message)
            text = _text_of(result)
            return self._failed(text) if result.is_error else Output(shorten(text))

        return await self._request(call_tool)

    def _failed(self, text: str) -> Output:
        return Output(shorten(mask(text, self._secrets)), "the tool reported an error")

    def _error(self, cause: str) -> ProcessError:
        cause = mask(cause, self._secrets)[:_CAUSE_CHARACTERS]
        return ProcessError(cause, mask(str(self._stderr), self._secrets))

    async def _request(self, ask: Callable[[Client], Awaitable[T]]) -> T:
        await self._settled.wait()
        try:
            if self._client:
                return await ask(self._client)
        except SessionNotFoundError as error:
            self.stop()
            raise Forgotten("has forgotten the connection") from error
        except ConnectionClosedError:
            self._failure = "closed the connection"
            self.stop()
        except Exception as error:
            raise self._error(_explain(error)) from error
        await asyncio.wait([self.owner])
        raise self._error(self._failure)

    async def _own(self, launch: Launch) -> None:
        try:
            with self._lifetime:
                try:
                    await self._hold(launch, "auto")
                except Exception:
                    if self._client or launch.url:
                        raise
                    # Some older servers exit if their first message is not `initialize`.
                    self._stderr = Tail()
                    await self._hold(launch, "legacy")
            if not self._client:
                self._failure = f"did not answer within {START_SECONDS} s"
        except Exception as error:
            self._failure = _explain(error)
        finally:
            self._client = None
            self.stop()
            self._settled.set()

    async def _hold(self, launch: Launch, mode: str) -> None:
        async with Client(
            over_http(launch, launch.url) if launch.url else over_stdio(launch, self._stderr),
            client_info=types.Implementation(name="mm", version=VERSION),
            mode=mode,
            cache=None,
            validate_tool_results=False,  # a model reads them, not a program
        ) as self._client:
            self._lifetime.deadline = float("inf")
            self._settled.set()
            await anyio.sleep_forever()


async def _list_tools(client: Client) -> list[ToolSpec]:
    specs: list[ToolSpec] = []
    if client.server_capabilities.tools is None:
        return specs
    cursor, size = None, 0
    for _ in range(MAX_TOOLS):
        page = await client.list_tools(cursor=cursor)
        listed = [ToolSpec(t.name, t.description or "", t.input_schema) for t in page.tools]
        if (size := size + len(msgspec.json.encode(listed))) > MAX_LIST_BYTES:
            raise ProcessError(f"lists more than {MAX_LIST_BYTES >> 20} MiB of tools")
        specs += listed
        if len(specs) > MAX_TOOLS:
            break
        if not (cursor := page.next_cursor):
            return specs
    raise ProcessError(f"lists more than {MAX_TOOLS} tools or pages")


def _text_of(result: types.CallToolResult) -> str:
    if not result.content and result.structured_content is not None:
        return msgspec.json.encode(result.structured_content).decode()
    return "\n".join(map(_text_of_block, result.content))


def _text_of_block(block: types.ContentBlock) -> str:
    match block:
        case (
            types.TextContent(text=text)
            | types.EmbeddedResource(resource=types.TextResourceContents(text=text))
        ):
            return text
        case types.ResourceLink(uri=uri):
            return f"[resource: {uri}]"
    return f"[{block.type} content, which mm cannot show]"


def _explain(error: BaseException) -> str:
    """Other errors' own words are left out: they can quote a header, or a server's output."""
    match error:
        case BaseExceptionGroup():
            return _explain(error.exceptions[0])
        case MmError():
            return str(error)
        case httpx2.ConnectError() | httpx2.ProxyError():
            return f"cannot be reached: {error}"
        case MCPError():
            return f"answered with an error: {error.message}"
    return f"failed with {type(error).__name__}"
