"""A conversation, in terms that belong to no provider. The store keeps these as JSON."""

import hashlib
from typing import Any, Literal

from msgspec import Struct

Json = dict[str, Any]
TurnOutcome = Literal["ok", "failed", "refused", "cancelled", "interrupted"]

_EXCERPT_CHARACTERS = 200
_ATTACHMENT = '<attachment uri="'


class ToolSpec(Struct, frozen=True):
    name: str
    description: str
    parameters: Json


class ToolCall(Struct, frozen=True):
    id: str
    name: str
    arguments: str
    """As the model wrote them, so not always JSON."""


class Image:
    """A picture that a model can take. The store keeps its bytes once, under its digest."""

    __slots__ = ("data", "digest", "mime_type")

    def __init__(self, mime_type: str, data: bytes, digest: str = "") -> None:
        self.mime_type, self.data = mime_type, data
        self.digest = digest or hashlib.sha256(data).hexdigest()


class _Message(Struct, frozen=True, omit_defaults=True):
    pass


class UserMessage(_Message, frozen=True, tag="user"):
    text: str
    """What the user asked; empty when only mm or a hook speaks."""
    context: str = ""
    """What hooks or mm add for the model."""
    images: tuple[Image, ...] = ()

    @property
    def is_question(self) -> bool:
        return bool(self.text or self.images)

    @property
    def content(self) -> str:
        return join(self.text, self.context)


class AssistantMessage(_Message, frozen=True, tag="assistant"):
    text: str = ""
    calls: tuple[ToolCall, ...] = ()
    reasoning: Json | None = None
    """What a provider wants back with this message, in that provider's own form."""
    withheld: bool = False
    """Whether its text is hidden from everyone but the model, because no hook has passed it."""
    relayed: bool = False
    """Whether a callee wrote it, for `/ask-NAME`."""
    partial: bool = False
    """Whether the turn ended while the model was still writing it."""


class ToolResult(_Message, frozen=True, tag="result"):
    call_id: str
    text: str
    failed: bool = False
    images: tuple[Image, ...] = ()


class Summary(_Message, frozen=True, tag="summary"):
    """Stands for every earlier message but the last `kept`."""

    text: str
    kept: int


class Retraction(_Message, frozen=True, tag="retraction"):
    """Takes back the latest turn, with the summaries that were made during it."""


class Redaction(_Message, frozen=True, tag="redaction"):
    """Leaves out what came after the model's last reply, because its server refused to read it."""


class HookContext(_Message, frozen=True, tag="context"):
    """Text for the model, which is sent along with the next question."""

    text: str
    lasting: bool = False
    """Whether it is repeated after each summary."""
    is_output: bool = False
    """Whether it quotes a command of the user's, which a server may refuse to read."""


class TurnStart(_Message, frozen=True, tag="turnStart"):
    span: int
    """The number of the turn's span in the trace."""


class TurnEnd(_Message, frozen=True, tag="turnEnd"):
    outcome: TurnOutcome
    error: str = ""
    status: int = 0
    """The exit status that `mm` had, or would have had."""


Message = UserMessage | AssistantMessage | ToolResult
Entry = Message | Summary | Retraction | Redaction | HookContext | TurnStart | TurnEnd


class Usage(Struct, frozen=True, rename="camel"):
    input_tokens: int = 0
    """The whole prompt, including cache reads and writes."""
    output_tokens: int = 0
    """The whole reply, including reasoning."""
    cached_tokens: int = 0
    """The part of the prompt that was read from the provider's cache."""
    estimated: bool = False
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0
    cost: float | None = None
    """In dollars. None if any of the tokens have no known price."""

    @property
    def total(self) -> int:
        return self.input_tokens + self.output_tokens

    def __add__(self, other: "Usage") -> "Usage":
        costs = [usage.cost for usage in (self, other) if usage.total]
        return Usage(
            self.input_tokens + other.input_tokens,
            self.output_tokens + other.output_tokens,
            self.cached_tokens + other.cached_tokens,
            self.estimated or other.estimated,
            self.cache_write_tokens + other.cache_write_tokens,
            self.reasoning_tokens + other.reasoning_tokens,
            sum(filter(None, costs), 0.0) if costs and None not in costs else None,
        )


def excerpt(text: str) -> str:
    """Return the start of a text, on one line."""
    return " ".join(text[: _EXCERPT_CHARACTERS * 2].split())[:_EXCERPT_CHARACTERS]


def attachment(uri: str | None, text: str) -> str:
    return f'{_ATTACHMENT}{uri}">\n{text}\n</attachment>'


def title_of(question: str) -> str:
    """Return the start of a question, without the files that are attached to it."""
    marker = f"\n\n{_ATTACHMENT}"
    start = question[: _EXCERPT_CHARACTERS * 2 + len(marker)]  # all that `excerpt` reads
    return excerpt(start.partition(marker)[0])


def join(*paragraphs: str | None) -> str:
    return "\n\n".join(filter(None, paragraphs))


def estimate_tokens(text: str) -> int:
    """Three bytes a token: a little high for prose and code, which is the safe side."""
    return (len(text.encode()) + 2) // 3
