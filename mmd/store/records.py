"""The rows of the store. Their fields are in the order of the tables' columns."""

from typing import Literal

from msgspec import Struct, field

from mmd.messages import Json, Usage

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
    recency: float = 0
    """Orders sessions by their last use. Unlike `updated`, it grows if the clock is set back."""
    updated: float = 0
    """Zero for a session that has not been used, and so is not stored."""


class HostRequest(Struct, frozen=True):
    """A host that a command asked for and that `network` does not list."""

    host: str
    allowed: bool


class Audit(Struct, omit_defaults=True, rename="camel"):
    """What only some spans have. The store keeps it as JSON."""

    usage: Usage | None = None
    """Of a model request, or of a relay to a callee that mm does not run."""
    input: Json | None = None
    sandboxed: bool | None = None
    approved_by: str | None = None
    waited_ms: float = 0
    """The part of the duration that was spent waiting for a person."""
    hosts: tuple[HostRequest, ...] = ()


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
    audit: Audit = field(default_factory=Audit)


class GuardedEvent(Struct, frozen=True):
    """A tool call or a relay as its hooks left it, kept so that other hooks can be tried on it."""

    payload: Json
    outcome: str
    decided_by: str | None
    at: float
