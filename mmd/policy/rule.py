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

    def __str__(self) -> str:
        return self.tool if self.pattern is None else f"{self.tool}({self.pattern})"
