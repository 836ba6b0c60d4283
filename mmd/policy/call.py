"""A tool call, as rules see it."""

from typing import Literal

from msgspec import Struct

FILE_TOOLS = ("read", "write", "edit")
BUILTIN_TOOLS = ("bash", *FILE_TOOLS)
RELAY_TOOL = "ask_agent"
MCP_SEPARATOR = "__"

Reach = Literal["inside", "outside", "unconfined"]


class Call(Struct, frozen=True):
    """What a tool's `plan()` says of a call, before anything is done."""

    tool: str
    subject: str = ""
    """The shell line, the callee's name, or the path as it is shown to people."""
    path: str | None = None
    """A file tool's absolute path, with links resolved."""
    written_path: str | None = None
    """The same path before links were resolved: absolute and normalized."""
    harmless: bool = False
    """Whether a top agent may make the call unasked."""
    reach: Reach | None = None
    """Whether it stays in the sandbox, leaves it, or has none. None for relays and MCP tools."""
    listed_outside: bool = False
    """Whether the line leaves the sandbox because all its commands match `sandbox.outside`."""
    sandbox_missing: bool = False
    """Whether a command is unconfined only because this machine has no sandbox."""
    in_project: bool = True
    """Whether `path` lies in the project. It matters with or without a sandbox."""
    protected: bool = False
    """Whether the call would change a protected file."""
    secret: bool = False
    """Whether `path` is a secret file."""
