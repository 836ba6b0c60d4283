"""What a running agent tells its user. The agent emits these; the RPC layer words them."""

from collections.abc import Callable
from typing import Any

from msgspec import Struct

Chain = tuple[str, ...]
"""The names of the agents from the top one down to the one at work."""


class Diff(Struct, frozen=True):
    path: str
    old: str | None
    new: str


class CallView(Struct, frozen=True):
    """A tool call as the user sees it."""

    title: str
    kind: str = "other"
    """One of ACP's tool kinds."""
    input: Any = None
    path: str | None = None
    diff: Diff | None = None
    more_diffs: tuple[Diff, ...] = ()
    """A call of a `command:` callee can change several files."""


class _Event(Struct, frozen=True, rename="camel", tag_field="type"):
    pass


class Text(_Event, frozen=True, tag="text"):
    text: str


class Thought(_Event, frozen=True, tag="thought"):
    text: str


class CallStarted(_Event, frozen=True, tag="callStarted"):
    id: str
    chain: Chain
    view: CallView
    tool: str = ""


class CallRunning(_Event, frozen=True, tag="callRunning"):
    id: str


class CallOutput(_Event, frozen=True, tag="callOutput"):
    """More output of a command that is still running."""

    id: str
    text: str


class CallAudit(Struct, frozen=True, rename="camel"):
    """How a call came to run, and how it ended."""

    outcome: str
    duration_ms: float | None = None
    sandboxed: bool | None = None
    approved_by: str | None = None


class CallEnded(_Event, frozen=True, tag="callEnded"):
    id: str
    failed: bool
    output: str = ""
    diff: Diff | None = None
    refused: bool = False
    """By a hook. The user is told why in any case, so `output` need not be shown."""
    audit: CallAudit | None = None


class HookRan(_Event, frozen=True, tag="hook"):
    event: str
    subject: str | None
    hook: str
    outcome: str
    reason: str | None
    duration_ms: float
    agent: str


class RelayStatus(_Event, frozen=True, tag="relay"):
    chain: Chain
    agent: str
    via: str
    status: str
    """`started`, then the outcome of its span."""


class Steered(_Event, frozen=True, tag="steered"):
    """The model has been given what the user typed during the turn."""

    text: str


class ContextUsed(_Event, frozen=True, tag="contextUsed"):
    used: int
    size: int
    cost: float | None = None
    """In dollars, of the whole conversation."""


class Notice(_Event, frozen=True, tag="notice"):
    text: str


class Progress(_Event, frozen=True, tag="progress"):
    """A long job. It is over when `done` equals `total`."""

    label: str
    done: int
    total: int


class Activity(_Event, frozen=True, tag="activity"):
    """What one agent is doing now; nothing once it is done."""

    id: str
    chain: Chain
    doing: str | None


AcpEvent = Text | Thought | CallStarted | CallRunning | CallEnded | ContextUsed
"""The events that ACP has an update for."""
Event = AcpEvent | Notice | Progress | Activity | CallOutput | HookRan | RelayStatus | Steered
Emit = Callable[[Event], None]


def show_chain(chain: Chain) -> str:
    return " › ".join(chain)
