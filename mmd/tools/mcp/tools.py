"""Offers the tools of MCP servers to an agent."""

import asyncio
import re
import zlib
from collections.abc import Container, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import partial

import msgspec
from msgspec import Struct

from mmd.errors import ProcessError, ToolError
from mmd.events import Emit, Notice
from mmd.messages import Json, ToolSpec, join
from mmd.policy.call import MCP_SEPARATOR, Call
from mmd.tools.arguments import check_depth
from mmd.tools.base import Action, Invocation, Output, Tool
from mmd.tools.mcp.launch import Launch, Listing
from mmd.tools.mcp.pool import McpPool

LIST_SECONDS = 90
CALL_SECONDS = 600
MAX_DESCRIPTION_CHARACTERS = 4000
MAX_INSTRUCTION_CHARACTERS = 8000

# The names that both OpenAI and Anthropic accept.
_MAX_NAME_CHARACTERS = 64
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")
_NAMES_SHOWN = 20


class Server(Struct, frozen=True):
    """One session's view of a server in the pool."""

    pool: McpPool
    launch: Launch
    chosen: Sequence[str] | None
    """The globs of its `tools` key."""
    timeout: float | None
    """Its own limit for one call, in seconds."""
    emit: Emit

    async def list_tools(self) -> Listing:
        """Return the chosen tools. A server that fails has none, and the user is told."""
        try:
            async with asyncio.timeout(LIST_SECONDS):
                listing = await self.pool.use(self.launch, lambda server: server.list_tools())
        except TimeoutError:
            self._report(f"listed nothing within {LIST_SECONDS} s, so its tools are left out")
        except ProcessError as error:
            self._report(f"{error}, so its tools are left out", error.stderr)
        else:
            return Listing(self._choose(listing.tools), listing.instructions)
        return Listing()

    async def call(self, tool: str, arguments: Json, invocation: Invocation) -> Output:
        seconds = self.timeout or CALL_SECONDS
        try:
            async with invocation.clock.limit(seconds):
                return await self.pool.use(self.launch, lambda server: server.call(tool, arguments))
        except TimeoutError as error:
            raise ToolError(f"the call timed out after {seconds:g} s") from error
        except ProcessError as error:
            raise ToolError(self._report(str(error), error.stderr)) from error

    def _choose(self, tools: Sequence[ToolSpec]) -> Sequence[ToolSpec]:
        if self.chosen is None:
            return tools
        names = [tool.name for tool in tools]
        wanted: set[str] = set()
        for pattern in self.chosen:
            matches = [name for name in names if fnmatchcase(name, pattern)]
            wanted.update(matches)
            if not matches:
                offered = ", ".join(names[:_NAMES_SHOWN]) + "…" * (len(names) > _NAMES_SHOWN)
                self._report(f"has no tool that matches `{pattern}` in `tools`. It has: {offered}")
        return [tool for tool in tools if tool.name in wanted]

    def _report(self, problem: str, stderr: str = "") -> str:
        """Tell the user, and return the sentence that a model may be told."""
        sentence = f"the MCP server {self.launch.name} {problem}"
        self.emit(Notice(f"{sentence}\n{stderr}".rstrip()))
        return sentence


class _McpTool(Struct, frozen=True):
    spec: ToolSpec
    server: Server
    own_name: str

    def plan(self, arguments: Json) -> Action:
        check_depth(arguments)
        return Action(
            title=f"{self.spec.name} {msgspec.json.encode(arguments).decode()}",
            kind="other",
            run=partial(self.server.call, self.own_name, arguments),
            call=Call(self.spec.name),
            changes_files=bool(self.server.launch.command),
        )


async def open_mcp_tools(servers: Sequence[Server]) -> tuple[Mapping[str, Tool], str]:
    """Return the servers' tools by name, and their instructions for the system prompt."""
    listings = await asyncio.gather(*(server.list_tools() for server in servers))
    offers = []
    instructions = []
    for server, listing in zip(servers, listings, strict=True):
        name = server.launch.name
        offers += [(f"{name}{MCP_SEPARATOR}{spec.name}", server, spec) for spec in listing.tools]
        if listing.tools and (text := listing.instructions.strip()[:MAX_INSTRUCTION_CHARACTERS]):
            instructions.append(f"The MCP server {name} says this about its tools:\n{text}")
    # Valid names go first, so that no other tool can take a name that a rule or a hook expects.
    offers.sort(key=lambda offer: (bool(_NOT_IN_A_NAME.search(offer[0])), offer[0]))
    tools: dict[str, Tool] = {}
    for wanted, server, spec in offers:
        name = _valid_name(wanted, taken=tools)
        offered = ToolSpec(name, spec.description[:MAX_DESCRIPTION_CHARACTERS], spec.parameters)
        tools.setdefault(name, _McpTool(offered, server, spec.name))
    return tools, join(*instructions)


def _valid_name(wanted: str, taken: Container[str]) -> str:
    name = _NOT_IN_A_NAME.sub("_", wanted)
    if len(name) <= _MAX_NAME_CHARACTERS and name not in taken:
        return name
    suffix = f"_{zlib.crc32(wanted.encode()):08x}"
    return name[: _MAX_NAME_CHARACTERS - len(suffix)] + suffix
