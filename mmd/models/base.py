"""What the turn loop needs of a model."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Protocol

from msgspec import Struct

from mmd.events import Emit
from mmd.messages import AssistantMessage, Message, ToolSpec, Usage


class Request(Struct, frozen=True):
    system: str
    messages: Sequence[Message]
    tools: Sequence[ToolSpec] = ()
    output_schema: Mapping[str, Any] | None = None
    tokens: int = 0
    """The caller's estimate of this request's size."""
    shown: bool = True
    """Whether streamed text reaches the user, so that a broken stream cannot be sent again."""
    before_retry: Callable[[], None] = lambda: None
    """Called just before the request is sent again. It raises `MmError` to prevent that."""


class Reply(Struct, frozen=True):
    message: AssistantMessage
    """Each of its calls has an id that no other call of the request or the reply has."""
    usage: Usage | None = None
    cut_off: bool = False


class Model(Protocol):
    """One session's line to one model."""

    @property
    def context_window(self) -> int | None:
        """In tokens, as far as it is known: from the file, the server or an overflow."""

    async def complete(self, request: Request, emit: Emit) -> Reply:
        """Emit `Text`, `Thought`, `Notice` and `Progress`. Raise `MmError` or `ContextOverflow`."""
