"""A span of mm's trace, with its place in a distributed one."""

import re
from typing import NamedTuple

from msgspec import Struct

from mmd.store.records import Span
from mmd.telemetry.settings import Settings

# W3C Trace Context. A later version may add fields after these.
_TRACEPARENT = re.compile(
    r"(?:00|(?!00|ff)(?P<later>[0-9a-f]{2}))-(?!0{32})([0-9a-f]{32})-(?!0{16})([0-9a-f]{16})"
    r"-([0-9a-f]{2})(?(later)(?:-.*)?)"
)


class SpanContext(NamedTuple):
    trace_id: int
    span_id: int
    sampled: bool
    state: str = ""

    @classmethod
    def parse(cls, traceparent: str, state: str) -> "SpanContext | None":
        """Return the context in a `traceparent`, or None if it is not valid."""
        if not (parts := _TRACEPARENT.fullmatch(traceparent.strip())):
            return None
        trace_id, span_id, flags = (int(part, 16) for part in parts.groups()[1:])
        return cls(trace_id, span_id, bool(flags & 1), state)

    @property
    def traceparent(self) -> str:
        return f"00-{self.trace_id:032x}-{self.span_id:016x}-{self.sampled:02x}"


class TracedSpan(Struct, gc=False):
    span: Span
    context: SpanContext
    parent: SpanContext | None
    settings: Settings
    facts: dict[str, str]
    """What the store's span does not hold: `model`, `call`, `remote`, and captured text."""
    size: int = 0
    """The length of its captured text, in characters."""
