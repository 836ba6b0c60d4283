"""Claude Code's names for mm's events and tools, and its matchers over them."""

import re

from mmd.config.matcher import Matcher
from mmd.config.values import MCP_SEPARATOR, RELAY_TOOL

EVENTS = {
    "PreToolUse": "preToolCall",
    "PostToolUse": "postToolCall",
    "UserPromptSubmit": "preGeneration",
    "Stop": "postGeneration",
    "SessionStart": "sessionStart",
}
SOURCES = {"new": "startup", "resume": "resume"}
TOOLS = {
    "bash": ("Bash",),
    "read": ("Read",),
    "write": ("Write",),
    "edit": ("Edit",),
    RELAY_TOOL: ("Agent", "Task"),
}
MCP_PREFIX = "mcp__"


def tool_names(tool: str) -> tuple[str, ...]:
    """Return Claude Code's names for one of mm's tools: the present one, then any former one."""
    return TOOLS.get(tool) or (MCP_PREFIX + tool if MCP_SEPARATOR in tool else tool,)


def exact_names(matcher: str) -> list[str] | None:
    """Return the names that a matcher lists, or None if it is a regular expression."""
    if not re.fullmatch(r"[A-Za-z0-9_ ,|-]+", matcher):
        return None
    return re.findall(r"[^ ,|]+", matcher)


class ClaudeMatcher(Matcher):
    """Takes mm's name for a tool, and matches Claude Code's names for it."""

    def __init__(self, source: str) -> None:
        names = exact_names(source)
        super().__init__(source if names is None else f"^(?:{'|'.join(names)})$")
        self.source = source

    def _search(self, name: str) -> bool:
        return any(map(super()._search, tool_names(name)))
