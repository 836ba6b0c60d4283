"""One running MCP server. Importing this loads the SDK, which takes most of a second."""

import asyncio
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

import anyio
import httpx2
import msgspec
from mcp import Client, MCPError, types
from mcp.shared.exceptions import ConnectionClosedError, SessionNotFoundError
from msgspec.structs import replace

from mmclient.contract import VERSION
from mmd.errors import MmError, ProcessError
from mmd.masking import mask
from mmd.messages import Json, ToolSpec
from mmd.processes import Tail
from mmd.tools.base import Output
from mmd.tools.excerpt import shorten
from mmd.tools.mcp.http import over_http, over_sse
from mmd.tools.mcp.launch import Launch, Listing
from mmd.tools.mcp.results import read_result
from mmd.tools.mcp.stdio import over_stdio

T = TypeVar("T")

START_SECONDS = 60
MAX_TOOLS = 1000
MAX_LIST_BYTES = 8 << 20
_CAUSE_CHARACTERS = 300
_SCHEMA_TYPES = {"$schema": str, "properties": dict, "required": list}


class SessionLost(ProcessError):
    """An HTTP server has restarted, and turned the request down without acting on it."""


class Connection:
    """Its methods raise `ProcessError`, with a message that can follow the server's name."""

    def __init__(self, launch: Launch) -> None:
        self.script_versions = launch.script_versions()
        self._stderr = Tail()
        self._secrets = launch.secrets
        self._client: Client | None = None
        self._failure = "was stopped"
        self._settled = asyncio.Event()
        self._lifetime = anyio.CancelScope(deadline=anyio.current_time() + START_SECONDS)
        # The SDK's contexts must be entered and left by one task, which outlives any session.
        self.task = asyncio.create_task(self._run(launch))

    @property
    def usable(self) -> bool:
        return not self._lifetime.cancel_called

    def stop(self) -> None:
        self._lifetime.cancel()

    async def list_tools(self) -> Listing:
        return await self._request(_list_tools)

    async def call(self, tool: str, arguments: Json) -> Output:
        async def call_tool(client: Client) -> Output:
            try:
                result = await client.call_tool(tool, arguments)
            except (ConnectionClosedError, SessionNotFoundError):
                raise
            except MCPError as error:
                return self._failed(error.message)
            if all(block.type == "text" for block in result.content):
                text, images = read_result(result)
            else:
                text, images = await asyncio.to_thread(read_result, result)
            if result.is_error:
                return replace(self._failed(text), images=images)
            return Output(shorten(text), images=images)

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
            raise SessionLost(str(self._error(_explain(error)))) from error
        except ConnectionClosedError:
            self._failure = "closed the connection"
            self.stop()
        except Exception as error:
            raise self._error(_explain(error)) from error
        await asyncio.wait([self.task])
        raise self._error(self._failure)

    async def _run(self, launch: Launch) -> None:
        try:
            with self._lifetime:
                try:
                    await self._stay_connected(launch, "legacy" if launch.sse else "auto")
                except Exception:
                    if self._client or launch.url:
                        raise
                    # Some older servers exit if their first message is not `initialize`.
                    self._stderr = Tail()
                    await self._stay_connected(launch, "legacy")
            if not self._client:
                self._failure = f"did not answer within {START_SECONDS} s"
        except Exception as error:
            self._failure = _explain(error)
        finally:
            self._client = None
            self.stop()
            self._settled.set()

    async def _stay_connected(self, launch: Launch, mode: str) -> None:
        if launch.url:
            transport = (over_sse if launch.sse else over_http)(launch, launch.url)
        else:
            transport = over_stdio(launch, self._stderr)
        async with Client(
            transport,
            client_info=types.Implementation(name="mm", version=VERSION),
            mode=mode,
            cache=None,
            middleware=[_mend_listing],
            validate_tool_results=False,  # a model reads them, not a program
        ) as self._client:
            self._lifetime.deadline = float("inf")
            self._settled.set()
            await anyio.sleep_forever()


async def _list_tools(client: Client) -> Listing:
    specs: list[ToolSpec] = []
    if client.server_capabilities.tools is None:
        return Listing()
    cursor = None
    size = 0
    for _ in range(MAX_TOOLS):
        page = await client.list_tools(cursor=cursor)
        listed = [ToolSpec(t.name, t.description or "", t.input_schema) for t in page.tools]
        size += len(msgspec.json.encode(listed))
        if size > MAX_LIST_BYTES:
            raise ProcessError(f"lists more than {MAX_LIST_BYTES >> 20} MiB of tools")
        specs += listed
        if len(specs) > MAX_TOOLS:
            break
        if not (cursor := page.next_cursor):
            return Listing(specs, client.instructions or "")
    raise ProcessError(f"lists more than {MAX_TOOLS} tools or pages")


async def _mend_listing(message: Any, send: Callable[[Any], Awaitable[Json]]) -> Json:
    """Make each listed tool valid: the SDK would refuse the whole list for one that is not."""
    result = await send(message)
    if message.method == "tools/list" and isinstance(tools := result.get("tools"), list):
        named = [t for t in tools if isinstance(t, dict) and isinstance(t.get("name"), str)]
        return result | {"tools": list(map(_mend_tool, named))}
    return result


def _mend_tool(tool: Json) -> Json:
    """Keep only the fields that mm uses, each with the type that the protocol gives it."""
    given = tool.get("inputSchema")
    schema: Json = {
        key: value
        for key, value in (given.items() if isinstance(given, dict) else ())
        if isinstance(value, _SCHEMA_TYPES.get(key, object))
    }
    properties = schema.get("properties", {})
    schema["properties"] = {
        name: value if isinstance(value, dict | bool) else {} for name, value in properties.items()
    }
    if not all(isinstance(name, str) for name in schema.get("required", ())):
        del schema["required"]
    description = tool.get("description")
    return {
        "name": tool["name"],
        "description": description if isinstance(description, str) else "",
        "inputSchema": schema | {"type": "object"},
    }


def _explain(error: BaseException) -> str:
    """Describe a failure. An unexpected error's message may quote a header, so it is left out."""
    match error:
        case BaseExceptionGroup():
            return _explain(error.exceptions[0])
        case MmError():
            return str(error)
        case httpx2.ConnectError() | httpx2.ProxyError():
            return f"cannot be reached: {error}"
        case httpx2.HTTPStatusError():
            return f"answered {error.response.status_code}: check its `url` and `headers`"
        case MCPError():
            return f"answered with an error: {error.message}"
    return f"failed with {type(error).__name__}"
