"""The tools of MCP servers, as tools of an agent."""

import asyncio
import re
import zlib
from collections.abc import Container, Sequence
from functools import partial

import msgspec
from msgspec import Struct

from mmd.config.values import MCP_SEPARATOR
from mmd.errors import ProcessError, ToolError
from mmd.events import Emit, Notice
from mmd.messages import Json, ToolSpec
from mmd.tools.arguments import check_depth
from mmd.tools.base import Action, Invocation, Output, Tool
from mmd.tools.mcp.launch import Launch
from mmd.tools.mcp.pool import McpPool

LIST_SECONDS = 90
CALL_SECONDS = 600
MAX_DESCRIPTION_CHARACTERS = 4000

# The names that both OpenAI and Anthropic accept.
_MAX_NAME_CHARACTERS = 64
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


class _Server(Struct, frozen=True):
    pool: McpPool
    launch: Launch
    emit: Emit

    async def list_tools(self) -> list[ToolSpec]:
        try:
            async with asyncio.timeout(LIST_SECONDS):
                return await self.pool.use(self.launch, lambda server: server.list_tools())
        except TimeoutError:
            self._report(f"listed nothing within {LIST_SECONDS} s, so its tools are left out")
        except ProcessError as error:
            self._report(f"{error}, so its tools are left out", error.stderr)
        return []

    async def call(self, tool: str, arguments: Json, invocation: Invocation) -> Output:
        try:
            async with invocation.clock.limit(CALL_SECONDS):
                return await self.pool.use(self.launch, lambda server: server.call(tool, arguments))
        except TimeoutError as error:
            raise ToolError(f"the call timed out after {CALL_SECONDS} s") from error
        except ProcessError as error:
            raise ToolError(self._report(str(error), error.stderr)) from error

    def _report(self, problem: str, stderr: str = "") -> str:
        sentence = f"the MCP server {self.launch.name} {problem}"
        self.emit(Notice(f"{sentence}\n{stderr}".rstrip()))
        return sentence


class _McpTool(Struct, frozen=True):
    spec: ToolSpec
    server: _Server
    own_name: str

    def plan(self, arguments: Json) -> Action:
        check_depth(arguments)
        title = f"{self.spec.name} {msgspec.json.encode(arguments).decode()}"
        return Action(title, "other", partial(self.server.call, self.own_name, arguments))


async def open_mcp_tools(pool: McpPool, launches: Sequence[Launch], emit: Emit) -> dict[str, Tool]:
    servers = [_Server(pool, launch, emit) for launch in launches]
    lists = await asyncio.gather(*(server.list_tools() for server in servers))
    offers = [
        (f"{server.launch.name}{MCP_SEPARATOR}{spec.name}", server, spec)
        for server, specs in zip(servers, lists, strict=True)
        for spec in specs
    ]
    # Valid names go first, so that no other tool can take a name that a rule or a hook expects.
    offers.sort(key=lambda offer: (bool(_NOT_IN_A_NAME.search(offer[0])), offer[0]))
    tools: dict[str, Tool] = {}
    for wanted, server, spec in offers:
        name = _valid_name(wanted, taken=tools)
        description = spec.description[:MAX_DESCRIPTION_CHARACTERS]
        parameters = {"type": "object", "properties": {}} | spec.parameters
        tools.setdefault(name, _McpTool(ToolSpec(name, description, parameters), server, spec.name))
    return tools


def _valid_name(wanted: str, taken: Container[str]) -> str:
    name = _NOT_IN_A_NAME.sub("_", wanted)
    if len(name) <= _MAX_NAME_CHARACTERS and name not in taken:
        return name
    suffix = f"_{zlib.crc32(wanted.encode()):08x}"
    return name[: _MAX_NAME_CHARACTERS - len(suffix)] + suffix
