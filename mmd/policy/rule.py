"""One entry of `allow`, `ask`, `deny` or `sandbox.outside`."""

from typing import Literal

from msgspec import Struct

RuleKind = Literal["allow", "ask", "deny"]


class Rule(Struct, frozen=True):
    """`edit` or `bash(git diff *)`. Both parts are globs."""

    tool: str
    pattern: str | None = None
    origin: str = ""
    """`FILE:LINE`, or the option that gave it."""
    claude: str | None = None
    """Its text in a Claude Code file. Its path is then matched as in a .gitignore."""
    as_text: bool = False
    """Whether a `bash` pattern is a glob for a line's text, as Claude Code's `* | sh` is."""

    def __str__(self) -> str:
        if self.claude:
            return self.claude
        return self.tool if self.pattern is None else f"{self.tool}({self.pattern})"
