"""A conversation in the shape that strict servers demand, with each old message encoded once."""

import re
from collections.abc import Callable, Iterator, Sequence
from weakref import WeakMethod

import msgspec
from msgspec import Raw, Struct

from mmd.messages import AssistantMessage, Json, Message, ToolCall, ToolResult, UserMessage, join

_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_-]")


class Round(Struct):
    """One message from the model, and everything that it is told before its next."""

    reply: AssistantMessage | None = None
    results: list[ToolResult] = []
    questions: list[UserMessage] = []
    length: int = 0
    """How many messages of the conversation it covers."""

    @property
    def question(self) -> UserMessage:
        """All its user messages as one, since some chat templates refuse two in a row."""
        text = join(*(question.content for question in self.questions))
        images = tuple(image for question in self.questions for image in question.images)
        return UserMessage(text, images=images)


class EncodedHistory:
    """Encodes a growing conversation, and keeps the JSON of the rounds that can't change."""

    def __init__(self, translate: Callable[[Round], Iterator[Json]]) -> None:
        self.call_ids: set[str] = set()
        # The method's owner holds this history, and a cycle would keep both past their session.
        self._translate = WeakMethod(translate)
        self._settled: list[Message] = []
        self._encoded: list[Raw] = []

    def encode(self, messages: Sequence[Message]) -> list[Raw]:
        if list(messages[: len(self._settled)]) != self._settled:  # by identity, mostly
            self.clear()
        *closed, last = _rounds(messages[len(self._settled) :])
        for round in closed:
            start = len(self._settled)
            self._settled += messages[start : start + round.length]
            self._encoded += self._encode(round)
        return self._encoded + self._encode(last)

    def clear(self) -> None:
        self._settled = []
        self._encoded = []

    def _encode(self, round: Round) -> list[Raw]:
        if round.reply:
            self.call_ids.update(call.id for call in round.reply.calls)
        translate = self._translate()
        assert translate
        return [Raw(msgspec.json.encode(message)) for message in translate(round)]


def _rounds(messages: Sequence[Message]) -> list[Round]:
    rounds = [Round()]
    for message in messages:
        if isinstance(message, UserMessage):
            rounds[-1].questions.append(message)
        elif isinstance(message, ToolResult):
            rounds[-1].results.append(message)
        elif message.calls or message.text.strip():  # servers refuse an empty one
            rounds.append(Round(message))
        rounds[-1].length += 1
    return rounds


def parse_object(text: str) -> Json | None:
    """Return the JSON object that `text` holds, or None if it holds anything else."""
    try:
        return msgspec.json.decode(text, type=Json)
    except (msgspec.DecodeError, RecursionError):
        return None


def valid_arguments(call: ToolCall) -> str:
    """Return the call's arguments, or `{}` if they are no JSON object, which servers refuse."""
    return "{}" if parse_object(call.arguments) is None else call.arguments


def valid_name(name: str) -> str:
    """Replace the characters that servers refuse in a tool's name or a call's id."""
    return _NOT_IN_A_NAME.sub("_", name) or "_"
