"""A conversation, in terms that belong to no provider. The store keeps these as JSON."""

from typing import Any

from msgspec import Struct

Json = dict[str, Any]


class ToolSpec(Struct, frozen=True):
    name: str
    description: str
    parameters: Json


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str
    """As the model wrote them, so not always JSON."""


class _Message(Struct, frozen=True, omit_defaults=True):
    pass


class UserMessage(_Message, frozen=True, tag="user"):
    text: str
    """What the user asked; empty when only mm or a hook speaks."""
    context: str = ""
    """What hooks or mm add for the model."""

    @property
    def content(self) -> str:
        return join(self.text, self.context)


class AssistantMessage(_Message, frozen=True, tag="assistant"):
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    reasoning: Json | None = None
    """What a provider wants back with this message, in that provider's own form."""
    withheld: bool = False
    """An answer that was turned down: the model remembers it, and nobody else sees it."""


class ToolResult(_Message, frozen=True, tag="result"):
    call_id: str
    text: str
    failed: bool = False


class Summary(_Message, frozen=True, tag="summary"):
    """Stands for every earlier message but the last `kept`."""

    text: str
    kept: int


class Retraction(_Message, frozen=True, tag="retraction"):
    """Takes back the last message, a question that did not fit, and the summaries made for it."""


Message = UserMessage | AssistantMessage | ToolResult
Entry = Message | Summary | Retraction


class Usage(Struct, frozen=True, rename="camel"):
    input_tokens: int = 0
    """All of the prompt, cached or not."""
    output_tokens: int = 0
    cached_tokens: int = 0
    estimated: bool = False

    @property
    def total(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.estimated or other.estimated,
        )


def join(*paragraphs: str | None) -> str:
    return "\n\n".join(filter(None, paragraphs))


def estimate_tokens(text: str) -> int:
    """Three bytes a token: a little high for prose and code, which is the safe side."""
    return (len(text.encode()) + 2) // 3
