"""The rows of the store. Their fields are in the order of the tables' columns."""

from typing import Literal

from msgspec import Struct

from mmd.messages import Json

SessionKind = Literal["chat", "ask", "callee"]
SpanKind = Literal["question", "model", "tool", "relay", "hook"]


class SessionRecord(Struct):
    id: str
    tree: str
    """The id of the top session."""
    parent: str | None
    kind: SessionKind
    cwd: str
    file: str | None
    agent: str = ""
    model: str = ""
    hooks_digest: str = ""
    title: str = ""
    """The start of the first question; empty until there is one."""
    updated: float = 0
    """Zero for a session that has not been used, and so is not stored."""


class Span(Struct):
    """One piece of a trace: a question, a model request, a tool call, a relay or a hook run."""

    number: int
    parent: int | None
    session: str
    agent: str
    kind: SpanKind
    name: str
    detail: str
    started: float
    outcome: str | None = None
    reason: str | None = None
    duration_ms: float | None = None
    tokens: int = 0


class GuardedEvent(Struct, frozen=True):
    """A tool call or a relay as its hooks left it, kept so that other hooks can be tried on it."""

    payload: Json
    outcome: str
    decided_by: str | None
    at: float
