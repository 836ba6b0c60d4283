"""What a turn needs from a model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from msgspec import Struct

from mmd.errors import ContentRefused, ModelError
from mmd.events import Emit
from mmd.messages import AssistantMessage, Message, ToolSpec, Usage

SMALL_REQUEST_TOKENS = 1500
"""A smaller request fits any model's context window."""


class Request(Struct, frozen=True):
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    output_schema: Mapping[str, Any] | None = None
    tokens: int = 0
    """The caller's estimate of this request's size."""
    shown: bool = True
    """Whether the user sees the text as it streams. If so, a broken stream is not retried."""
    before_retry: Callable[[], None] = lambda: None
    """Called just before each retry. It raises `MmError` to prevent the retry."""


class Reply(Struct, frozen=True):
    message: AssistantMessage
    """Each of its calls has an id that no other call in the conversation has."""
    usage: Usage | None = None
    """None if the server reported no counts."""
    cut_off: bool = False
    """Whether the model reached its limit of output tokens."""


class MalformedCall(ModelError):
    """The model tried to call a tool, in a form that its server could not parse."""


class UnexplainedRejection(ContentRefused):
    """The server rejected the request in unknown words. The request may be too long."""


class Model(Protocol):
    """One session's access to one model."""

    @property
    def context_window(self) -> int | None:
        """The size in tokens, if the agent file, the server or an overflow has told it."""

    async def complete(self, request: Request, emit: Emit) -> Reply:
        """Get a whole reply, or raise `ModelError`. Emit its text and thoughts as they come."""

    async def has_price(self) -> bool:
        """Return whether the model's price is known."""

    def with_cost(self, usage: Usage) -> Usage:
        """Return `usage` with its cost, if the price is known by now."""

    def connect_ahead(self) -> None:
        """Start to connect in the background, because a request is likely to follow."""
